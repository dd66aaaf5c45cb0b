"""Holds a history of tasks against the promises of queues. It imports nothing of ax.

For what is true, it has the queue's store note each change of a task, with a trigger of its own.
"""

import collections
import contextlib
import itertools
import json
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

KINDS = ("two results", "two takers", "wrong tries", "unanswered")
"""It also finds the kinds that the checker of mail calls lost, false state, wrong content and unsettled."""

_NOTE = "BEGIN INSERT INTO checked_steps VALUES (new.message, new.task, new.tries, new.taken_by); END"
_WATCH = f"""
CREATE TABLE checked_steps (message, state, tries, taker);
CREATE TRIGGER checked_arrival AFTER INSERT ON deliveries WHEN new.task IS NOT NULL {_NOTE};
CREATE TRIGGER checked_change AFTER UPDATE ON deliveries WHEN new.revision != old.revision
    OR new.task != old.task {_NOTE};
"""
_STEPS = """
SELECT s.state, s.tries, s.taker FROM checked_steps s JOIN messages ON s.message = seq
WHERE id = ? AND s.state IS NOT NULL ORDER BY s.rowid
"""
_IS_ACCEPTED = """
SELECT 1 FROM messages JOIN deliveries ON message = seq
WHERE id = ? AND state = 'fetched' AND mailbox IN (SELECT mailbox FROM queues)
"""
_UNFINISHED = ("open", "taken")


class Step(NamedTuple):
    state: str
    tries: int
    taker: str | None


class Result(NamedTuple):
    taker: str
    body: str


@dataclass
class Task:
    origin: str
    body: str
    is_stored: bool = False  # Its sender was told so.
    is_called_off: bool = False  # Its sender has asked to cancel or withdraw it.
    may_be_rejected: bool = False
    is_told: bool = False  # of its failure
    takes: set = field(default_factory=set)  # These are the tokens with which an agent was shown it.
    results: dict = field(default_factory=dict)  # by their IDs
    refused: set = field(default_factory=set)  # Takers were told that these results do not count.
    answers: set = field(default_factory=set)
    # A rollback of the queue's host has undone these steps, and the acceptance of these results.
    undone: set = field(default_factory=set)
    undone_results: set = field(default_factory=set)
    is_forgotten: bool = False  # Its sender's host went back in time after it was sent.


