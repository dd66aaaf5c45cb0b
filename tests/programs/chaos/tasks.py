"""The tasks of a chaos run. Each host has a sender and two takers, and they all use one queue."""

import itertools
import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import trio

from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, mail, queues
from tests.programs.chaos import task_logs
from tests.programs.chaos.hosts import Failed, until, until_none
from tests.programs.checker import OF_TASKS
from tests.programs.expected_errors import expecting

MAILBOXES = SENDER, *TAKERS = [OF_TASKS + name for name in ("sender", "taker-1", "taker-2")]
LEASE_SECONDS = 2

_QUEUE = f"{OF_TASKS}queue"
_TRIES = 5
_BATCH = 25
_TASKS_AHEAD = 300  # of the takers: any more, and the faults would be over before the work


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
    def __init__(self, fleet, plan, tally):
        self._hosts = hosts = fleet.hosts
        self._queue_host, self._tally = fleet.queue_host, tally
        self._queue = f"{fleet.queue_host.name}/{_QUEUE}"
        self._batches = {host: trio.open_memory_channel(math.inf) for host in hosts}
        self._senders = itertools.cycle(hosts)
        self._released = 0
        logs = Path(plan.logs)
        self._takers = [_Taker(host, name, logs) for host in hosts for name in TAKERS]
        self._logs = {host: _Log(logs / f"{host.name}-{SENDER}.jsonl") for host in hosts}
        self.ended = set()
        """The senders of these tasks have an answer or a failure."""

    async def start(self, nursery):
        takers = [host.name for host in self._hosts]
        await self._queue_host.call(queues.CreateQueue(_QUEUE, LEASE_SECONDS, _TRIES, takers=takers))
        for taker in self._takers:
            nursery.start_soon(taker.keep_running, self._queue)
            nursery.start_soon(taker.read_reports)
        for host in self._hosts:
            nursery.start_soon(self._read, host)
            nursery.start_soon(self._send, host)

    async def release(self, count):
        """Have this many more tasks sent, once the takers are not far behind."""
        await self.until_ended(but=_TASKS_AHEAD)
        self._released += count
        for start in range(0, count, _BATCH):
            self._batches[next(self._senders)][0].send_nowait(min(_BATCH, count - start))

    async def until_ended(self, but=0):
        await until_none("another task to end", lambda: self._released - len(self.ended) - but)

    async def learn_fates(self):
        for taker in self._takers:
            await taker.learn_fates()

    def judge(self):
        senders = [entry for log in self._logs.values() for entry in task_logs.read(log.path)]
        takers = {taker.address: task_logs.read(taker.log.path) for taker in self._takers}
        return task_logs.judge(senders, takers, self._tally)

    # Senders

    async def _send(self, host):
        with host.client(SENDER) as client:
            async for count in self._batches[host][1]:
                ids = [new_id("m") for _ in range(count)]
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

    async def kill_taker(self, rng):
        """Kill one of the next takers to log a line, which is then likely to have a task."""
        sizes = {taker: taker.log.path.stat().st_size for taker in self._takers}

        async def at_work():
            return [one for one, size in sizes.items() if one.log.path.stat().st_size > size]

        busy = self._takers
        with trio.move_on_after(1):
            busy = await until("a taker to work", at_work, pause=0.005)
        process = rng.choice([one for one in busy if one.process.poll() is None]).process
        process.kill()
        if await process.wait() != -signal.SIGKILL:
            raise Failed("a taker ended before it was killed")


def _entries(message):
    if message["kind"] != "report":
        fields = {"id": message["id"], "by": message["task"]["taken_by"], "body": message["body"]}
        return [{"event": "answered", "task": message["parent"], **fields}]
    if message["subject"] != "Task failed":
        raise Failed(f"a sender was told: {message['body']}")
    return [{"event": "failed", "task": one} for one in message["body"].split("\n")[0].split()]
