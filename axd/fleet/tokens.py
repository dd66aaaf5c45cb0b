"""Makes and redeems the tokens with which scripts join the fleet."""

import functools
import math
from collections.abc import Awaitable, Callable

import trio

from ax.protocol import limits
from ax.protocol.errors import CATALOGUE, AxError, ErrorCode
from ax.protocol.ids import new_id
from ax.protocol.requests import fleet as requests
from axd.base.timestamps import timestamp
from axd.delivery.core import Core
from axd.fleet import changes, joining
from axd.fleet.knocking import Knocker, Redemption, Reply
from axd.peers.linking import Linker
from axd.peers.roster import growing
from axd.store.hosts import tokens
from axd.store.hosts.tokens import Token
from axd.store.writer import Transaction
from crypto.cards import Card
from crypto.codec import ProtocolError
from crypto.keys import host_id
from crypto.tokens import JoinToken, hashed, new_token, parse_token
from transport.network import NetworkError

_MOST_USES = 1_000_000
_SHIELDED_SECONDS = 5  # A store that keeps failing must not keep the daemon from stopping.
_AGAIN = "For a new one, run `ax fleet invite --script --worker` on an own host, or the same with --own."
_REFUSALS: dict[str, tuple[ErrorCode, str]] = {
    "revoked": ("token_revoked", "That token was revoked, or its host was restored or has left its fleet."),
    "used": ("token_used", "That token has been used as often as it allows."),
    "expired": ("token_expired", "That token has expired."),
}


async def make(core: Core, linker: Linker, request: requests.MakeJoinToken) -> requests.NewToken:
    if not 1 <= request.uses <= _MOST_USES:
        raise AxError("usage", f"--uses is a number from 1 to {_MOST_USES:,}.")
    if not 0 < request.seconds <= limits.LONGEST_LIFETIME_SECONDS:
        raise AxError("usage", "--expires is more than nothing, and at most 365 days.")
    made = new_token(await linker.network.open_card())

    def job(tx: Transaction) -> Token:
        if changes.current(tx):
            changes.as_signer(tx)
        expires_at = tx.now + math.ceil(1000 * request.seconds)
        token = Token(
            new_id("t", 10),
            hashed(made.secret),
            "worker" if request.worker else "own",
            request.uses,
            0,
            tx.now,
            expires_at,
        )
        tokens.save(tx, token)
        return token

    token = await linker.change(job)
    return {"id": token.id, "token": made.text, "expires_at": timestamp(token.expires_at)}


def redeem(
    core: Core, tx: Transaction, own_card: Card, card: Card, hints: tuple[str, ...], asked: Redemption
) -> Reply:
    """Admit the host that knows a token's secret. A member that asks again uses up nothing."""
    token, fleet = tokens.by_hash(tx, hashed(asked.secret)), changes.current(tx)
    if token is None:
        raise AxError("invalid_token", "The host that is named in that token does not know it.", _AGAIN)
    if card.id == core.local.id:
        raise AxError("invalid_token", "Both hosts have one key.", "On a clone, move AX_HOME aside first.")
    if asked.fleet not in (None, fleet.id if fleet else None):
        raise joining.other_fleet()
    is_member = fleet is not None and card.id in growing.load(tx).members
    if (state := token.state(tx.now)) != "valid" and not is_member:
        raise AxError(*_REFUSALS[state], _AGAIN)
    if changes.admit(core, tx, own_card, card, hints, "worker" if asked.worker else token.role):
        tokens.save(tx, token._replace(used=token.used + 1))
    return Reply(changes.as_signer(tx).id)


async def join_by_token(
    core: Core, linker: Linker, knocker: Knocker, request: requests.JoinFleet, addresses: tuple[str, ...]
) -> requests.Joined:
    try:
        token = parse_token(request.secret)
    except ProtocolError as error:
        hint = "Copy the whole line that `ax fleet invite --script` printed."
        raise AxError("invalid_token", f"That is not a usable token: {error}.", hint) from error
    if token.key == core.local.key.public:
        raise AxError("invalid_token", "This host made that token.", "Use it on the host that is to join.")
    mine, out = await core.store.run(lambda tx: (changes.current(tx), growing.load(tx).out))
    if mine and host_id(token.key) in out:
        message = "The host that made that token is out of the fleet."
        raise AxError("token_revoked", message, "This host is still a member.", next="ax fleet list")
    await linker.network.open_card()
    try:
        asked = Redemption(token.secret, mine.id if mine else None, request.worker)
        card, reply, hints = await _first_reply(linker, knocker, token, addresses, asked)
        if (fleet := reply.fleet) is None:
            raise AxError(
                reply.code if reply.code and reply.code in CATALOGUE else "pairing_refused",
                reply.message,
                reply.hint,
            )

        def job(tx: Transaction) -> None:
            if (now := changes.current(tx)) and now.id != fleet:
                raise joining.other_fleet()
            changes.begin_joining(core, tx, fleet, card, hints)

        await linker.change(job)
    finally:
        with trio.move_on_after(_SHIELDED_SECONDS, shield=True):
            await linker.refresh()  # This closes the port again if nothing came of it.
    return await joining.once_both_have_the_roster(core, card.id)


async def _first_reply(
    linker: Linker, knocker: Knocker, token: JoinToken, addresses: tuple[str, ...], asked: Redemption
) -> tuple[Card, Reply, tuple[str, ...]]:
    """Try the known addresses, mDNS and the hubs at once. Return the first reply, with hints for its host."""
    replies: list[tuple[Card, Reply, tuple[str, ...]]] = []
    failures: list[str] = []

    async def directly(*, nearby: bool) -> None:
        found = await linker.network.whereabouts(token.key) if nearby else (*addresses, *token.addresses)
        if found:
            card, reply, address = await knocker.directly(token.key, found, asked)
            replies.append((card, reply, (address,)))

    async def by_hubs() -> None:
        if linker.connections.routes.hub_keys:
            replies.append((*await knocker.by_hubs(token.key, token.sealing_key, asked), ()))

    async def attempt(way: Callable[[], Awaitable[None]]) -> None:
        try:
            await way()
        except (NetworkError, ProtocolError) as error:
            failures.append(str(error))
        if replies:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for way in (
            functools.partial(directly, nearby=False),
            functools.partial(directly, nearby=True),
            by_hubs,
        ):
            nursery.start_soon(attempt, way)
    if not replies:
        message = (
            f"Cannot reach the host that made the token: {'; '.join(failures) or 'no address is known'}."
        )
        raise AxError(
            "inviter_not_found", message, "Check that it runs. Give --address, or add a hub to both."
        )
    return replies[0]
