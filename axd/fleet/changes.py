"""Makes this host's own changes to the roster, each within the caller's transaction."""

from msgspec.structs import replace

from ax.protocol.errors import AxError
from axd.delivery.core import Core
from axd.delivery.naming import LOCAL, Names, did_you_mean
from axd.delivery.settling import owner_questions
from axd.peers import terms
from axd.peers.exchange import bookmarks
from axd.peers.roster import growing, news
from axd.peers.roster.membership import Host, Roster
from axd.store import facts
from axd.store.facts import Fleet
from axd.store.hosts import audit, peers, tokens
from axd.store.hosts import roster as stored
from axd.store.writer import Transaction
from crypto import roster as records
from crypto.cards import MAX_ADDRESSES, Card
from crypto.roster import Admit, Change, Revoke, Role
from registry import names

NEW_KEY = "There, move AX_HOME aside to get a new key, and join with `ax fleet invite --replace NAME`."


def current(tx: Transaction) -> Fleet | None:
    """Return the fleet that this host is a member of."""
    fleet = facts.FLEET.get(tx)
    return fleet if fleet and fleet.is_member else None


def as_signer(tx: Transaction) -> Fleet:
    """Return the fleet, or raise unless this host may change its roster."""
    fleet = current(tx)
    if fleet is None or facts.LEAVING.get(tx):  # What it signed after its leaving would not count.
        raise AxError("no_fleet", "This host is in no fleet.", "Found or join one.", next="ax fleet invite")
    if fleet.role != "own":
        message = "This host is a worker, and a worker cannot change the roster."
        raise AxError("worker_only", message, "Run it on one of your own hosts.", next="ax fleet list")
    return fleet


def find(core: Core, tx: Transaction, roster: Roster, text: str) -> Host:
    """Return the member that the text names, or else the host that is out."""
    try:
        peer = Names(core.local, tx).resolve(text)
    except AxError as error:
        if error.code != "unknown_host":
            raise
    else:
        if host := roster.hosts.get(peer.id if peer else core.local.id):
            return host
        hint = "It is only paired with this host. See `ax peer --help`."
        raise AxError(
            "unknown_host", f"{text[:80]} is not in the fleet.", hint, next="ax fleet list", choices=[]
        )
    text = text.lower()
    found = [
        one
        for one in roster.hosts.values()
        if one.name == text or (len(text) >= 4 and one.id.startswith(text))
    ]
    # Of the keys that have had a name, those that were replaced are not meant while there is another.
    found = [one for one in found if one.state != "replaced"] or found
    if len(found) > 1:
        message, choices = f"Several keys have been called {text}.", [one.id for one in found]
        raise AxError("ambiguous_host", message, "Give its ID.", next="ax fleet list --all", choices=choices)
    if not found:
        choices = names.near(text, (one.name for one in roster.hosts.values()))
        message = f"No member is called {text[:80]!r}."
        raise AxError(
            "unknown_host", message, did_you_mean(choices), next="ax fleet list --all", choices=choices
        )
    return found[0]


def issue(core: Core, tx: Transaction, *changes: Change, urgent: bool = False) -> None:
    signed = [records.sign(change, core.local.key) for change in changes]
    if added := growing.add(core, tx, signed):
        # Members never send a host's own records back, unless its bookmark shows that it has lost them.
        for peer in news.push(core, tx, added, urgent=urgent):
            bookmarks.advance(tx, peer.id, core.local.started_at)


def revocation(core: Core, fleet: Fleet, roster: Roster, host: str, *, replaced: bool = False) -> Revoke:
    keep = frozenset(one.digest for one in roster.issued_by(host))
    return Revoke(by=core.local.key.public, fleet=fleet.id, host=host, keep=keep, replaced=replaced)


def check_room(core: Core, roster: Roster) -> None:
    if not growing.has_room(roster, core.local.id):
        hint = "Run it on another own host, or found a new fleet. Revoking still works."
        raise AxError("fleet_full", "The roster has as many records as it takes from this host.", hint)


def refuse_if_out(roster: Roster, card: Card) -> None:
    if state := roster.out.get(card.id):
        how = "left this fleet" if state == "left" else f"was {state} in this fleet"
        raise AxError("revoked_key", f"The key of {card.name} {how}, which is final.", NEW_KEY)


def admit(
    core: Core,
    tx: Transaction,
    own_card: Card,
    card: Card,
    hints: tuple[str, ...],
    role: Role,
    replacing: str | None = None,
) -> bool:
    """Admit a host, founding the fleet if there is none. Return False if it is a member already."""
    if current(tx) is None:
        _found(core, tx, own_card)
    fleet, roster = as_signer(tx), growing.load(tx)
    refuse_if_out(roster, card)
    is_new = card.id not in roster.members
    if is_new:
        _admit_new(core, tx, fleet, roster, card, hints, role, roster.hosts[replacing] if replacing else None)
        audit.add(tx, audit.Asker(core.local.id), "fleet invite", f"{card.name} {card.id}")
    elif replacing:
        raise AxError("pairing_refused", f"{card.name} is a member already, so it cannot replace another.")
    if peer := peers.get(tx, card.id):
        news.catch_up(core, tx, peer.with_hints(hints)._replace(roster_sent=0), kind=news.URGENT)
    return is_new


