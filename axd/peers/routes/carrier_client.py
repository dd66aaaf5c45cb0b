"""Uses a carrier as a route. A carrier is a paired host that stores parcels, and is asked over its link."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from axd.delivery.reach import Unanswered, carrier_key
from axd.peers.exchange.frames import Query
from axd.peers.exchange.link import Exchange
from axd.peers.exchange.queries import PendingQueries
from axd.peers.routes.active import Routes
from axd.peers.routes.interface import PAGE, Parcel, StoredParcel, Unavailable
from crypto.keys import HostId
from crypto.records import Counter

# A parcel may take long on a slow link. A dead link ends the wait by itself.
_ANSWER_SECONDS = 300


class Collect(Struct, frozen=True):
    """This asks a carrier to drop the parcels that are `done`, and to return more from `senders`."""

    senders: tuple[HostId, ...]
    done: tuple[Counter, ...]


class Report(Struct, frozen=True, omit_defaults=True):
    """This is a carrier's answer to any query. The wire keeps the name `held` for collected parcels."""

    held: Annotated[tuple[StoredParcel, ...], Meta(max_length=PAGE)] = ()
    oldest: Counter | None = None
    present: bool = False


class Carrier:
    def __init__(self, routes: Routes, pending: PendingQueries, host: str, link: Exchange) -> None:
        self.key = carrier_key(host)
        self._routes = routes
        self._pending = pending
        self._host = host
        self._link = link

    async def serves(self, peers: Collection[str]) -> set[str]:
        return self._routes.carried.get(self.key, set()).intersection(peers)

    async def is_present(self, peer: str) -> bool:
        return (await self._ask("carrier.look", peer)).present

    async def put(self, parcel: Parcel) -> None:
        await self._ask("carrier.put", parcel)

    async def collect(self, senders: Collection[str], done: Collection[int]) -> Sequence[StoredParcel]:
        # Any peer can claim to be a carrier, so it is told of no hosts but those that it knows already.
        known = sorted((await self.serves(senders)).union(set(self._link.parcels_from).intersection(senders)))
        if not known and not done:
            return ()
        return (await self._ask("carrier.collect", Collect(tuple(known), tuple(done)))).held

    async def oldest(self, recipient: str) -> int | None:
        return (await self._ask("carrier.look", recipient)).oldest

    async def _ask(self, topic: str, value: Any) -> Report:
        query = Query(id=0, topic=topic, value=value)
        try:
            return await self._pending.ask(self._host, self._link.put_query, query, Report, _ANSWER_SECONDS)
        except Unanswered as error:
            raise Unavailable(str(error)[:200]) from error
