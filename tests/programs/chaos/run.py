"""One chaos run: pair the hosts, send mail or tasks under faults, let all settle, and judge each one.

`main.py` starts it, in namespaces of its own.
"""

import collections
import itertools
import json
import os
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import trio

from ax.protocol.limits import KIB, MIB
from ax.protocol.requests import agents, hosts
from axd.store.migrations.__main__ import upgrade
from tests.programs.chaos import task_logs, tasks
from tests.programs.chaos.faults import KILL, SUBNET, Faults, planned
from tests.programs.chaos.hosts import Failed, Host, until
from tests.programs.chaos.mail import MAILBOXES, Traffic
from tests.programs.checker import KINDS, Checker
from tests.support.lan import Lan

_MOVING = """
SELECT 1 FROM deliveries WHERE state IN ('waiting', 'delivered', 'cancel_pending')
UNION ALL SELECT 1 FROM deliveries WHERE unread = 1
UNION ALL SELECT 1 FROM deliveries WHERE unconfirmed = 1
UNION ALL SELECT 1 FROM outbox
LIMIT 1
"""
_LOSE_ONE = """
DELETE FROM deliveries WHERE (message, position) =
(SELECT message, position FROM deliveries WHERE mailbox IS NOT NULL AND state = 'fetched' LIMIT 1)
"""
_SHOWN = 20


class Run:
    """This is the part that both kinds of run have."""

    def __init__(self, plan, lan):
        self.plan = plan
        self.tally = collections.Counter()
        self.failures = []
        self._began = time.monotonic()
        self.hosts = [
            Host(f"h{n}", Path(plan.folder), Path(plan.logs), lan.host(f"{SUBNET}.{n}"), self.tally)
            for n in range(1, plan.hosts + 1)
        ]

    def say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}")

    async def _start(self, daemons, mailboxes):
        empty, cards = Path(self.plan.folder, "empty.db"), {}
        upgrade(str(empty))
        for host in self.hosts:
            shutil.copy(empty, host.home.store)
            daemons.start_soon(host.keep_running)
        for host in self.hosts:
            with host.client() as client:
                cards[host] = (await client.call(hosts.OwnCard()))["card"]
                for name in mailboxes:
                    await client.call(agents.Setup(name))
        for host, other in itertools.permutations(self.hosts, 2):
            with host.client() as client:
                await client.call(hosts.AddPeer(cards[other], hosts.Terms()))
        await until("the hosts to link", self._are_linked)

    async def _are_linked(self):
        for host in self.hosts:
            with host.client() as client:
                if not all(peer["connected"] for peer in (await client.call(hosts.ListPeers()))["items"]):
                    return False
        return True

    async def _show_progress(self, describe):
        while True:
            await trio.sleep(20)
            self.say(describe())

    async def _is_at_rest(self):
        """Nothing is nudged: backoff and mDNS alone have to bring every link back."""
        return all(host.running.is_set() and not host.sql(_MOVING) for host in self.hosts)

    def _report(self, planned, violations, kinds, what):
        """Print the figures, and return whether the run passed."""
        for kind, count in planned.items():
            if self.tally[kind] < count:
                self.failures.append(f"{kind}: {self.tally[kind]} took effect, of {count} planned")
        for host in self.hosts:
            _, found, rest = host.log.read_text().partition("Traceback")
            if found:
                self.failures.append(f"{host.name} logged an exception: {found}{rest[:3000]}")
        for name, count in sorted(self.tally.items(), key=lambda item: item[0].lower()):
            print(f"{count:>9} {name}")
        times = os.times()
        print(
            f"CPU: {times.children_user + times.children_system:.0f} s in daemons and takers, "
            f"{times.user + times.system:.0f} s in other clients and the checker"
        )
        for violation in violations[:_SHOWN]:
            print("VIOLATION:", *violation)
        for failure in self.failures:
            print("FAILED:", failure)
        found = collections.Counter(kind for kind, _, _ in violations)
        counts = ", ".join(f"{found[kind]} {kind}" for kind in kinds)
        print(f"{what}: {counts} in {time.monotonic() - self._began:.0f} s")
        return not (self.failures or violations)