class TaskChecker:
    def __init__(self, host, store, tries, violations):
        """`host` has the queue, and `store` is the path of its store."""
        self.tasks = {}
        self.claims = 0
        self._host, self._store, self._tries, self._violations = host, store, tries, violations

    def watch(self):
        with contextlib.closing(sqlite3.connect(self._store)) as store:
            store.executescript(_WATCH)

    # What clients were told

    def claimed(self, task_id, standing):
        """Somebody was shown this state. News may be old, but has to have been true."""
        self.claims += 1
        step, steps = Step(standing["state"], standing["tries"], standing["taken_by"]), self._steps(task_id)
        if step not in {*steps, *self.tasks[task_id].undone}:
            self._flag("false state", task_id, f"it was shown as {step}, and its steps are {steps}")

    def taken(self, taker, token, message, file_is_right):
        task = self.tasks.get(message["id"])
        if task is None or task.body != message["body"] or not file_is_right:
            self._flag("wrong content", message["id"], f"{taker} took what nobody sent")
            return
        task.takes.add(token)
        self.claimed(message["id"], message["task"] | {"state": "taken", "taken_by": taker})

    def accepted(self, task_id, result_id):
        self.claims += 1
        if result_id not in self._accepted(task_id) | self.tasks[task_id].undone_results:
            self._flag("false state", task_id, f"{result_id} was called accepted, and is not")

    def answered(self, message):
        task = self.tasks[message["parent"]]
        task.answers.add(message["id"])
        counted = [task.results[one] for one in self._accepted(message["parent"]) | task.undone_results]
        if Result(message["task"]["taken_by"], message["body"]) not in counted:
            self._flag("wrong content", message["parent"], "its answer is not a result that was accepted")
        self.claimed(message["parent"], message["task"])

    # What hosts went through

    @contextlib.contextmanager
    def going_back(self, host):
        """During this block, the host's store is replaced by an earlier copy."""
        before = {one: (self._steps(one), self._accepted(one)) for one in self.tasks}
        yield
        for task_id, (steps, accepted) in before.items():
            task = self.tasks[task_id]
            task.is_forgotten |= task.origin == host
            task.undone.update(steps[len(self._steps(task_id)) :])
            task.undone_results |= accepted - self._accepted(task_id)

    # Once faults have stopped, and takers have emptied the queue

    def finish(self, endings, severed):
        """`endings` has each task's last status at its origin, and how a wait for its answer then ends."""
        for task_id, task in self.tasks.items():
            steps, (status, wait) = self._steps(task_id), endings[task_id]
            self._judge_steps(task_id, task, steps)
            self._judge_results(task_id, task, steps)
            if status is not None:
                is_cut_off = not severed.isdisjoint([(task.origin, self._host), (self._host, task.origin)])
                self._judge_sender(task_id, task, steps, status, wait, is_cut_off)
            elif task.is_stored and not task.is_forgotten:
                self._flag("lost", task_id, "its origin accepted it and does not know it")
        if grants := self._query("SELECT token FROM grants"):
            self._flag("unsettled", self._host, f"{len(grants)} leases have not ended")

    def _judge_steps(self, task_id, task, steps):
        for before, step in itertools.pairwise(steps):
            if step.state == "taken" and before.state != "open":
                self._flag("two takers", task_id, f"it went from {before} to {step}")
            elif before.state not in _UNFINISHED and step != before:
                self._flag("false state", task_id, f"it had ended as {before}, and became {step}")
        if not steps:
            return
        last = steps[-1]
        if last.state in _UNFINISHED:
            self._flag("unsettled", task_id, f"it is still {last}")
        if last.state == "cancelled" and not (task.is_called_off or task.undone):
            self._flag("false state", task_id, "it is cancelled, and nobody called it off")
        if max(last.tries, 0 if task.undone else len(task.takes)) > self._tries:
            self._flag("wrong tries", task_id, f"it was shown {len(task.takes)} times, and ended as {last}")
        if last.state == "failed" and last.tries < self._tries and not task.may_be_rejected:
            self._flag("wrong tries", task_id, f"it failed with tries left, as {last}")

    def _judge_results(self, task_id, task, steps):
        accepted = self._accepted(task_id)
        if len(accepted) > 1 or len(task.answers) > 1 + len(task.undone_results):
            self._flag("two results", task_id, f"{len(accepted)} were accepted, and {len(task.answers)} came")
        if accepted and steps[-1].state != "done":
            self._flag("false state", task_id, f"it has an accepted result, and ended as {steps[-1]}")
        if accepted & task.refused and not task.undone:
            self._flag("false state", task_id, "a result was accepted, and its taker was told otherwise")

    def _judge_sender(self, task_id, task, steps, status, wait, is_cut_off):
        """A rollback or a removed peer can lose an answer, as either can lose any mail."""
        shown = status.get("task", {"state": status["state"]})["state"]
        had_ended = any(step.state not in _UNFINISHED for step in task.undone)
        if shown in (*_UNFINISHED, "waiting", "delivered", "fetched", "cancel_pending"):
            self._flag("unsettled", task_id, f"it is {shown} at its origin, and its steps are {steps}")
        elif steps and shown != steps[-1].state and not (had_ended or status["uncertain"]):
            self._flag("false state", task_id, f"it is {shown} at its origin, and ended as {steps[-1]}")
        if "task" in status and (steps or not task.is_called_off):
            self.claimed(task_id, status["task"])
        if task.undone_results or task.is_forgotten:
            return
        if wait == "timeout":
            self._flag("unanswered", task_id, f"it is {shown}, and its sender would wait for ever")
        elif self._accepted(task_id) and not (task.answers or is_cut_off):
            self._flag("unanswered", task_id, "its result was accepted, and its sender never got it")
        elif shown in ("failed", "expired") and not task.is_told:
            self._flag("unanswered", task_id, f"its sender never heard that it {shown}")

    def tally(self):
        ends = ((self._steps(one) or [Step("never at the queue", 0, None)])[-1] for one in self.tasks)
        return collections.Counter(f"tasks that ended {last.state}" for last in ends)

    def _steps(self, task_id):
        def address(party):
            return party and "{alias}/{name}".format(**json.loads(party))

        return [Step(state, tries, address(taker)) for state, tries, taker in self._query(_STEPS, task_id)]

    def _accepted(self, task_id):
        return {one for one in self.tasks[task_id].results if self._query(_IS_ACCEPTED, one)}

    def _flag(self, kind, subject, detail):
        self._violations.append((kind, subject, detail))

    def _query(self, statement, *values):
        with contextlib.closing(sqlite3.connect(f"file:{self._store}?mode=ro", uri=True)) as store:
            return store.execute(statement, values).fetchall()
