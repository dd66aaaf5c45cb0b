"""Takes an order to the host that is to act, and there checks, records and obeys it.

The asking host first gets a nonce from the acting host, and signs it into the order. Both steps are queries,
so they go by a link or a route, and nothing is kept to be tried again.
"""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from ax.protocol.errors import CATALOGUE, AxError
from axd import auditing
from axd.agents.across_hosts import Host
from axd.auditing import Act
from axd.base import background
from axd.control.nonces import LIFETIME_SECONDS, Nonces
from axd.delivery.core import Core
from axd.delivery.reach import ANSWER_SECONDS, Unanswered
from axd.peers.exchange import waste_quota
from axd.peers.exchange.frames import Query
from axd.prompts.desk import PromptDesk
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import consent, peers
from axd.store.hosts.audit import Asker
from axd.store.hosts.peers import Peer
from axd.store.writer import Transaction
from axd.waking.notifier import Notifier
from crypto import orders
from crypto.codec import ProtocolError, shape
from crypto.orders import NONCE_BYTES, Order
from crypto.records import Line, Text

REPLACES_SETTING = "It replaces the whole setting, so repeat any --from and --start-in that should stay."


class Means(NamedTuple):
    """These are the parts with which a host acts on its agents."""

    core: Core
    tracker: SessionTracker
    notifier: Notifier
    prompts: PromptDesk
    origin: str
    """The order was given on this host."""

    async def require_consent(self) -> None:
        """Raise unless that host is allowed control now. A slow rule calls this again before it acts."""

        def is_allowed(tx: Transaction) -> bool:
            if self.origin == self.core.local.id:
                return consent.allows(tx, None)
            peer = peers.get(tx, self.origin)
            return peer is not None and consent.allows(tx, peer)

        if not await self.core.store.run(is_allowed):
            raise AxError("control_off", "Control is off.")


class OrderKind(NamedTuple):
    request: type[Any]
    result: type[Any]
    """This has a field `address`. The rule gives it without a host, since each host has its own aliases."""
    locate: Callable[[Core, Any], Awaitable[tuple[Host, Any]]]
    """This returns the host that is to act, and the request as that host is to read it."""
    act: Callable[[Any], Act]
    rule: Callable[[Means, Any], Awaitable[Any]]
    seconds: float = 2 * ANSWER_SECONDS
    """The asking host waits this long for the result."""


class _Refusal(Struct, frozen=True):
    """This is an error as it crosses hosts. It has no `next`, since a peer must not suggest commands."""

    code: Line
    message: Text
    hint: Text | None = None
    is_certain: bool = True


class _Outcome(Struct, frozen=True, omit_defaults=True):
    result: Any = None
    refusal: _Refusal | None = None


