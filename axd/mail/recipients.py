"""Turns the addresses in a draft into the recipients of a signed record, and expands groups."""

import enum
from collections.abc import Iterable, Iterator, Sequence

from ax.protocol.errors import AxError
from axd.base.local_host import LocalHost
from axd.base.peer_rights import Privilege
from axd.delivery import control_records
from axd.delivery.naming import Names, parse_address
from axd.delivery.settling import owner_questions
from axd.store import facts
from axd.store.hosts import automatic_mailboxes, mailboxes, peers
from axd.store.hosts.credentials import TO_OWNER
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail.messages import Head
from axd.store.writer import Transaction
from crypto.records import Entry, Recipient, Role, Target
from registry import harnesses
from registry.addresses import Group, InSession, InWorkspace, Named


def target_of(address: Named | InWorkspace | InSession) -> Target:
    if isinstance(address, Named):
        return Target(name=address.name)
    harness = harnesses.canonical(address.harness) or address.harness
    if isinstance(address, InSession):
        return Target(harness=harness, session=address.session)
    return Target(harness=harness, workspace=address.workspace)


def local_targets(local: LocalHost, texts: Iterable[str]) -> list[Target]:
    """Return the session and workspace targets that may be on this host.

    The answer is not certain, because a peer's alias can only be resolved later, in the store.
    """
    unnamed = [one for one in map(parse_address, texts) if isinstance(one, InWorkspace | InSession)]
    here = ("localhost", local.name, local.config.name)
    return [target_of(one) for one in unnamed if one.host in here or local.id.startswith(one.host)]


class Absence(enum.StrEnum):
    """Says why a message's sender can take no reply. The value is shown to the message's recipient."""

    REMOVED = "its sender was removed"
    HIDDEN = "its sender takes no mail from this host"
    # A host lists nothing both when it has no mailbox left and for a guest that it allows none.
    UNLISTED = "its sender was removed, or takes no mail from this host"


def absence_of(local: LocalHost, tx: Transaction, host: str, sender: str) -> Absence | None:
    """Say why the mailbox `sender` on `host` can take no reply, or return None if it may take one."""
    if host == local.id:
        mailbox = mailboxes.get(tx, sender)
        return Absence.REMOVED if mailbox is None or mailbox.removed else None
    peer, listing = peers.get(tx, host), peers.listing(tx, host)
    if peer is None or peer.removed:
        return Absence.REMOVED
    if listing is None or not peers.is_whole(listing) or any(entry.id == sender for entry in listing):
        return None
    if not listing:
        return Absence.UNLISTED
    # A listing with no teams is one made for a guest, which leaves out mailboxes that still exist.
    return Absence.HIDDEN if listing[0].team is None else Absence.REMOVED


def takes_answer_in_feed(names: Names, head: Head) -> bool:
    """Say whether this is a request of the owner's, from a host that still speaks as the owner."""
    if not (head.source == "owner" and head.request):
        return False
    peer = names.peer(head.origin)
    return peer is None or peer.may(Privilege.SPEAK_AS_OWNER)


def is_worker(tx: Transaction) -> bool:
    fleet = facts.FLEET.get(tx)
    return bool(fleet and fleet.is_member and fleet.role == "worker")


def refuse_worker(tx: Transaction, peer: Peer | None) -> None:
    """Raise if the peer would refuse the owner's mail from here, since it may be away and unable to."""
    if peer and peer.member_role and is_worker(tx):
        message = f"This host is a worker, so it cannot write to {peer.alias} as the owner."
        raise AxError("worker_only", message, "Run it on an own host, or write as an agent with `ax send`.")


