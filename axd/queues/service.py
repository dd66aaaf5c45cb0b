"""Builds both sides of queues, starts their background work, and answers peers' queries."""

import functools

from ax.protocol.errors import AxError
from axd.base import background
from axd.delivery.core import Core
from axd.peers.exchange import queries as exchange
from axd.peers.exchange.frames import Query
from axd.queues import queries
from axd.queues.serving import forwarding, listing
from axd.queues.serving.granting import Grants
from axd.queues.serving.offering import Offers
from axd.queues.taking import attending
from axd.queues.taking.asking import Asker, Server
from axd.queues.taking.renewing import Renewer
from axd.queues.taking.takes import Takes
from axd.sessions.attaching import SessionTracker
from axd.store.hosts.peers import Peer
from axd.waking.notifier import Notifier
from crypto.records import Reason


class Queues:
    def __init__(self, core: Core, tracker: SessionTracker, notifier: Notifier) -> None:
        self.core, self.tracker, self._notifier = core, tracker, notifier
        self._offers = Offers(core)
        self._grants = Grants(core, self._offers)
        self._servers: dict[type[queries.Query], Server] = {
            queries.Take: self._grants.take,
            queries.Renew: self._grants.renew,
            queries.ReadFile: self._grants.read_file,
            queries.Attend: self._offers.attend,
            queries.Count: functools.partial(listing.counts, core, self._offers),
            queries.ListTasks: functools.partial(listing.list_tasks, core),
            queries.Stir: self._hear_stir,
        }
        self.asker = Asker(core, self._servers)
        self._renewer = Renewer(core, tracker, notifier, self.asker)
        self.takes = Takes(core, self.asker, self._renewer)

    async def start(self) -> None:
        core, tracker, start = self.core, self.tracker, self.core.tasks.start_soon
        means = attending.Means(core, tracker, self._notifier, self.asker, self.takes)
        await core.tasks.start(self._offers.run)
        start(background.forever, "ending leases", self._grants.run)
        start(background.forever, "passing on results", lambda: forwarding.run(core, tracker))
        start(background.forever, "renewing leases", self._renewer.run)
        start(background.forever, "attending queues", lambda: attending.run(means))

    def handlers(self) -> dict[str, exchange.Handler]:
        return {kind.TOPIC: functools.partial(self._answer, kind) for kind in self._servers}

    async def _answer(self, kind: type[queries.Query], peer: Peer, query: Query) -> queries.Answer:
        try:
            return queries.Answer(value=await self._servers[kind](peer, exchange.value_of(query, kind)))
        except AxError as error:
            return queries.Answer(refusal=Reason(code=error.code, text=error.message[:200]))

    async def _hear_stir(self, peer: Peer | None, stir: queries.Stir) -> None:
        self.core.signals.fire([("stirred", f"{peer.id if peer else self.core.local.id}/{stir.queue}")])
