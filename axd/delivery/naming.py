"""Translates between IDs and the names that people use on this host, and words the errors for bad names."""

import contextlib
from collections.abc import Iterable
from typing import get_args

from ax.protocol.errors import AxError, ErrorCode
from ax.protocol.results import HostRole
from axd.base.local_host import LocalHost
from axd.delivery.reach import carrier_of
from axd.store import facts
from axd.store.hosts import mailboxes, peers
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail.messages import Head
from axd.store.writer import Transaction
from crypto.records import Party, Target
from registry import addresses, names
from registry.addresses import Address, Named

LOCAL = "localhost"
_SHORTEST_PREFIX = 4  # With a shorter prefix, a mistyped alias could happen to begin an ID.


class Names:
    """Names hosts, addresses and senders. It caches what it reads, so use it for one transaction only."""

    def __init__(self, local: LocalHost, tx: Transaction) -> None:
        self._local = local
        self._tx = tx
        self._aliases: dict[str, str] = {}
        self._peers: dict[str, Peer | None] = {}

    def peer(self, host: str) -> Peer | None:
        """Return the peer with this ID, even if it has been removed."""
        if host not in self._peers:
            self._peers[host] = peers.get(self._tx, host)
        return self._peers[host]

    def is_revoked(self, host: str) -> bool:
        return host != self._local.id and is_revoked(self._tx, self.peer(host))

    def host(self, host: str) -> str:
        if host not in self._aliases:
            self._aliases[host] = self._alias(host)
        return self._aliases[host]

    def address(self, host: str, target: Target) -> str:
        return f"owner@{self.host(host)}" if target.owner else f"{self.host(host)}/{place(target)}"

    def sender(self, head: Head) -> str:
        return self.author(head.origin, head.source, head.sender_name)

    def author(self, origin: str, source: str, name: str) -> str:
        """Name a sender. Only a mailbox is written as an address, so none can pass for the owner or ax."""
        return f"{self.host(origin)}/{name}" if source == "mailbox" else f"{name}@{self.host(origin)}"

    def as_party(self, host: str, name: str, *, is_mailbox: bool = True) -> Party:
        """Describe a task's sender or taker for other hosts."""
        return Party(
            host=host, alias=self.host(host), role=self._role(host), name=name, is_mailbox=is_mailbox
        )

    def party(self, party: Party, voucher: str) -> str:
        """Name somebody whom the host `voucher` has described.

        The host's name here is used only if the voucher is an own host, or speaks of itself. Any other is
        named through the voucher, so that it cannot pass for a host that is known here.
        """
        is_known = party.host == self._local.id or self.peer(party.host) is not None
        if is_known and (party.host == voucher or self._role(voucher) == "own"):
            host = self.host(party.host)
        else:
            host = f"{party.alias} (via {self.host(voucher)})"
        name = party.name.replace("/", "-")
        return f"{host}/{name}" if party.is_mailbox else f"{name}@{host}"

    def role_of(self, party: Party, voucher: str) -> HostRole:
        """Return the least of what the voucher says, what the voucher is, and what is known here."""
        known = [self._role(party.host)] if self.peer(party.host) else []
        return max([party.role, self._role(voucher), *known], key=get_args(HostRole).index)

    def _role(self, host: str) -> HostRole:
        if host == self._local.id:
            return "own"
        peer = self.peer(host)
        return peer.role.value if peer else "guest"

    def route(self, key: str) -> str:
        carrier = carrier_of(key)
        return f"carrier {self.host(carrier)}" if carrier else key

    def resolve(self, text: str) -> Peer | None:
        """Return the peer that an alias, an ID or a prefix of an ID names, or None if it names this host."""
        local, text = self._local, text.lower()
        if peer := peers.by_alias(self._tx, text):
            return self._peers.setdefault(peer.id, peer)
        if text in (LOCAL, local.id):
            return None
        if (peer := self.peer(text)) and not peer.removed:  # A member may have named itself like this ID.
            return peer
        named = [*([None] if text == local.name else []), *peers.called(self._tx, text)]
        if len(named) > 1:
            choices = [peer.alias if peer else LOCAL for peer in named]
            hint = f"Use {' or '.join(choices)}, and rename one with `ax fleet set HOST --name NAME`."
            raise AxError("ambiguous_host", f"Several members are called {text}.", hint, choices=choices)
        if named or text == local.config.name:
            return next(iter(named), None)
        if "/" in text.rstrip("/"):  # A suggestion might get a whole peer removed, and not one mailbox.
            message = f"{text[:80]!r} is an address, and not a host."
            hint = "Name a host alone. For the commands on one mailbox, see `ax agent --help`."
            raise AxError("unknown_host", message, hint, next="ax peer list", choices=[])
        known: dict[str, Peer | None] = {local.id: None, **{peer.id: peer for peer in peers.paired(self._tx)}}
        matches = [host for host in known if len(text) >= _SHORTEST_PREFIX and host.startswith(text)]
        if len(matches) == 1:
            return known[matches[0]]
        if matches:
            raise AxError("ambiguous_host", f"Several hosts' IDs begin with {text!r}.", choices=matches)
        choices = names.near(text, map(self.host, known))
        message = f"No paired host is called {text[:80]!r}."
        if not choices and facts.FLEET.get(self._tx):
            hint = "It has not joined the fleet, or it or this host is out."
            raise AxError("unknown_host", message, hint, next="ax fleet list --all", choices=[])
        hint = did_you_mean(choices) or "Pair the two machines first."
        raise AxError("unknown_host", message, hint, next="ax peer list", choices=choices)

    def _alias(self, host: str) -> str:
        if host == self._local.id:
            name = self._local.name
            return LOCAL if peers.is_alias(self._tx, name) else name
        if (peer := self._peers.get(host)) and not peer.removed:
            return peer.alias
        return peers.alias_of(self._tx, host) or host


