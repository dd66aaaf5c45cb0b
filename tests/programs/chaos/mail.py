"""The mail of a chaos run. Whatever a client is told goes to the checker.

Each host has three mailboxes. BULK sends batches, one after another. AGENT sends singly, cancels and
replies, and receives everything. SCOUT sends only to a full disk, so that no other mail is ahead of its own.
"""

import collections
import math
import random

import trio

from ax.protocol import limits
from ax.protocol.ids import new_id
from ax.protocol.requests import Paging, mail
from tests.programs.expected_errors import expecting

MAILBOXES = BULK, AGENT, SCOUT = "bulk", "agent", "scout"

_SINGLE_SHARE = 0.015
_BATCH = 100
_PAGE = Paging(250)
_BATCHES_AHEAD = 8  # of one host: any more, and the faults would be over before the mail
_JUDGED = ("state", "uncertain", "reason")
_STORED_BEFORE = "SELECT 1 FROM messages WHERE id = ? AND stored_at <= ?"


class Traffic:
    def __init__(self, fleet, checker, tally, seed):
        self._fleet = fleet
        self._hosts = hosts = fleet.hosts
        self._checker = checker
        self._tally = tally
        self._seed = seed
        self._rng = random.Random(f"mail {seed}")
        self._batches = {host: trio.open_memory_channel(_BATCHES_AHEAD) for host in hosts}
        self._singles = {host: trio.open_memory_channel(math.inf) for host in hosts}
        self._accepted = collections.defaultdict(lambda: collections.deque(maxlen=1000))
        self._answered = set()
        self.unfinished = 0  # sends that are queued or under way, and pages that the checker has yet to see

    def start(self, nursery):
        for host in self._hosts:
            for task in (self._send_batches, self._send_singles, self._read, self._sample):
                nursery.start_soon(task, host, random.Random(f"{task.__name__} {host.name} {self._seed}"))

    async def release(self, count, focus):
        """Queue this many messages. The focus sends the first batch, and is sent all of the second."""
        rng = self._rng
        singles = sum(rng.random() < _SINGLE_SHARE for _ in range(count))
        for turn, start in enumerate(range(singles, count, _BATCH)):
            origin = rng.choice([[focus], self.others(focus), self._hosts][min(turn, 2)])
            targets = rng.choices([focus] if turn == 1 else self.others(origin), k=min(_BATCH, count - start))
            self.unfinished += 1
            await self._batches[origin][0].send(targets)
        for _ in range(singles):
            self._queue_single(rng.choice(self._hosts), None)

    def others(self, host):
        return [one for one in self._hosts if one is not host]

    def draft(self, origin, targets, padding=0, **fields):
        message_id = new_id("m")
        text = f"body of {message_id}{'.' * padding}"
        self._checker.sending(message_id, origin.name, [(name, AGENT) for name in targets], text)
        # The run cannot see which way a message went, so any that has a route may have come by it.
        routed = (name for name in targets if self._fleet.has_route(origin.name, name))
        self._checker.mail[message_id].routed.update(routed)
        if "reply_to" not in fields:
            fields["to"], *fields["cc"] = [f"{name}/{AGENT}" for name in targets]
        return mail.Draft(message_id, text, **fields)

    async def send(self, origin, client, drafts, *, settle=False):
        for sent in await client.call(mail.Send(drafts, settle)):
            self._checker.accepted(sent["id"])
            self._checker.claimed(sent)
            self._accepted[origin].append(sent["id"])
        if client.cut_off_at and origin.sql(_STORED_BEFORE, drafts[0].id, client.cut_off_at):
            self._tally["Send requests cut off after their commit"] += 1

    async def status(self, origin, client, message_id):
        status = await client.call(mail.Status(f"{origin.name}/{message_id}", owner=True))
        self._checker.claimed(status)
        return status

    async def last_statuses(self, host, into):
        for agent in MAILBOXES:
            with host.client(agent) as client:
                page = {"has_more": True, "next_after": None}
                while page["has_more"]:
                    page = await client.call(mail.Sent(Paging(limits.LARGEST_PAGE, page["next_after"])))
                    for status in page["items"]:
                        kept = [{key: one[key] for key in _JUDGED} for one in status["recipients"]]
                        into[status["id"]] = {"recipients": kept}

    def _queue_single(self, host, parent):
        self.unfinished += 1
        self._singles[host][0].send_nowait(parent)

    async def _send_batches(self, host, _):
        with host.client(BULK) as client:
            async for targets in self._batches[host][1]:
                drafts = [self.draft(host, [target.name]) for target in targets]
                await self.send(host, client, drafts)
                # Order holds within a batch too, so each counts as stored before the next was begun.
                for entry in (self._checker.mail[draft.id] for draft in drafts):
                    entry.ended = entry.began
                self._tally["messages sent in batches"] += len(drafts)
                self.unfinished -= 1

    async def _send_singles(self, host, rng):
        with host.client(AGENT) as client:
            async for parent in self._singles[host][1]:
                if parent:
                    origin = self._checker.mail[parent].origin
                    await self.send(host, client, [self.draft(host, [origin], reply_to=parent)])
                    self._tally["replies"] += 1
                else:
                    await self._send_single(host, client, rng)
                self.unfinished -= 1

    async def _send_single(self, host, client, rng):
        targets = [one.name for one in rng.sample(self._hosts, rng.choice([1, 1, 2]))]
        files = [("file", rng.randbytes(2000))] if rng.random() < 0.1 else []
        draft = self.draft(host, targets, request=rng.random() < 0.4, files=files)
        cancels = rng.random() < 0.3
        await self.send(host, client, [draft], settle=not cancels and rng.random() < 0.3)
        self._tally["messages sent singly"] += 1
        if cancels:
            self._checker.mail[draft.id].cancel_asked = True
            self._tally["cancellations asked"] += 1
            with expecting("too_late"):
                self._checker.claimed(await client.call(mail.Cancel(draft.id)))

    async def _read(self, host, _):
        with host.client(AGENT) as client:
            while True:
                era = host.era
                page = await client.call(mail.Fetch([], _PAGE))
                self.unfinished += 1
                await client.call(mail.Shown())
                for message in page["items"]:
                    self._checker.fetched(host.name, AGENT, message, confirmed=host.undisturbed_since(era))
                    self._checker.shown(host.name, AGENT, message["id"])
                    if message["request"] and message["id"] not in self._answered:
                        self._answered.add(message["id"])
                        self._queue_single(host, message["id"])
                self.unfinished -= 1
                if not page["has_more"]:
                    with expecting("timeout"):
                        await client.call(mail.Wait(5, wake_on_cc=True, peek=True))

    async def _sample(self, host, rng):
        """Look at recent mail, whose state is the likeliest to be changing."""
        with host.client(BULK) as client:
            while True:
                await trio.sleep(rng.uniform(0.1, 0.9))
                for status in (await client.call(mail.Sent(Paging(20))))["items"]:
                    self._checker.claimed(status)
                if recent := self._accepted[host]:
                    await self.status(host, client, rng.choice(recent))
