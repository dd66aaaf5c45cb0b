"""Defines the one error type, and the catalogue of its codes."""

from typing import Any, Literal, get_args

Retry = Literal["safe", "same_key", "after_fix", "never"]

# Each code is listed once, under whether to try again, so the type and the catalogue cannot differ.
_Safe = Literal[
    "daemon_lost",
    "daemon_stopping",
    "daemon_unavailable",
    "harness_unreachable",
    "host_unreachable",
    "interrupted",
    "invitation_ended",
    "queue_full",
    "rate_limited",
    "stale_order",
    "timeout",
]
_AfterFix = Literal[
    "alias_taken",
    "already_attached",
    "already_waiting",
    "ambiguous_agent",
    "ambiguous_destination",
    "ambiguous_host",
    "ambiguous_id",
    "attachment_ended",
    "cannot_abort",
    "control_off",
    "damaged_key",
    "damaged_store",
    "delivery_failed",
    "disk_full",
    "file_error",
    "file_not_allowed",
    "fleet_full",
    "handle_required",
    "hub_password",
    "hub_unavailable",
    "install_failed",
    "invalid_address",
    "invalid_backup",
    "invalid_card",
    "invalid_code",
    "invalid_config",
    "invalid_data",
    "invalid_dsn",
    "invalid_export",
    "invalid_name",
    "invalid_text",
    "invalid_token",
    "invalid_url",
    "invalid_workspace",
    "invalid_workspace_file",
    "inviter_not_found",
    "key_conflict",
    "launch_failed",
    "listen_failed",
    "missing_extra",
    "mounted_home",
    "name_taken",
    "no_agent",
    "no_fleet",
    "not_a_repository",
    "not_fetched",
    "not_your_mailbox",
    "notify_failed",
    "other_fleet",
    "pairing_refused",
    "sandbox_blocked",
    "service_failed",
    "start_not_allowed",
    "stop_failed",
    "store_failed",
    "store_too_new",
    "too_large",
    "too_many_started",
    "unauthorized",
    "unhealthy",
    "unknown_caller",
    "unknown_host",
    "unknown_hub",
    "unknown_message",
    "unknown_queue",
    "unknown_recipient",
    "unknown_session",
    "unknown_target",
    "unknown_token",
    "unknown_workspace",
    "usage",
    "version_mismatch",
    "wake_failed",
    "web_insecure",
    "web_not_running",
    "wrong_code",
    "wrong_owner",
]
_Never = Literal[
    "cancelled",
    "daemon_running",
    "fleet_member",
    "forbidden",
    "internal_error",
    "lease_lost",
    "may_not_take",
    "no_reply",
    "no_reply_mailbox",
    "not_a_request",
    "not_answerable",
    "not_expired",
    "not_started",
    "outcome_unknown",
    "owner_only",
    "partly_failed",
    "prompt_gone",
    "protocol_error",
    "pruned",
    "revoked_key",
    "token_expired",
    "token_revoked",
    "token_used",
    "too_late",
    "worker_only",
]
ErrorCode = Literal[_Safe, _AfterFix, _Never]

_BY_RETRY: dict[Retry, object] = {"safe": _Safe, "after_fix": _AfterFix, "never": _Never}
_EXIT_STATUSES: dict[ErrorCode, int] = {
    "usage": 2,
    "timeout": 3,
    "partly_failed": 4,
    "no_reply": 4,
    "attachment_ended": 5,
}

CATALOGUE: dict[ErrorCode, tuple[Retry, int]] = {
    code: (retry, _EXIT_STATUSES.get(code, 1))
    for retry, codes in _BY_RETRY.items()
    for code in get_args(codes)
}
"""For each code, this says whether to try again, and gives the exit status."""

CLOSED_PIPE = 141  # A command whose reader has left exits with this, as a shell reports SIGPIPE.


class AxError(Exception):
    """Reports a failure, with its cause (`message`), what to do (`hint`) and a command to run (`next`).

    `stored` says whether a message was stored, and is None when that is unknown.
    `details` holds further fields of the JSON error, such as `choices` and `state`.
    """

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        hint: str | None = None,
        *,
        next: str | None = None,
        retry: Retry | None = None,
        stored: bool | None = False,
        id: str | None = None,
        **details: Any,
    ) -> None:
        super().__init__(code, message)
        self.code: ErrorCode = code
        self.message = message
        self.hint = hint
        self.next = next
        self.retry: Retry = retry or self._entry[0]
        self.stored = stored
        self.id = id
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def _entry(self) -> tuple[Retry, int]:
        return CATALOGUE.get(self.code, ("never", 1))  # A newer daemon may know more codes.

    @property
    def exit_status(self) -> int:
        """A failure after a message was stored is 4, unless it is the message's own end."""
        status = self._entry[1]
        has_ended = self.details.get("state") in ("failed", "expired", "cancelled")
        return 4 if status == 1 and self.stored and not has_ended else status

    def as_dict(self) -> dict[str, Any]:
        fields = ("code", "message", "hint", "retry", "stored", "next", "id")
        return {field: getattr(self, field) for field in fields} | self.details


def too_large(what: str, limit: str, hint: str = "Shorten it.") -> AxError:
    return AxError("too_large", f"{what} is over the limit of {limit}.", hint)


def file_error(action: str, path: object, error: OSError) -> AxError:
    return AxError(
        "file_error",
        f"Cannot {action} {path}: {error.strerror or error}.",
        "Check the path, its permissions and the free space there.",
    )
