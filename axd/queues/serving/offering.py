"""Chooses which joined agent is woken for an open task, and stirs the hosts whose takers found none.

All of this is kept in memory, since each taker's host says again within seconds who has joined.
"""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field

import trio

from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.reach import Unanswered
from axd.queues import queries
from axd.queues.serving import access
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.queues import queues
from axd.store.writer import Transaction
from crypto.records import Party

ATTEND_SECONDS = 15
_FORGOTTEN_SECONDS = 4 * ATTEND_SECONDS
_OFFER_SECONDS = 30
_MOST_AGENTS = 1000

_Agent = tuple[str, str]
"""This is a host's ID and a mailbox's."""


@dataclass
class _Floor:
    """Says who attends one queue."""

    opened: int
    name: str = ""
    joined: dict[_Agent, tuple[Party, float]] = field(default_factory=dict)
    offered: dict[_Agent, float] = field(default_factory=dict)
    """Each of these agents was woken for one task, which is no other's to be woken for until then."""
    to_stir: dict[str, None] = field(default_factory=dict)

    def forget_the_absent(self, now: float) -> None:
        self.joined = {who: one for who, one in self.joined.items() if now - one[1] < _FORGOTTEN_SECONDS}
        self.offered = {who: until for who, until in self.offered.items() if until > now}


class Offers:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._floors = defaultdict[str, _Floor](lambda: _Floor(core.local.now()))

    async def attend(self, peer: Peer | None, asked: queries.Attend) -> queries.Offer:
        local = self._core.local
        host = peer.id if peer else local.id

        def job(tx: Transaction) -> queries.Offer:
            mailbox, queue = access.to_take_from(local, tx, asked.queue, peer, asked.taker)
            floor, who, now = self._floors[mailbox.id], (host, asked.taker.mailbox), trio.current_time()
            floor.forget_the_absent(now)
            floor.joined.pop(who, None)
            if not asked.leaves and len(floor.joined) < _MOST_AGENTS:
                floor.joined[who] = Names(local, tx).as_party(host, asked.taker.name), now
            if floor.offered.pop(who, None):  # A host does not ask while its agent may yet take the offer.
                self._stir(floor)
            if not (asked.is_ready and who in floor.joined):
                return queries.Offer(seconds=ATTEND_SECONDS)
            spoken_for = len(floor.offered)
            if (
                floor.opened != asked.declined
                and queues.count(tx, mailbox.id, "open", spoken_for + 1) > spoken_for
            ):
                seconds = min(queue.lease_ms / 1000, _OFFER_SECONDS)
                floor.offered[who] = now + seconds
                return queries.Offer(seconds=seconds, opened=floor.opened)
            self.stir_later(mailbox, host)
            return queries.Offer(seconds=min([ATTEND_SECONDS, *(at - now for at in floor.offered.values())]))

        return await self._core.store.run(job)

    def joined(self, queue: str) -> list[Party]:
        floor = self._floors[queue]
        floor.forget_the_absent(trio.current_time())
        return sorted((party for party, _ in floor.joined.values()), key=lambda one: (one.alias, one.name))

    def withdraw(self, queue: str, host: str, mailbox: str) -> None:
        """End any offer to this agent, because it has come to take."""
        self._floors[queue].offered.pop((host, mailbox), None)

    def stir_later(self, queue: Mailbox, host: str) -> None:
        """Tell this host once, when the queue may next have a task for it."""
        floor = self._floors[queue.id]
        floor.name, floor.to_stir[host] = queue.name, None

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with self._core.signals.watch(("opened", "")) as watch:
            task_status.started()
            while True:
                for _, queue in sorted(await watch.wait()):
                    floor = self._floors[queue]
                    floor.opened = max(floor.opened + 1, self._core.local.now())
                    self._stir(floor)

    def _stir(self, floor: _Floor) -> None:
        hosts, floor.to_stir = floor.to_stir, {}
        for host in hosts:
            if host == self._core.local.id:
                self._core.signals.fire([("stirred", f"{host}/{floor.name}")])
            else:
                self._core.tasks.start_soon(self._tell, host, queries.Stir(queue=floor.name))

    async def _tell(self, host: str, stir: queries.Stir) -> None:
        with contextlib.suppress(Unanswered):  # Its takers ask again by themselves before long.
            await self._core.reach.ask(host, stir.TOPIC, queries.Answer, value=stir)
