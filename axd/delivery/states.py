"""Lists every transition of a delivery in one table, and does no I/O.

The origin and the destination use the same table. The destination's rows start at `DELIVERED` and
move by what happens there; its receipts replay those events at the origin.
"""

import enum
from collections.abc import Iterable

from ax.protocol.results import State


class Stage(enum.Enum):
    """A stage is a state, together with whether the message may have left with no receipt to show for it."""

    QUEUED = ("waiting", False)
    IN_FLIGHT = ("waiting", True)
    DELIVERED = ("delivered", False)
    FETCHED = ("fetched", False)
    CANCELLING = ("cancel_pending", False)
    CANCELLING_UNSURE = ("cancel_pending", True)
    CANCELLED = ("cancelled", False)
    EXPIRED = ("expired", False)
    EXPIRED_UNSURE = ("expired", True)
    FAILED = ("failed", False)
    FAILED_UNSURE = ("failed", True)

    def __init__(self, state: State, uncertain: bool) -> None:
        self.state: State = state
        self.uncertain = uncertain


STAGES = {(stage.state, stage.uncertain): stage for stage in Stage}


class Event(enum.StrEnum):
    # These happen at the origin.
    LEFT = "left"
    DEADLINE = "deadline"
    RETRY = "retry"
    CANCEL = "cancel"
    PEER_REMOVED = "peer_removed"
    PEER_RESTORED = "peer_restored"
    RESTORED = "restored"  # This host was restored from a backup, and the message may have left since.
    # These happen at the destination, and a receipt repeats them at the origin.
    DELIVERED = "delivered"
    FETCHED = "fetched"
    CANCELLED = "cancelled"
    FAILED = "failed"


_SETTLED = {Event.FETCHED: Stage.FETCHED, Event.CANCELLED: Stage.CANCELLED, Event.FAILED: Stage.FAILED}
_RECEIPTS = {Event.DELIVERED: Stage.DELIVERED, **_SETTLED}

# A pair that is not listed changes nothing. That is how receipts merge by rank: `delivered` is
# absent from every stage that a later receipt leads to.
TABLE: dict[Stage, dict[Event, Stage]] = {
    Stage.QUEUED: {
        Event.LEFT: Stage.IN_FLIGHT,
        Event.RESTORED: Stage.IN_FLIGHT,
        Event.DEADLINE: Stage.EXPIRED,
        Event.CANCEL: Stage.CANCELLED,
        Event.PEER_REMOVED: Stage.FAILED,
        **_RECEIPTS,  # A store that was restored from a backup may not know that the message left.
    },
    Stage.IN_FLIGHT: {
        Event.DEADLINE: Stage.EXPIRED_UNSURE,
        Event.CANCEL: Stage.CANCELLING_UNSURE,
        Event.PEER_REMOVED: Stage.FAILED_UNSURE,
        **_RECEIPTS,
    },
    Stage.DELIVERED: {Event.CANCEL: Stage.CANCELLING, Event.PEER_RESTORED: Stage.IN_FLIGHT, **_SETTLED},
    Stage.CANCELLING: {Event.PEER_REMOVED: Stage.FAILED_UNSURE, **_SETTLED},
    Stage.CANCELLING_UNSURE: {
        Event.DELIVERED: Stage.CANCELLING,
        Event.PEER_REMOVED: Stage.FAILED_UNSURE,
        **_SETTLED,
    },
    Stage.EXPIRED: {
        Event.RETRY: Stage.QUEUED,
        Event.RESTORED: Stage.EXPIRED_UNSURE,  # It may have been retried since the backup.
        Event.CANCEL: Stage.CANCELLED,
        **_RECEIPTS,
    },
    Stage.EXPIRED_UNSURE: {Event.RETRY: Stage.IN_FLIGHT, Event.CANCEL: Stage.CANCELLING_UNSURE, **_RECEIPTS},
    Stage.FAILED_UNSURE: _RECEIPTS,  # A receipt can still come if the peer is paired again.
    Stage.FETCHED: {},
    # After these, a message can be fetched only if one of the two hosts has gone back in time.
    Stage.CANCELLED: {Event.FETCHED: Stage.FETCHED},
    Stage.FAILED: {Event.FETCHED: Stage.FETCHED},
}

# The order matters: it ranks the states from the least advanced to the most.
LABELS: dict[State, str] = {
    "cancel_pending": "cancellation pending",
    "waiting": "waiting for host",
    "failed": "permanent failure",
    "expired": "expired",
    "cancelled": "cancelled",
    "delivered": "delivered to host",
    "fetched": "delivered to agent",
}
RANKS = {state: rank for rank, state in enumerate(LABELS)}


def after(stage: Stage, event: Event) -> Stage:
    return TABLE[stage].get(event, stage)


def least_advanced(states: Iterable[State]) -> State:
    return min(states, key=RANKS.__getitem__)
