"""One chaos run: pair the hosts, send mail under faults, let all settle, and judge every message.

`main.py` starts it, in namespaces of its own.
"""

import collections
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
from tests.programs.chaos.faults import KILL, SUBNET, Faults, planned
from tests.programs.chaos.hosts import Failed, Host, until
from tests.programs.chaos.mail import MAILBOXES, Traffic
from tests.programs.checker import Checker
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
    def __init__(self, plan, lan):
        self.plan = plan
        self.tally = collections.Counter()
        self.failures = []
        self._began = time.monotonic()
        folder = Path(plan.folder)
        self.hosts = [
            Host(f"h{n}", folder, Path(plan.logs), lan.host(f"{SUBNET}.{n}"), self.tally)
            for n in range(1, plan.hosts + 1)
        ]
        self.hosts[-1].use_small_disk(128 * MIB + 8 * KIB * plan.messages // plan.hosts)
        upgrade(str(folder / "empty.db"))
        for host in self.hosts:
            shutil.copy(folder / "empty.db", host.home.store)
        self.checker = Checker({host.name: host.home.store for host in self.hosts})
        self.traffic = Traffic(self.hosts, self.checker, self.tally, plan.seed)

    def say(self, text):
        print(f"{time.monotonic() - self._began:5.0f} s  {text}")

    async def play(self):
        plan = self.plan
        faults = Faults(self.hosts, self.traffic, self.checker, self.tally, plan.seed)
        self.say(f"seed {plan.seed}: {plan.hosts} hosts, {plan.messages} messages, {plan.kills} kills")
        async with trio.open_nursery() as daemons:
            for host in self.hosts:
                daemons.start_soon(host.keep_running)
            await self._pair()
            async with trio.open_nursery() as clients:
                self.traffic.start(clients)
                clients.start_soon(self._show_progress)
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

    async def _pair(self):
        cards = {}
        for host in self.hosts:
            with host.client() as client:
                cards[host] = (await client.call(hosts.OwnCard()))["card"]
                for name in MAILBOXES:
                    await client.call(agents.Setup(name))
        for host in self.hosts:
            with host.client() as client:
                for other in self.traffic.others(host):
                    await client.call(hosts.AddPeer(cards[other], hosts.Terms()))
        await until("the hosts to link", self._are_linked)

    async def _are_linked(self):
        for host in self.hosts:
            with host.client() as client:
                if not all(peer["connected"] for peer in (await client.call(hosts.ListPeers()))["items"]):
                    return False
        return True

    async def _show_progress(self):
        while True:
            await trio.sleep(20)
            self.say(f"{len(self.checker.mail)} messages, {self.tally[KILL]} kills")

    async def _is_at_rest(self):
        """Nothing is nudged: backoff and mDNS alone have to bring every link back."""
        return not self.traffic.unfinished and all(
            host.running.is_set() and not host.sql(_MOVING) for host in self.hosts
        )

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
        """Print the figures, and return whether the run passed."""
        for kind, count in planned(self.plan.kills).items():
            if self.tally[kind] < count:
                self.failures.append(f"{kind}: {self.tally[kind]} took effect, of {count} planned")
        for host in self.hosts:
            _, found, rest = host.log.read_text().partition("Traceback")
            if found:
                self.failures.append(f"{host.name} logged an exception: {found}{rest[:3000]}")
        self.tally["states checked"] = self.checker.claims
        for name, count in sorted(self.tally.items(), key=lambda item: item[0].lower()):
            print(f"{count:>9} {name}")
        times = os.times()
        print(
            f"CPU: {times.children_user + times.children_system:.0f} s in daemons, "
            f"{times.user + times.system:.0f} s in clients and the checker"
        )
        for violation in self.checker.violations[:_SHOWN]:
            print("VIOLATION:", *violation)
        for failure in self.failures:
            print("FAILED:", failure)
        counts = ", ".join(f"{count} {kind}" for kind, count in self.checker.counts().items())
        print(f"{len(self.checker.mail)} messages: {counts} in {time.monotonic() - self._began:.0f} s")
        return not (self.failures or self.checker.violations)


def _end_with_input():
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main():
    threading.Thread(target=_end_with_input, daemon=True).start()
    with Lan() as lan:
        run = Run(SimpleNamespace(**json.loads(sys.argv[1])), lan)
        try:
            trio.run(run.play)
        except Exception:
            run.failures.append(f"the run ended before every message was judged\n{traceback.format_exc()}")
        os._exit(not run.report())  # the kernel ends all else in this PID namespace


if __name__ == "__main__":
    main()
