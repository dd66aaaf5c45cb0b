"""Defines the requests about the fleet and its tokens, and their results."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ax.protocol.requests import Paging


class InviteMember(NamedTuple):
    worker: bool = False
    replace: str | None = None


class MakeJoinToken(NamedTuple):
    worker: bool
    uses: int = 1
    seconds: float = 24 * 3600


class JoinFleet(NamedTuple):
    secret: str  # This is a code or a token.
    addresses: Sequence[str] = ()
    worker: bool = False


class RequirePerson(NamedTuple):
    """Fail unless the person is calling, so that `ax init` can refuse an agent before it changes anything."""


class ListMembers(NamedTuple):
    everyone: bool = False
    paging: Paging = Paging()


class SetMember(NamedTuple):
    host: str
    carrier: bool | None = None
    addresses: Sequence[str] | None = None
    name: str | None = None


class RevokeMembers(NamedTuple):
    hosts: Sequence[str]


class LeaveFleet(NamedTuple):
    """Leave for good, and tell the members that can be reached."""


class ListTokens(NamedTuple):
    paging: Paging = Paging()


class RevokeToken(NamedTuple):
    id: str


class RevokeAllTokens(NamedTuple):
    """End every token, device and sign-in link of this host."""


class NewToken(TypedDict):
    id: str
    token: str
    expires_at: str


class Token(TypedDict):
    id: str
    kind: str  # This is "join", "device", "mailbox", "sender" or "metrics".
    name: str | None  # This names the device or the mailbox.
    role: str | None
    state: str
    uses: int | None
    used: int | None
    created_at: str
    expires_at: str | None
    used_at: str | None
    issuer: str | None  # The device with this ID signed it in.
    to: list[str] | None  # A program's token may write only to these.
    metrics: bool


class Joined(TypedDict):
    fleet: str
    name: str
    role: str
    members: int
    admitted: str | None  # This host was a member already, and admitted this other one.


class Member(TypedDict):
    name: str
    id: str
    role: str
    state: str
    connected: bool
    last_seen: str | None
    version: str | None
    admitted_by: str
    carrier: bool
    addresses: list[str]
    is_local: bool
    on_demand: bool
    routes: list[str]
    last_error: str | None


class Members(TypedDict):
    items: list[Member]
    has_more: bool
    next_after: str | None
    fleet: str | None
    state: str | None  # This is this host's own, in the fleet that it is in or was last in.
    warnings: list[str]


class Revoked(TypedDict):
    revoked: list[str]
    admitted: list[str]  # These members were admitted by a revoked host, and stay.
    unconfirmed: list[str]
    beyond_reach: list[str]


class Left(TypedDict):
    fleet: str
    name: str | None
    told: bool  # A member has confirmed it, and passes it on.
