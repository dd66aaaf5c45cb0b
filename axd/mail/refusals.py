"""Refuses a request that is faulty in itself, and words the error for a recipient that a host has refused."""

import re
from typing import Any, cast, get_args

from ax.protocol import limits
from ax.protocol.errors import AxError, ErrorCode, too_large
from ax.protocol.requests.mail import Draft
from axd.delivery.naming import did_you_mean
from crypto.records import Attention, File, Reason

_MESSAGE_ID = re.compile(r"m_[a-z2-7]{20}")
ATTENTIONS: tuple[str, ...] = get_args(Attention)


def check_draft(draft: Draft, files: tuple[File, ...]) -> None:
    if not _MESSAGE_ID.fullmatch(draft.id):
        raise AxError("protocol_error", f"{draft.id[:80]!r} is not a message ID.")
    if not (draft.text or draft.subject or draft.data or draft.refs or files or draft.outcome):
        message = "The message is empty."
        raise AxError("invalid_text", message, "Give its text, or check the file or pipe that it came from.")
    if draft.ttl is not None and not 0 < draft.ttl <= limits.LONGEST_LIFETIME_SECONDS:
        raise AxError("usage", "--ttl must be more than 0 and at most 365d.", "Leave it out for three days.")
    if draft.key is not None and not 0 < len(draft.key) <= limits.KEY_CHARACTERS:
        raise too_large("The key is empty, or it", f"{limits.KEY_CHARACTERS} characters", "Choose another.")
    if draft.fyi and draft.request:
        raise AxError("usage", "A note gets no answer to wait for.", "Leave out --fyi to ask a question.")
    if draft.attention is not None:
        check_attention(draft.attention)


def check_attention(level: str) -> None:
    if level not in ATTENTIONS:
        message = f"{level!r} is not an attention level."
        raise AxError("usage", message, f"Choose from {', '.join(ATTENTIONS)}.")


def check_timeout(seconds: float | None) -> None:
    if not (seconds or 0) >= 0:  # This refuses NaN too.
        raise AxError("usage", "A timeout cannot be negative.", "Give 0 for no limit.")


def refusal(reason: Reason, address: str, choices: list[str], message_id: str | None = None) -> AxError:
    """Return the error for a recipient that its host refuses.

    This host refuses before it stores the message. A peer refuses afterwards, so there is a `message_id`.
    """
    host = address.partition("/")[0]
    sessions = reason.code in ("unknown_session", "unknown_workspace")
    known = sessions or reason.code in ("unknown_recipient", "ambiguous_destination", "too_large")
    if reason.code == "ambiguous_destination":
        hint = f"Choose one: {', '.join(choices)}."
    else:
        hint = did_you_mean(choices) or "Check the address."
    if reason.code == "lease_lost" and message_id:
        message = f"{address} did not accept this result, because the lease on its task had ended."
        hint = "Stop work on the task. Your text is kept, and its thread shows it."
        kept = f"ax messages thread {message_id} --full"
        return AxError("lease_lost", message, hint, next=kept, stored=True, id=message_id, state="failed")
    cause = reason.text if message_id is None else f"That host says: {reason.text[:200]!r}"
    ended: dict[str, Any] = {"state": "failed"} if message_id else {}
    return AxError(
        cast(ErrorCode, reason.code) if known else "delivery_failed",
        f"Cannot send to {address}. {cause}",
        hint,
        next=f"ax agent {'sessions' if sessions else 'list'} {host}",
        stored=message_id is not None,
        id=message_id,
        choices=choices,
        **ended,
    )