class Orders:
    def __init__(self, means: Means, kinds: Mapping[str, OrderKind]) -> None:
        self._means = means
        self._core = means.core
        self._kinds = kinds
        self._nonces = Nonces(means.core.local.now)

    async def give(self, request: tuple[Any, ...], caller: str) -> Any:
        """Have the order obeyed by whichever host it concerns, and return its result."""
        kind = self._kinds[type(request).__name__]
        host, request = await kind.locate(self._core, request)
        try:
            if host.peer is None:
                result = await self._obey(kind, request, Asker(self._core.local.id, caller), lambda: True)
            else:
                result = await self._send(kind, request, host.peer, caller)
        except AxError as error:
            raise _control_off(host, caller) if error.code == "control_off" else error from None
        return {**result, "address": f"{host.alias}/{result['address']}"}

    async def issue_nonce(self, peer: Peer, query: Query) -> bytes:
        """Give any peer a nonce, so that its order is refused in one place and the refusal is recorded."""
        return self._nonces.issue(peer.id)

    async def take(self, peer: Peer, query: Query) -> _Outcome:
        """Obey or refuse a peer's order."""
        try:
            order = orders.authenticate(shape(query.value, bytes), peer.key)
            if order.to != self._core.local.id:
                raise ProtocolError("it is meant for another host")
            if (kind := self._kinds.get(order.request)) is None:
                raise ProtocolError("ax there does not know it; upgrade")
            request = shape(order.fields, kind.request)
        except ProtocolError as error:
            return _Outcome(refusal=_Refusal("protocol_error", f"The order cannot be read: {error}."))
        issued = self._nonces.take(peer.id, order.nonce)
        try:
            await self._core.store.run(lambda tx: self._meter(tx, peer))
            asker = Asker(peer.id, order.caller)
            return _Outcome(
                await self._obey(kind, request, asker, lambda: bool(issued and self._nonces.is_fresh(issued)))
            )
        except AxError as error:
            # A route can repeat an order, so the copy that is refused may follow one that was obeyed.
            is_certain = error.stored is not None and issued is not None
            hint = error.hint and error.hint[:2000]
            return _Outcome(refusal=_Refusal(error.code, error.message[:2000], hint, is_certain))

    async def _obey(self, kind: OrderKind, request: Any, asker: Asker, is_fresh: Callable[[], bool]) -> Any:
        means = self._means._replace(origin=asker.origin)

        async def work() -> Any:
            await means.require_consent()
            # This follows the last wait for the store, which a busy disk can make long.
            if not is_fresh():
                raise AxError("stale_order", "The order came too late, or a second time, and was not obeyed.")
            return await kind.rule(means, request)

        recorded = functools.partial(auditing.recorded, self._core, asker, kind.act(request), work)
        # The link or the client may go meanwhile.
        return await background.to_the_end(self._core.tasks, recorded)

    def _meter(self, tx: Transaction, peer: Peer) -> None:
        """Keep a peer that is refused from filling the audit log."""
        if not consent.allows(tx, peer):
            if waste_quota.is_spent(self._core.local, tx, peer.id):
                raise AxError("control_off", "Control is off.")
            waste_quota.charge(tx, peer.id, 2 * waste_quota.ROW_BYTES)

    async def _send(self, kind: OrderKind, request: Any, peer: Peer, caller: str) -> Any:
        reach = self._core.reach
        try:
            nonce = await reach.ask(peer.id, "control.nonce", bytes)
            if len(nonce) != NONCE_BYTES:
                raise Unanswered("its answer is not understood")
        except Unanswered as error:
            message = f"Nothing was done, because {peer.alias} cannot be asked: {str(error)[:300]}."
            hint = "Try again when it is connected. Control needs ax 0.3 or later there."
            raise AxError("host_unreachable", message, hint, next="ax peer list") from error
        order = Order(to=peer.id, nonce=nonce, caller=caller, request=kind.request.__name__, fields=request)
        signed = orders.sign(order, self._core.local.key)
        try:
            outcome = await reach.ask(peer.id, "control.order", _Outcome, seconds=kind.seconds, value=signed)
            if outcome.refusal is None:
                return shape(outcome.result, kind.result)
        except (Unanswered, ProtocolError) as error:
            raise _unknown(peer, f"{str(error)[:300]}.") from error
        refusal = outcome.refusal
        if not refusal.is_certain:
            raise _unknown(peer, refusal.message)
        code = refusal.code if refusal.code in CATALOGUE else "protocol_error"
        raise AxError(code, f"On {peer.alias}: {refusal.message}", refusal.hint)


def _unknown(peer: Peer, cause: str) -> AxError:
    message = f"ax does not know whether {peer.alias} did it: {cause}"
    hint = (
        f"An order lapses unless it arrives in {LIFETIME_SECONDS} s. If it did, it is in the audit log there."
    )
    return AxError("outcome_unknown", message, hint, next="ax admin audit --all-hosts", stored=None)


def _control_off(host: Host, caller: str) -> AxError:
    whom = "" if host.peer is None else ", or does not include this host"
    message = f"Control of the agents on {host.alias} is off{whom}."
    if caller == "agent":
        return AxError("control_off", message, "Only the person can allow it.")
    if host.peer is None:
        return AxError("control_off", message, next="ax admin control on")
    hint = f"On {host.alias}, run `ax admin control on`, which allows all its own hosts. {REPLACES_SETTING}"
    return AxError("control_off", message, hint)
