"""Lists all that a peer may send or do, each with the roles that may. What is not listed is refused.

A new role therefore starts with no right at all, and a new record or query reaches no handler until it
has a row here. Code asks `Peer.may`, and never infers a right from a peer's not being a guest.
"""

import enum

from crypto import records


class Role(enum.StrEnum):
    OWN = "own"
    WORKER = "worker"
    GUEST = "guest"


class Privilege(enum.Enum):
    """These are the rights that decide how a permitted record or query is treated."""

    SPEAK_AS_OWNER = enum.auto()
    """Its messages that come from no mailbox are the owner's. They can answer questions, and be answered."""
    SEND_WITHOUT_MAILBOX = enum.auto()
    """Its messages that come from no mailbox are taken at all."""
    REACH_EVERY_MAILBOX = enum.auto()
    """Without this, it sees and writes to only the mailboxes on its `allow` list, whatever their teams."""
    ADDRESS_PLACES = enum.auto()
    """It can write to a session or a folder, and not only to a mailbox by name."""
    SEE_MAILBOX_DETAILS = enum.auto()
    """It is told each mailbox's folder, session and count of unread mail."""
    JOIN_GROUPS = enum.auto()
    """The mailboxes that it lists get mail for `@all` and for their tags."""
    APPEAR_IN_FEED = enum.auto()
    """What it says about its agents is put before the owner."""
    CONTROL_AGENTS = enum.auto()
    """The owner can allow it to answer prompts, and to read, abort, start and stop agents."""
    RESTORE_UNMETERED = enum.auto()
    """It can claim to have been restored, and be told all again, without spending its `quota_waste`."""


Right = type[records.Record] | str | Privilege
"""A right is a kind of record, the topic of a query, or a privilege."""

TABLE: dict[Right, set[Role]] = {
    records.Message: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Receipt: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Cancellation: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Withdrawal: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Outcome: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Listing: {Role.OWN, Role.WORKER, Role.GUEST},
    records.Confirmation: {Role.OWN, Role.WORKER, Role.GUEST},
    records.BookmarkCheck: {Role.OWN, Role.WORKER, Role.GUEST},
    # Whoever passes it on, a record of the roster counts only by its own signature.
    records.RosterNews: {Role.OWN, Role.WORKER},
    "addresses": {Role.OWN, Role.WORKER},
    "mailboxes": {Role.OWN, Role.WORKER, Role.GUEST},
    "sessions": {Role.OWN},
    "outlook": {Role.OWN},
    "feed.read": {Role.OWN},
    "feed.clear": {Role.OWN},
    "pause": {Role.OWN},
    "resume": {Role.OWN},
    "log": {Role.OWN},
    "contents": {Role.OWN},
    "file": {Role.OWN},
    "audit": {Role.OWN},
    # An order is obeyed only with `CONTROL_AGENTS`. Others may give one, so that the attempt is recorded.
    "control.nonce": {Role.OWN, Role.WORKER, Role.GUEST},
    "control.order": {Role.OWN, Role.WORKER, Role.GUEST},
    # Each queue's own settings narrow who may take from it, and who may see it.
    "queue.take": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.renew": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.file": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.attend": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.counts": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.tasks": {Role.OWN, Role.WORKER, Role.GUEST},
    "queue.stir": {Role.OWN, Role.WORKER, Role.GUEST},
    # A carrier takes a parcel only if its owner has also given both hosts `--carry`.
    "carrier.put": {Role.OWN, Role.WORKER, Role.GUEST},
    "carrier.collect": {Role.OWN, Role.WORKER, Role.GUEST},
    "carrier.look": {Role.OWN, Role.WORKER, Role.GUEST},
    Privilege.SPEAK_AS_OWNER: {Role.OWN},
    Privilege.SEND_WITHOUT_MAILBOX: {Role.OWN, Role.GUEST},
    Privilege.ADDRESS_PLACES: {Role.OWN},
    Privilege.REACH_EVERY_MAILBOX: {Role.OWN, Role.WORKER},
    Privilege.SEE_MAILBOX_DETAILS: {Role.OWN},
    Privilege.JOIN_GROUPS: {Role.OWN, Role.WORKER},
    Privilege.APPEAR_IN_FEED: {Role.OWN, Role.WORKER},
    Privilege.CONTROL_AGENTS: {Role.OWN},
    Privilege.RESTORE_UNMETERED: {Role.OWN},
}
