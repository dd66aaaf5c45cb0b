"""The chaos run of a queue: each host has a sender and two takers, and the first host has the queue."""

import contextlib
import itertools
import json
import math
import random
import signal
import subprocess
import sys
from pathlib import Path

import trio

from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, mail, queues
from tests.programs.chaos import task_logs
from tests.programs.chaos.hosts import Failed, until
from tests.programs.expected_errors import expecting

MAILBOXES = SENDER, *TAKERS = "sender", "taker-1", "taker-2"
KILL_DAEMON, KILL_QUEUE = "kill -9 of a daemon", "kill -9 of the queue's daemon"
KILL_TAKER, CUT = "kill -9 of a taker", "links cut"

_LEASE_SECONDS = 2
_CUT_SECONDS = (1, 4)  # This is either side of a lease.
_BATCH = 50


def planned(kills):
    """Return how often each fault has to take effect. Every fourth daemon to die is the queue's."""
    return {KILL_DAEMON: kills, KILL_QUEUE: math.ceil(kills / 4), KILL_TAKER: 2 * kills, CUT: kills // 2}


class _Log:
    def __init__(self, path):
        self.path = path
        path.write_bytes(b"")

    def add(self, **entry):
        with self.path.open("a") as file:
            print(json.dumps(entry), file=file)


class _Taker:
    def __init__(self, host, name, logs):
        self.host, self.name, self.address = host, name, f"{host.name}/{name}"
        self.log = _Log(logs / f"{host.name}-{name}.jsonl")
        self.process = None

    async def keep_running(self, queue):
        host = self.host
        command = [sys.executable, "-m", "tests.programs.chaos.taker", host.home.root, self.name, queue]
        while True:
            self.process = await trio.lowlevel.open_process(
                [*command, self.log.path], stdin=subprocess.DEVNULL
            )
            try:
                if (status := await self.process.wait()) != -signal.SIGKILL:
                    raise Failed(f"{self.address} ended with {status}")
            finally:
                self.process.kill()
                with trio.CancelScope(shield=True):
                    await self.process.wait()

    async def read_reports(self):
        """The run is at rest only once no mail is unread, and ax reports each lease that is lost."""
        with self.host.client(self.name) as client:
            while True:
                with expecting("timeout"):
                    await client.call(mail.Wait(5))
                await client.call(mail.Shown())

    async def learn_fates(self):
        """Ask about each result whose fate it has not heard, as a taker that was started again would."""
        entries = task_logs.read(self.log.path)
        known = {one["result"] for one in entries if one["event"] in ("accepted", "refused")}
        with self.host.client(self.name) as client:
            for result in {one["result"] for one in entries if one["event"] == "replying"} - known:
                state = "unknown"
                with expecting("unknown_message"):
                    state = (await client.call(mail.Status(result)))["state"]
                fates = {"fetched": "accepted", "failed": "refused", "unknown": "never stored"}
                self.log.add(event=fates.get(state, state), result=result)


class Work:
    def __init__(self, hosts, plan, tally):
        self._hosts, self._plan, self._tally = hosts, plan, tally
        self._rng = random.Random(f"tasks {plan.seed}")
        self._queue = f"{hosts[0].name}/jobs"
        logs = Path(plan.logs)
        self._takers = [_Taker(host, name, logs) for host in hosts for name in TAKERS]
        self._logs = {host: _Log(logs / f"{host.name}-{SENDER}.jsonl") for host in hosts}
        self.ended = set()
        """The senders of these tasks have an answer or a failure."""

    async def start(self, nursery):
        with self._hosts[0].client() as client:
            await client.call(queues.CreateQueue("jobs", _LEASE_SECONDS))
        for taker in self._takers:
            nursery.start_soon(taker.keep_running, self._queue)
            nursery.start_soon(taker.read_reports)
        for host in self._hosts:
            nursery.start_soon(self._read, host)
            count = len(range(self._hosts.index(host), self._plan.tasks, len(self._hosts)))
            nursery.start_soon(self._send, host, count)

    async def inject(self):
        """Spread each kind of fault evenly over the first nine tenths of the work."""
        plan = planned(self._plan.kills)

        async def repeat(fault, count):
            for number in range(count):
                due = 0.9 * self._plan.tasks * (number + self._rng.random()) / count
                await self.until_ended(due)
                await fault(number)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(repeat, self._kill_daemon, plan[KILL_DAEMON])
            nursery.start_soon(repeat, self._kill_taker, plan[KILL_TAKER])
            nursery.start_soon(repeat, self._cut, plan[CUT])

    async def until_ended(self, count):
        """Wait for as long as tasks go on ending."""
        while (before := len(self.ended)) < count:

            async def has_moved(before=before):
                return len(self.ended) > before

            await until("another task to end", has_moved)

    async def learn_fates(self):
        for taker in self._takers:
            await taker.learn_fates()

    def judge(self):
        senders = [entry for log in self._logs.values() for entry in task_logs.read(log.path)]
        takers = {taker.address: task_logs.read(taker.log.path) for taker in self._takers}
        return task_logs.judge(senders, takers, self._tally)

    # Senders

    async def _send(self, host, count):
        """Stay a few batches ahead of the takers, so that tasks are sent through the faults too."""
        with host.client(SENDER) as client:
            for start in range(0, count, _BATCH):
                await self.until_ended((start - 2 * _BATCH) * len(self._hosts))
                ids = [new_id("m") for _ in range(min(_BATCH, count - start))]
                drafts = [mail.Draft(one, f"body of {one}", self._queue) for one in ids]
                await client.call(mail.Send(drafts, settle=False))
                for draft in drafts:
                    self._logs[host].add(event="sent", task=draft.id, body=draft.text)

    async def _read(self, host):
        with host.client(SENDER) as client:
            while True:
                page = await client.call(mail.Fetch([], Paging(250)))
                for entry in itertools.chain.from_iterable(map(_entries, page["items"])):
                    self._logs[host].add(**entry)
                    self.ended.add(entry["task"])
                await client.call(mail.Shown())
                if not page["has_more"]:
                    await trio.sleep(0.1)
                    with expecting("timeout"):
                        await client.call(mail.Wait(5, peek=True))

    # Faults

    async def _kill_daemon(self, number):
        host = self._hosts[0] if number % 4 == 0 else self._rng.choice(self._hosts[1:])
        await host.running.wait()
        process = host.process
        host.kill()
        if await process.wait() == -signal.SIGKILL:
            self._tally[KILL_DAEMON] += 1
            self._tally[KILL_QUEUE] += host is self._hosts[0]

    async def _kill_taker(self, _):
        """Kill one of the next takers to log a line, which is then likely to have a task."""
        sizes = {taker: taker.log.path.stat().st_size for taker in self._takers}

        async def at_work():
            return [one for one, size in sizes.items() if one.log.path.stat().st_size > size]

        busy = self._takers
        with trio.move_on_after(1):
            busy = await until("a taker to work", at_work, pause=0.005)
        process = self._rng.choice([one for one in busy if one.process.poll() is None]).process
        process.kill()
        self._tally[KILL_TAKER] += await process.wait() == -signal.SIGKILL

    async def _cut(self, _):
        """Cut one host off from the queue's, until a packet is seen to have been dropped."""
        ends = self._hosts[0], self._rng.choice(self._hosts[1:])

        async def dropped():
            return sum([await host.dropped() for host in ends])

        async with contextlib.AsyncExitStack() as stack:
            for near, far in (ends, ends[::-1]):
                await stack.enter_async_context(near.dropping("input", f"ether saddr {far.port.mac}"))
            await trio.sleep(self._rng.uniform(*_CUT_SECONDS))
            count = await until("a packet to be dropped", dropped, pause=0.5)
        self._tally.update({CUT: 1, "packets dropped": count})


def _entries(message):
    if message["kind"] != "report":
        fields = {"id": message["id"], "by": message["task"]["taken_by"], "body": message["body"]}
        return [{"event": "answered", "task": message["parent"], **fields}]
    if message["subject"] != "Task failed":
        raise Failed(f"a sender was told: {message['body']}")
    return [{"event": "failed", "task": one} for one in message["body"].split("\n")[0].split()]
