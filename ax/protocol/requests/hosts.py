"""Peers, hubs, and the daemon itself."""

from collections.abc import Sequence
from typing import NamedTuple

from ax.protocol.requests import Paging


class Terms(NamedTuple):
    """How to know and trust a peer. None keeps what stands."""

    alias: str | None = None
    addresses: Sequence[str] | None = None
    guest: bool | None = None
    allow: Sequence[str] | None = None
    via: str | None = None  # "" is no carrier
    carry: bool | None = None


class Invite(NamedTuple):
    terms: Terms


class AwaitJoin(NamedTuple):
    code: str


class Join(NamedTuple):
    code: str
    terms: Terms


class OwnCard(NamedTuple):
    """Return this host's public card, which another host adds to trust it."""


class AddPeer(NamedTuple):
    card: str
    terms: Terms


class ListPeers(NamedTuple):
    nearby: bool = False
    paging: Paging = Paging()


class SetPeer(NamedTuple):
    host: str
    terms: Terms


class RemovePeer(NamedTuple):
    host: str


class AddHub(NamedTuple):
    name: str
    dsn: str
    schema: str
    password_env: str | None = None
    password: str | None = None  # that variable's value, which the daemon keeps in memory
    password_command: Sequence[str] | None = None


class ListHubs(NamedTuple):
    paging: Paging = Paging()


class ShowHub(NamedTuple):
    name: str


class RemoveHub(NamedTuple):
    name: str


class DaemonStatus(NamedTuple):
    """Return the daemon's version, process, host and port."""


class Stop(NamedTuple):
    """Served whatever the client's version, since it is how an old daemon is replaced."""


class CheckHealth(NamedTuple):
    """Run the daemon's own checks for `ax doctor`."""


class RequireOwner(NamedTuple):
    """For an owner's command that the client carries out itself."""


class Renotify(NamedTuple):
    """This harness's settings have changed, so the notices that it dropped are worth giving again."""

    harness: str
