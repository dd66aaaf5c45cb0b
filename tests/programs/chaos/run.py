"""One chaos run: found a fleet, send mail and tasks under faults, let all settle, and judge each one.

`main.py` starts it, in namespaces of its own.
"""

import collections
import gc
import json
import os
import re
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import trio

from ax.protocol.limits import KIB, MIB
from ax.protocol.requests import agents
from axd.store.migrations.__main__ import upgrade
from tests.programs import checker
from tests.programs.chaos import mail, task_logs, tasks
from tests.programs.chaos.faults import KILL, Faults, planned
from tests.programs.chaos.fleet import ROUTES, Fleet
from tests.programs.chaos.hosts import Failed, until_none
from tests.support.lan import Lan

# The owner is told of each host that joins, and reads nothing.
_MOVING = """
SELECT (SELECT count(*) FROM outbox) + count(*) FROM deliveries
WHERE (state IN ('waiting', 'delivered', 'cancel_pending') OR unread = 1 OR unconfirmed = 1)
AND mailbox IS NOT 'owner'
"""
_LOSE_ONE = f"""
DELETE FROM deliveries WHERE (message, position) = (
    SELECT message, position FROM deliveries JOIN messages ON seq = message
    WHERE mailbox IS NOT NULL AND state = 'fetched' AND sender_name = '{mail.BULK}' LIMIT 1
) RETURNING 1
"""
_SHOWN = 20