class MailRun(Run):
    def __init__(self, plan, lan):
        super().__init__(plan, lan)
        self.hosts[-1].use_small_disk(128 * MIB + 8 * KIB * plan.messages // plan.hosts)
        self.checker = Checker({host.name: host.home.store for host in self.hosts})
        self.traffic = Traffic(self.hosts, self.checker, self.tally, plan.seed)

    async def play(self):
        plan = self.plan
        faults = Faults(self.hosts, self.traffic, self.checker, self.tally, plan.seed)
        self.say(f"seed {plan.seed}: {plan.hosts} hosts, {plan.messages} messages, {plan.kills} kills")
        async with trio.open_nursery() as daemons:
            await self._start(daemons, MAILBOXES)
            async with trio.open_nursery() as clients:
                self.traffic.start(clients)
                clients.start_soon(
                    self._show_progress,
                    lambda: f"{len(self.checker.mail)} messages, {self.tally[KILL]} kills",
                )
                await faults.inject(plan.kills, plan.messages)
                self.say("the faults have stopped")
                try:
                    await until("all mail to settle", self._is_at_rest, pause=0.5)
                except Failed as failure:  # the checker will say which messages
                    self.failures.append(str(failure))
                clients.cancel_scope.cancel()
            self.say("judging")
            statuses = {}
            async with trio.open_nursery() as readers:
                for host in self.hosts:
                    readers.start_soon(self.traffic.last_statuses, host, statuses)
            daemons.cancel_scope.cancel()
        self._judge(statuses)

    async def _is_at_rest(self):
        return not self.traffic.unfinished and await super()._is_at_rest()

    def _judge(self, statuses):
        if self.plan.lose_one:
            self.hosts[-1].sql(_LOSE_ONE, mode="rw")
        violations = self.checker.finish(statuses)
        for message_id, status in statuses.items():
            for recipient in status["recipients"]:
                state = recipient["state"]
                self.tally[f"deliveries that ended {state}"] += 1
                if state not in ("fetched", "cancelled"):
                    violations.append(("unsettled", message_id, f"it ended {state}: {recipient['reason']}"))

    def report(self):
        self.tally["states checked"] = self.checker.claims
        what = f"{len(self.checker.mail)} messages"
        return self._report(planned(self.plan.kills), self.checker.violations, KINDS, what)


class TaskRun(Run):
    def __init__(self, plan, lan):
        super().__init__(plan, lan)
        self.work = tasks.Work(self.hosts, plan, self.tally)

    async def play(self):
        plan, work = self.plan, self.work
        self.say(f"seed {plan.seed}: {plan.hosts} hosts, {plan.tasks} tasks, {plan.kills} kills of daemons")
        async with trio.open_nursery() as daemons:
            await self._start(daemons, tasks.MAILBOXES)
            async with trio.open_nursery() as clients:
                await work.start(clients)
                clients.start_soon(self._show_progress, lambda: f"{len(work.ended)} tasks have ended")
                await work.inject()
                self.say("the faults have stopped")
                await work.until_ended(plan.tasks)
                await until("all results to settle", self._is_at_rest, pause=0.5)
                clients.cancel_scope.cancel()
            await work.learn_fates()
            daemons.cancel_scope.cancel()

    def report(self):
        violations = self.work.judge()
        what = f"{self.tally['tasks sent']} tasks"
        return self._report(tasks.planned(self.plan.kills), violations, task_logs.KINDS, what)


def _end_with_input():
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main():
    threading.Thread(target=_end_with_input, daemon=True).start()
    with Lan() as lan:
        plan = SimpleNamespace(**json.loads(sys.argv[1]))
        run = (TaskRun if plan.tasks else MailRun)(plan, lan)
        try:
            trio.run(run.play)
        except Exception:
            run.failures.append(f"the run ended before every message was judged\n{traceback.format_exc()}")
        os._exit(not run.report())  # the kernel ends all else in this PID namespace


if __name__ == "__main__":
    main()
