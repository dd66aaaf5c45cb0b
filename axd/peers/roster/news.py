"""Passes the roster on between members, in control records that go by a link or a route like any other.

New records are pushed to each member that this host reaches, and that nobody else has sent them to. Each
push also has a digest of the whole roster. Two members whose digests differ then *catch up*: each sends the
other whatever it has not sent that way before.
"""

from collections import Counter
from collections.abc import Collection

from axd.base.size_budget import fitting
from axd.delivery import control_records
from axd.delivery.core import Core
from axd.delivery.reach import carrier_of
from axd.peers.roster import growing
from axd.store import facts
from axd.store.facts import Fleet
from axd.store.hosts import peers
from axd.store.hosts import roster as stored
from axd.store.hosts.peers import Peer
from axd.store.mail import outbox
from axd.store.writer import Transaction
from crypto.records import RosterNews
from crypto.roster import Signed

# The outbox files news under one of these. Only the urgent kind is a reason to open a link.
ROUTINE = "roster"
URGENT = "urgent roster"
DIGEST = "roster digest"

_NEWS_BYTES = 256 * 1024
_PREFIX = 8  # A member is named in `told` by this many characters of its ID.
# A member that has left this much news unconfirmed gets only the latest digest, and catches up from that.
_UNCONFIRMED = 16
# Of the workers that hear news from outside a hub, this many pass it on there.
_RELAYS = 3


def feature(digest: bytes) -> str:
    """Return the digest as a hello states it."""
    return f"roster {digest.hex()}"


def merge(core: Core, tx: Transaction, host: str, news: RosterNews) -> None:
    """Take a peer's news, pass on what was new, and catch up with that peer if the rosters still differ."""
    before = facts.FLEET.get(tx)
    if before is None or before.id != news.fleet or before.state not in ("joining", "member"):
        return
    added = growing.add(core, tx, growing.unknown(tx, news.fleet, news.records))
    if added and before.is_member:
        push(core, tx, added, told={host[:_PREFIX], *news.told})
    fleet, peer = facts.FLEET.get(tx) or before, peers.get(tx, host)
    if news.digest is None or peer is None or peer.removed or not peer.member_role:
        return
    if news.digest == fleet.digest:
        _note_sent(tx, peer)
    else:
        peer = peer if news.digest else peer._replace(roster_sent=0)
        if not news.answers or peer.roster_sent < stored.last_seq(tx):
            catch_up(core, tx, peer, answers=True, kind=ROUTINE if news.digest else URGENT)


def compare(core: Core, tx: Transaction, peer: Peer, features: Collection[str]) -> None:
    """Begin a new link to a member by catching up, unless its hello shows the same roster."""
    if (fleet := facts.FLEET.get(tx)) and peer.member_role:
        if feature(fleet.digest) in features:
            _note_sent(tx, peer)
        else:
            catch_up(core, tx, peer)


def recheck(core: Core, tx: Transaction) -> None:
    """Show the digest to the linked members that were left to hear of some change from another."""
    last = stored.last_seq(tx)
    for host in sorted(core.reach.links):
        if (peer := peers.get(tx, host)) and peer.roster_sent < last:
            show_digest(core, tx, host)


def show_digest(core: Core, tx: Transaction, host: str) -> None:
    """Have this peer catch up if it is a member whose roster differs."""
    fleet, peer = facts.FLEET.get(tx), peers.get(tx, host)
    if fleet and fleet.is_member and peer and peer.member_role and not peer.removed:
        outbox.supersede(tx, host, DIGEST)
        _send(core, tx, fleet, peer, [], kind=DIGEST)


def catch_up(core: Core, tx: Transaction, peer: Peer, *, answers: bool = False, kind: str = ROUTINE) -> None:
    fleet, unsent = facts.FLEET.get(tx), stored.records(tx, peer.roster_sent)
    if fleet is None:
        return
    roster, told = growing.load(tx), _prefixes(_reached(core, _members(tx)))
    while len(unsent) > (count := fitting((len(one.raw) for one in unsent), _NEWS_BYTES)):
        _send(core, tx, fleet, peer, roster.with_grounds(unsent[:count]), told, kind, is_last=False)
        unsent = unsent[count:]
    _send(core, tx, fleet, peer, roster.with_grounds(unsent), told, kind, answers=answers)
    _note_sent(tx, peer)


def push(
    core: Core, tx: Transaction, new: list[Signed], *, told: Collection[str] = (), urgent: bool = False
) -> list[Peer]:
    """Send new records to the members in reach that are not `told`, and return those members.

    Urgent records are owed to every member.
    """
    fleet, members = facts.FLEET.get(tx), _members(tx)
    if fleet is None:
        return []
    left_to_others = _relayed_by_others(core, told, members) if fleet.role == "worker" else ()
    reached = _reached(core, members, without=left_to_others)
    # A hub that is down now will take this host's own change when it is back.
    to_all = urgent or (not told and not all(map(carrier_of, core.reach.routes.keys())))
    audience = [peer for peer in (members if to_all else reached) if peer.id[:_PREFIX] not in told]
    if not audience:
        return []
    records = growing.load(tx).with_grounds(new)
    all_told = tuple(sorted({*told, *_prefixes(reached)}))[: growing.MEMBERS]
    for peer in audience:
        if urgent or outbox.count(tx, peer.id, ROUTINE) < _UNCONFIRMED:
            _send(core, tx, fleet, peer, records, all_told, URGENT if urgent else ROUTINE)
        else:
            show_digest(core, tx, peer.id)
    return audience


def _send(
    core: Core,
    tx: Transaction,
    fleet: Fleet,
    peer: Peer,
    records: list[Signed],
    told: tuple[str, ...] = (),
    kind: str = ROUTINE,
    *,
    answers: bool = False,
    is_last: bool = True,
) -> None:
    news = RosterNews(
        by=core.local.id,
        audience=peer.id,
        fleet=fleet.id,
        records=tuple(one.raw for one in records),
        digest=fleet.digest if is_last else None,
        answers=answers,
        told=told if records else (),
    )
    control_records.issue(core.local, tx, news, kind)


def _members(tx: Transaction) -> list[Peer]:
    return [peer for peer in peers.paired(tx) if peer.member_role]


def _reached(core: Core, members: list[Peer], without: Collection[str] = ()) -> list[Peer]:
    """Return the members with a link or a route. A carrier that is a member passes news on by itself."""
    ids = {peer.id for peer in members}

    def is_reached(host: str) -> bool:
        return host in core.reach.links or any(
            carrier_of(key) not in ids and key not in without for key in core.reach.routes.taking(host)
        )

    return [peer for peer in members if is_reached(peer.id)]


def _relayed_by_others(core: Core, told: Collection[str], members: list[Peer]) -> set[str]:
    """Return the hubs at which enough members with lower IDs have had the same news."""
    ahead = (peer.id for peer in members if peer.id < core.local.id and peer.id[:_PREFIX] in told)
    counts = Counter(key for host in ahead for key in core.reach.routes.taking(host))
    return {key for key, count in counts.items() if count >= _RELAYS and not carrier_of(key)}


def _prefixes(members: list[Peer]) -> tuple[str, ...]:
    return tuple(peer.id[:_PREFIX] for peer in members[: growing.MEMBERS])


def _note_sent(tx: Transaction, peer: Peer) -> None:
    peers.save(tx, peer._replace(roster_sent=stored.last_seq(tx)))
