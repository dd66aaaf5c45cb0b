"""Export, verify, backup, restore and prune, and their results."""

from typing import Literal, NamedTuple, Protocol, TypedDict

"""The exit status of a job whose reader has left, as a shell reports SIGPIPE."""


class Progress(Protocol):
    """How a long job says where it is."""

    def __call__(self, what: str, done: int = 0, total: int | None = None, /) -> None: ...


# The daemon serves these, in this order. Each may be repeated, also after a crash.


class Prune(NamedTuple):
    """One step through the messages."""

    older_than: float
    dry_run: bool = False
    after: int = 0


class PruneFiles(NamedTuple):
    older_than: float
    dry_run: bool = False


class Compact(NamedTuple):
    """Takes pruned words out of the search index, and gives the space back."""

    at_any_size: bool = False


class Reindex(NamedTuple):
    """One step of building the search index again."""


class Step(TypedDict):
    done: int
    total: int


class PruneStep(Step):
    messages: int
    bytes: int
    kept: int


class Files(TypedDict):
    files: int
    bytes: int


class Compacted(TypedDict):
    not_compacted: Literal["too_large", "no_room", "in_use"] | None
    copies: list[str]


class Pruned(Files, Compacted):
    dry_run: bool
    messages: int
    kept: int  # old enough, but unfinished


# Each of these is a run of `axd job`. Times are milliseconds since 1970.


class Export(NamedTuple):
    """To standard output."""

    host_name: str
    agent: str | None = None
    thread: str | None = None
    since: int | None = None


class Verify(NamedTuple):
    """From standard input."""

    source: str


class Backup(NamedTuple):
    path: str
    host_name: str


class Restore(NamedTuple):
    path: str
    dry_run: bool
    as_owner: bool
    caller_env: dict[str, str]
    replace: bool = False  # even another host that is in use


class Signer(TypedDict):
    id: str
    name: str  # the exporter's word for it
    removed: bool
    records: int


class Verified(TypedDict):
    exporter: Signer
    created_at: str
    selection: dict[str, str | None]
    messages: int
    outcomes: int
    headers: int
    signers: list[Signer]


class Contents(TypedDict):
    host: dict[str, str]
    created_at: str
    messages: int
    files: int


class BackedUp(Contents):
    path: str
    bytes: int
    replaced: bool


class RestoredPeer(TypedDict):
    id: str
    alias: str
    guest: bool
    was: Literal["paired", "removed", "absent", "unknown"]  # in the store that is replaced


Setting = Literal["wake_route", "hub", "rights"]


class Reverted(TypedDict):
    """The values are words for a person. None is no such setting."""

    setting: Setting
    name: str  # of the mailbox, hub or peer
    restored: str | None
    was: str | None  # in the store that is replaced, or "unknown"


class Carried(TypedDict):
    """What is kept of the store that is replaced."""

    newer_mailboxes: list[str] | None  # None if no store of this host could say
    renamed: dict[str, str]  # the backup's mailboxes whose names newer ones have, and their new names
    pauses_kept: bool  # or else they are the backup's
    host_paused: bool
    paused: list[str]


class Restored(Contents, Carried):
    dry_run: bool
    epoch: str | None
    peers: list[RestoredPeer]
    lost_peers: list[str]
    replaced_host: str | None  # if it is another
    needs_replace: bool  # a dry run's word that it would be refused
    reverted: list[Reverted]
    kept_in: str | None
    uncertain: int
    unread: int
    problem: str | None  # why the daemon did not start afterwards
