"""Says what ax needs of a route. It may lose, repeat, reorder or alter parcels, which costs only time."""

import enum
from collections.abc import Collection, Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from crypto.keys import HostId
from crypto.records import Counter

LONGEST_LIFETIME = 30 * 24 * 3600
PARCEL_BYTES = 3 * 1024 * 1024
# These limit the parcels and the bytes of one collection.
PAGE = 64
PAGE_BYTES = 1024 * 1024
# Other parcels wait for a page of bulk that is under way, so such a page has about one piece of a file.
BULK_PAGE_BYTES = 256 * 1024


class Priority(enum.IntEnum):
    """A route hands out the parcels of a lower number first, and those of one number oldest first."""

    CONTROL = 0
    MAIL = 1
    BULK = 2  # These have files or mail that must not overtake a file, or are quiet.


LABEL_BYTES = 4
LABELS = {Priority.CONTROL: b"ax<<", Priority.MAIL: b"", Priority.BULK: b"ax>>"}
"""A sealed parcel begins with these bytes. Unlike a field, they pass unchanged through a route of ax 0.2."""
KNOCK_LABEL = b"ax!!"
"""A hub hands out a parcel that begins with this even if its sender is not a peer."""


def priority_of(sealed: bytes) -> Priority:
    return next((one for one, label in LABELS.items() if label == sealed[:LABEL_BYTES]), Priority.MAIL)


class Unavailable(Exception):
    """The route did not do as asked, or did not say that it had. The text says why."""


class Parcel(Struct, frozen=True):
    recipient: HostId
    sealed: bytes
    lifetime: Annotated[float, Meta(ge=0)]
    """This is in seconds from now. It is a duration because no decision uses another host's clock."""
    serial: Counter | None = None
    """This rises with each parcel that its sender would have to send again if lost. Others have none."""
    quiet: bool = False
    """The recipient will collect this without being told of it, which spares a hub a notification."""


class StoredParcel(Struct, frozen=True):
    number: Counter
    sender: str
    sealed: bytes


class Route(Protocol):
    """A route that is up fires the topics `parcels` and `members` with its `key`."""

    @property
    def key(self) -> str: ...

    async def serves(self, peers: Collection[str]) -> set[str]:
        """Return those of the peers that are to be sent to by this route."""

    async def is_present(self, peer: str) -> bool:
        """Say whether that peer is connected now, and so would collect at once."""

    async def put(self, parcel: Parcel) -> None:
        """Return once the parcel is stored durably."""

    async def collect(self, senders: Collection[str], done: Collection[int]) -> Sequence[StoredParcel]:
        """Drop the parcels that are `done`, and return a page of the next others from these senders."""

    async def oldest(self, recipient: str) -> int | None:
        """Return the lowest serial of the parcels that the route still stores from this host for that one."""