def is_revoked(tx: Transaction, peer: Peer | None) -> bool:
    """Say whether a roster has shown that this host is not to be trusted, and not merely gone."""
    return peer is not None and peer.removed and facts.OUT.of(peer.id).get(tx) in ("revoked", "void")


def place(target: Target) -> str:
    """Return the target's address without its host."""
    if target.name:
        return target.name
    if target.session:
        return addresses.session_place(target.harness or "", target.session)
    if target.workspace:
        return addresses.workspace_place(target.harness or "", target.workspace)
    return target.mailbox or ""


def local_name(local: LocalHost, tx: Transaction, text: str, code: ErrorCode) -> str:
    """Return the name in `NAME` or `HOST/NAME`, for a command that acts only on this host's mailboxes.

    Another host's address raises `code`. It must not be matched with the names here, since a mailbox here
    may well have the same name.
    """
    address = None
    with contextlib.suppress(addresses.InvalidAddress):  # Its hint would offer forms that do not work here.
        address = addresses.parse(text)
    if not isinstance(address, Named):
        message = f"{text[:200]!r} is not one mailbox."
        raise AxError("invalid_address", message, "Give its name.", next="ax agent list")
    if address.host and (peer := Names(local, tx).resolve(address.host)):
        message = f"{peer.alias} is another host, and this works only on this host's own mailboxes."
        raise AxError(code, message, f"Run it on {peer.alias}, with the name {address.name}.", choices=[])
    return address.name


def named_mailbox(tx: Transaction, name: str) -> Mailbox:
    """Return the mailbox with this name, whatever its team, or raise. This is for the owner's commands."""
    if mailbox := mailboxes.by_name(tx, name.lower()):
        if mailbox.is_queue:
            raise AxError("unknown_recipient", f"{mailbox.name} is a queue, and no agent.", choices=[])
        return mailbox
    choices = names.near(name.lower(), (one.name for one in mailboxes.active(tx)))
    message = f"No mailbox on this host is called {name[:80]!r}."
    raise AxError("unknown_recipient", message, did_you_mean(choices), next="ax agent list", choices=choices)


def did_you_mean(choices: list[str]) -> str | None:
    return f"Did you mean {' or '.join(choices)}?" if choices else None


def parse_name(text: str) -> str:
    try:
        return names.parse(text)
    except names.InvalidName as error:
        raise AxError("invalid_name", str(error), names.GRAMMAR) from error


def parse_address(text: str) -> Address:
    try:
        return addresses.parse(text)
    except addresses.InvalidAddress as error:
        raise AxError("invalid_address", str(error), addresses.FORMS) from error


def not_on_host(host: str, name: str | None, near: Iterable[str]) -> AxError:
    choices = [f"{host}/{one}" for one in near]
    message, listing = f"No mailbox on {host} is called {name!r}.", f"ax agent list {host}"
    return AxError("unknown_recipient", message, did_you_mean(choices), next=listing, choices=choices)


def ambiguous(code: ErrorCode, message: str, choices: list[str]) -> AxError:
    return AxError(code, message, f"Choose one: {', '.join(choices)}.", choices=choices)