def _admit_new(
    core: Core,
    tx: Transaction,
    fleet: Fleet,
    roster: Roster,
    card: Card,
    hints: tuple[str, ...],
    role: Role,
    old: Host | None,
) -> None:
    """Sign the admission and, if the host takes the place of an `old` key, the end of that key."""
    others = [one for one in roster.members.values() if one != old]
    if len(others) >= growing.MEMBERS:
        message = f"The fleet has {growing.MEMBERS:,} members, which is its limit."
        raise AxError("fleet_full", message, "Revoke those that are gone.", next="ax fleet list")
    check_room(core, roster)
    admission = Admit(
        by=core.local.key.public,
        fleet=fleet.id,
        host=card.id,
        card=card.signed,
        role="worker" if old and old.role == "worker" else role,
        name=names.unused(old.name if old else card.name, {LOCAL, *(one.name for one in others)}),
        addresses=hints[:MAX_ADDRESSES],
    )
    # A host whose admission stopped counting can come back with the key that it has.
    if old and old.id != card.id and old.id not in roster.out:
        issue(core, tx, revocation(core, fleet, roster, old.id, replaced=True), admission, urgent=True)
    else:
        issue(core, tx, admission)
    what = "a worker" if admission.role == "worker" else "an own host"
    instead = ", in place of its old key" if old and old.id != card.id else ""
    owner_questions.leave_note(core, tx, f"{admission.name} joined the fleet as {what}{instead}.")


def begin_joining(core: Core, tx: Transaction, fleet: str, sponsor: Card, hints: tuple[str, ...]) -> None:
    """Make a peer of the member that admits this host, so that it can bring the roster."""
    before = facts.FLEET.get(tx)
    if before is None or before.id != fleet:
        _forget(core, tx)
        before = Fleet(fleet)
    out = growing.load(tx).out
    if state := out.get(core.local.id):
        hint = "Move AX_HOME aside to get a new key, or found a new fleet."
        raise AxError("revoked_key", f"This host's key is out of that fleet ({state}), which is final.", hint)
    if sponsor.id in out:
        raise AxError("revoked_key", f"{sponsor.name} is out of that fleet.", "Join by way of a member.")
    peer = peers.get(tx, sponsor.id)
    if before.is_member:  # A script has run again. Whoever answers it, the roster has decided already.
        if peer and peer.member_role and not peer.removed:
            peers.save(tx, peer.with_hints(hints))
        return
    facts.FLEET.put(tx, replace(before, sponsor=sponsor.id, state="joining"))
    tokens.revoke_all(tx)  # They were made for a fleet that this host would have founded.
    if peer is None or peer.removed:
        # It is a guest of no mailbox, so that it keeps no right if the join is given up.
        peer = peers.from_card(tx, sponsor)._replace(guest=True, follows_name=True)
    # A host that was paired keeps its rights, or its owner's mail would be refused until the roster is here.
    role = peer.member_role or ("worker" if peer.guest else "own")
    news.catch_up(core, tx, peer.with_hints(hints)._replace(member_role=role), kind=news.URGENT)


def give_up(core: Core, tx: Transaction) -> None:
    """Give up the fleet that this host is out of, or has not finished joining. Earlier pairings go on.

    Its roster stays until the host is in another fleet, so that no revocation is forgotten by joining again.
    """
    for peer in peers.paired(tx):
        if peer.member_role and peer.follows_name:
            terms.remove(core, tx, peer)
        elif peer.member_role:
            peers.save(tx, peer._replace(member_role=None, roster_sent=0))
    if (fleet := facts.FLEET.get(tx)) and fleet.digest:
        facts.FLEET.put(tx, replace(fleet, state="left"))
    else:
        facts.FLEET.drop(tx)
    facts.LEAVING.drop(tx)
    tx.announce(("roster", ""))


def finish_leaving(core: Core, tx: Transaction) -> None:
    """Add this host's leaving to its own roster, if it has announced one."""
    if leaving := facts.LEAVING.get(tx):
        growing.add(core, tx, [records.read(leaving)])
        facts.LEAVING.drop(tx)


def _found(core: Core, tx: Transaction, own_card: Card) -> None:
    local = core.local
    founding = Admit(
        by=local.key.public,
        fleet=None,
        host=local.id,
        card=own_card.signed,
        role="own",
        name=local.name,
        nonce=local.rng.randbytes(16),
    )
    signed = records.sign(founding, local.key)
    _forget(core, tx)
    facts.FLEET.put(tx, Fleet(signed.fleet))
    growing.add(core, tx, [signed])


def _forget(core: Core, tx: Transaction) -> None:
    """Make way for another fleet."""
    give_up(core, tx)
    stored.clear(tx)
