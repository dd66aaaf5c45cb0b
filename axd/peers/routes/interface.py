"""What ax needs of a route. It may lose, repeat, reorder or alter what it is given: that costs only time."""

from collections.abc import Collection, Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from crypto.keys import HostId
from crypto.records import Counter

LONGEST_LIFETIME = 30 * 24 * 3600
PARCEL_BYTES = 3 * 1024 * 1024
# One collection
PAGE = 64
PAGE_BYTES = 1024 * 1024


class Unavailable(Exception):
    """The route did not do as asked, or did not say that it had. The text says why."""


class Parcel(Struct, frozen=True):
    recipient: HostId
    sealed: bytes
    lifetime: Annotated[float, Meta(ge=0)]
    """Seconds from now. A duration, since no decision uses another host's clock."""
    serial: Counter | None = None
    """Rises with each parcel that its sender would have to send again. Others have none."""


class StoredParcel(Struct, frozen=True):
    number: Counter
    sender: str
    sealed: bytes


class Route(Protocol):
    """While it is up, it fires the topics `parcels` and `members` with its `key`."""

    @property
    def key(self) -> str: ...

    async def serves(self, peers: Collection[str]) -> set[str]:
        """Those of the peers to send to this way."""

    async def is_present(self, peer: str) -> bool:
        """Whether that peer is there now, to collect at once."""

    async def put(self, parcel: Parcel) -> None:
        """Returns once the parcel is stored durably."""

    async def collect(self, senders: Collection[str], done: Collection[int]) -> Sequence[StoredParcel]:
        """Drop the parcels that are `done`, and give the oldest others, within a page."""

    async def oldest(self, recipient: str) -> int | None:
        """The lowest serial that it still holds from this host for that one."""