class RecipientFinder:
    """Finds one sender's recipients within one transaction. `sender` is None for the owner.

    `allowed` has the only addresses that the sender's token may write to, if it has such a list.
    """

    def __init__(
        self,
        local: LocalHost,
        tx: Transaction,
        names: Names,
        sender: Mailbox | None,
        allowed: Sequence[str] | None,
    ) -> None:
        self._allowed = allowed
        self._local = local
        self._tx = tx
        self._names = names
        self._sender = sender
        self._expanded: dict[tuple[str, Role], list[Recipient]] = {}
        self._found: dict[tuple[object, ...], tuple[Recipient, ...]] = {}

    def recipients(self, to: str | Head | Recipient, cc: Sequence[str]) -> tuple[Recipient, ...]:
        """Return the recipients. Whoever is named twice gets only the first copy.

        `to` may be an address, a recipient, or a message to answer.
        """
        if (written := (to, *cc)) not in self._found:
            self._found[written] = self._find_allowed(to, cc)
        return self._found[written]

    def _find_allowed(self, to: str | Head | Recipient, cc: Iterable[str]) -> tuple[Recipient, ...]:
        if self._allowed is None:
            return self._find(to, cc)
        try:
            found = self._find(to, cc)
        except AxError as error:  # Its suggestions would name hosts that are none of the token's business.
            raise (_forbidden("that host") if error.code.endswith("_host") else error) from None
        self.check_allowed(found)
        return found

    def check_allowed(self, found: Sequence[Recipient]) -> None:
        if self._allowed is None:
            return
        allowed = {_identity(one) for text in self._allowed for one in self._stands_for(text)}
        if any(_identity(one) not in allowed for one in found):
            raise _forbidden("every recipient of this message" if len(found) > 1 else "that recipient")

    def _stands_for(self, allowed: str) -> list[Recipient]:
        if allowed == TO_OWNER:
            return [owner_questions.recipient(self._local)]
        try:
            return self._expand(allowed, "to")
        except AxError:  # Its host has gone, or its group is empty.
            return []

    def _find(self, to: str | Head | Recipient, cc: Iterable[str]) -> tuple[Recipient, ...]:
        to = self._sender_of(to) if isinstance(to, Head) else to
        listed = self._expand(to, "to") if isinstance(to, str) else [to]
        unique: dict[tuple[str, object], Recipient] = {}
        for one in [*listed, *(copy for text in cc for copy in self._expand(text, "cc"))]:
            unique.setdefault(_identity(one), one)
        if self._sender is None:
            for host in sorted({host for host, _ in unique} - {self._local.id}):
                refuse_worker(self._tx, self._names.peer(host))
        return tuple(unique.values())

    def _expand(self, text: str, role: Role) -> list[Recipient]:
        if (text, role) not in self._expanded:
            address = parse_address(text)
            if isinstance(address, Group):
                found = self._group(address)
            else:
                found = [(self._host(address.host), target_of(address))]
            self._expanded[text, role] = [Recipient(host=host, target=to, role=role) for host, to in found]
        return self._expanded[text, role]

    def _host(self, alias: str | None) -> str:
        peer = self._names.resolve(alias) if alias else None
        return peer.id if peer else self._local.id

    def _group(self, group: Group) -> list[tuple[str, Target]]:
        members = [
            (host, Target(mailbox=entry.id, name=entry.name))
            for host, entry in self._everyone()
            if (group.tag is None or group.tag in entry.tags) and self._is_teammate(host, entry)
        ]
        if not members:
            whom = f"has the tag {group.tag!r}" if group.tag else "is in this team"
            message = f"No other mailbox {whom}."
            hint = "See who is there."
            raise AxError("unknown_recipient", message, hint, next="ax agent list --all-hosts", choices=[])
        return members

    def _is_teammate(self, host: str, entry: Entry) -> bool:
        """Say whether this is another mailbox of the sender's team. The owner writes to every team."""
        if entry.queue:  # It would take mail for a group as a task.
            return False
        if (sender := self._sender) is None:
            return True
        return entry.team in (None, sender.team) and (host, entry.id) != (self._local.id, sender.id)

    def _everyone(self) -> Iterator[tuple[str, Entry]]:
        """Yield each mailbox that a group can include, with its host.

        Peers' mailboxes are taken as last listed, so that a host which is away is included. A guest writes
        its own listing, and could join any group by it, so it is written to only by name.
        """
        for mailbox in automatic_mailboxes.listed(self._tx):
            if entry := control_records.entry_for(None, mailbox):
                yield self._local.id, entry
        for peer in peers.paired(self._tx):
            if peer.may(Privilege.JOIN_GROUPS):
                yield from ((peer.id, entry) for entry in peers.listing(self._tx, peer.id) or ())

    def _sender_of(self, parent: Head) -> Recipient:
        if takes_answer_in_feed(self._names, parent):
            return owner_questions.recipient(self._local)
        if parent.source == "owner" and not parent.request:
            message = f"{parent.id} is from the owner, who has no mailbox and asked for no answer."
            hint = "Answer in your own session, or leave a note in the owner's feed with `ax ask --fyi`."
            raise AxError("no_reply_mailbox", message, hint, next="ax ask --fyi 'TEXT'")
        if parent.sender is None:
            who = "ax itself" if parent.source == "ax" else "a person, who has no mailbox"
            hint = f"Answer in your own session, or record an outcome: ax messages mark {parent.id} handled"
            raise AxError("no_reply_mailbox", f"{parent.id} is from {who}.", hint)
        peer = None if parent.origin == self._local.id else self._names.peer(parent.origin)
        if peer is not None and peer.removed:
            message = f"{parent.id} is from {peer.alias}, which is no longer paired."
            raise AxError("unknown_host", message, "Pair the hosts again.")
        # A route can bring a new mailbox's mail ahead of its listing, and a queue could not try again.
        heeds_listing = not (peer and self._sender and self._sender.is_queue)
        absence = absence_of(self._local, self._tx, parent.origin, parent.sender)
        if heeds_listing and absence is Absence.REMOVED:
            raise AxError(
                "unknown_recipient",
                f"Nobody could read a reply to {parent.id}: {Absence.REMOVED}.",
                "Answer with an outcome instead, which can have a --note.",
                next=f"ax messages mark {parent.id} closed",
                choices=[],
            )
        return Recipient(host=parent.origin, target=Target(mailbox=parent.sender, name=parent.sender_name))


def _identity(recipient: Recipient) -> tuple[str, object]:
    return recipient.host, recipient.target.name or recipient.target


def _forbidden(whom: str) -> AxError:
    hint = "The owner chose its recipients with --to, and `ax token list` shows them."
    return AxError("forbidden", f"This token may not write to {whom}.", hint)