class Run:
    def __init__(self, plan, lan):
        self.plan = plan
        self.tally = collections.Counter()
        self.failures = []
        self._began = time.monotonic()
        self._fleet = Fleet(plan, lan, self.tally)
        self._hosts = self._fleet.hosts
        self._fleet.worker.use_small_disk(
            128 * MIB + 8 * KIB * (plan.messages + 4 * plan.tasks) // plan.hosts
        )
        self._checker = checker.Checker({host.name: host.home.store for host in self._hosts})
        self._traffic = mail.Traffic(self._fleet, self._checker, self.tally, plan.seed)
        self._work = tasks.Work(self._fleet, plan, self.tally)

    async def play(self):
        plan, traffic, work = self.plan, self._traffic, self._work
        size = f"{plan.hosts} hosts, {plan.messages} messages, {plan.tasks} tasks, {plan.kills} kills"
        self._say(f"seed {plan.seed}: {size}")
        async with trio.open_nursery() as daemons:
            await self._start(daemons)
            async with trio.open_nursery() as clients:
                traffic.start(clients)
                await work.start(clients)
                clients.start_soon(self._show_progress)
                # These come once all hosts are in touch again, so that every taker has its chance.
                last_tasks = plan.tasks // 10
                faults = Faults(self._fleet, traffic, work, self._checker, self.tally)
                await faults.inject(plan, plan.tasks - last_tasks)
                self._say("the faults have stopped")
                try:
                    await self._fleet.until_in_touch()
                    await work.release(last_tasks)
                    await work.until_ended()
                    await until_none("all mail to settle", self._count_moving, pause=0.5)
                except Failed as failure:  # The checkers will say which messages and tasks.
                    self.failures.append(str(failure))
                clients.cancel_scope.cancel()
            self._say("judging")
            await work.learn_fates()
            statuses = {}
            async with trio.open_nursery() as readers:
                for host in self._hosts:
                    readers.start_soon(traffic.last_statuses, host, statuses)
            daemons.cancel_scope.cancel()
        self._fleet.hub.server.stop()  # Its CPU time counts only once it has ended.
        self._judge_mail(statuses)

    def report(self):
        """Print the figures, and return whether the run passed."""
        of_mail, of_tasks = self._checker.violations, self._work.judge()
        self.tally["states checked"] = self._checker.claims
        self.tally["deliveries checked for order"] = self._checker.ordered
        self.failures += self._shortfalls()
        for name, count in sorted(self.tally.items(), key=lambda item: item[0].lower()):
            print(f"{count:>9} {name}")
        times = os.times()
        print(
            f"CPU: {times.children_user + times.children_system:.0f} s in daemons, takers and the hub, "
            f"{times.user + times.system:.0f} s in other clients and the checker"
        )
        for violation in (*of_mail[:_SHOWN], *of_tasks[:_SHOWN]):
            print("VIOLATION:", *violation)
        for failure in self.failures:
            print("FAILED:", failure)
        self._say(f"{len(self._checker.mail)} messages: {_counted(of_mail, checker.KINDS)}")
        self._say(f"{self.tally['tasks sent']} tasks: {_counted(of_tasks, task_logs.KINDS)}")
        return not (self.failures or of_mail or of_tasks)

    def _say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}")

    async def _start(self, daemons):
        empty = Path(self.plan.folder, "empty.db")
        upgrade(str(empty))
        await self._fleet.separate()
        for host in self._hosts:
            shutil.copy(empty, host.home.store)
            daemons.start_soon(host.keep_running)
        for host in self._hosts:
            for name in (*mail.MAILBOXES, *tasks.MAILBOXES):
                await host.call(agents.Setup(name))
        await self._fleet.found()
        self._say("the fleet is in touch")

    async def _show_progress(self):
        while True:
            await trio.sleep(20)
            sent, ended = len(self._checker.mail), len(self._work.ended)
            self._say(f"{sent} messages, {ended} tasks ended, {self.tally[KILL]} kills")

    def _count_moving(self):
        """Nothing is nudged: backoff and mDNS alone have to bring every link and route back."""
        return self._traffic.unfinished + sum(host.sql(_MOVING)[0][0] for host in self._hosts)

    def _judge_mail(self, statuses):
        if self.plan.lose_one:
            next(host for host in self._hosts if host.sql(_LOSE_ONE, mode="rw"))
        violations = self._checker.finish(statuses)
        for message_id, status in statuses.items():
            sent = self._checker.mail[message_id]
            for (host, _), recipient in zip(sent.to, status["recipients"], strict=True):
                state = recipient["state"]
                self.tally[f"deliveries that ended {state}"] += 1
                if state not in ("fetched", "cancelled"):
                    violations.append(("unsettled", message_id, f"it ended {state}: {recipient['reason']}"))
                if state == "fetched" and (route := self._fleet.only_route(sent.origin, host)):
                    self.tally[f"deliveries that only {route} could make"] += 1

    def _shortfalls(self):
        """Yield each way in which the run was not what it set out to be, and each fault that was logged."""
        for kind, count in planned(self.plan).items():
            if self.tally[kind] < count:
                yield f"{kind}: {self.tally[kind]} took effect, of {count} planned"
        for route in ROUTES:
            if not self.tally[f"deliveries that only {route} could make"]:
                yield f"{route} carried nothing"
        for host in self._hosts:
            log = host.log.read_text()
            for other in self._fleet.apart_from(host):
                if re.search(rf"linked to \w+ \({other.name}\)", log):
                    yield f"{host.name} had a link to {other.name}, so their mail needed no route"
            _, found, rest = log.partition("Traceback")
            if found:
                yield f"{host.name} logged an exception: {found}{rest[:3000]}"


def _counted(violations, kinds):
    found = collections.Counter(kind for kind, _, _ in violations)
    return ", ".join(f"{found[kind]} {kind}" for kind in kinds)


def _end_with_input():
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main():
    threading.Thread(target=_end_with_input, daemon=True).start()
    gc.set_threshold(100_000)  # The checker keeps millions of objects, which each full collection visits.
    with Lan() as lan:
        run = Run(SimpleNamespace(**json.loads(sys.argv[1])), lan)
        try:
            trio.run(run.play)
        except Exception:
            run.failures.append(f"the run ended before every message was judged\n{traceback.format_exc()}")
        os._exit(not run.report())  # the kernel ends all else in this PID namespace


if __name__ == "__main__":
    main()
