"""Defines the one error type, and the catalogue of its codes."""

from typing import Any

# For each code, this says whether to try again, and gives the exit status.
CATALOGUE: dict[str, tuple[str, int]] = {
    # These are faults in what was typed.
    "usage": ("after_fix", 2),
    "invalid_address": ("after_fix", 1),
    "invalid_name": ("after_fix", 1),
    "invalid_text": ("after_fix", 1),
    "invalid_data": ("after_fix", 1),
    "too_large": ("after_fix", 1),
    "file_error": ("after_fix", 1),
    "file_not_allowed": ("after_fix", 1),
    # These concern who is acting.
    "no_agent": ("after_fix", 1),
    "ambiguous_agent": ("after_fix", 1),
    "not_your_mailbox": ("after_fix", 1),
    "handle_required": ("after_fix", 1),
    "unknown_caller": ("after_fix", 1),
    "owner_only": ("never", 1),
    "unauthorized": ("after_fix", 1),
    "forbidden": ("never", 1),
    # These concern mailboxes.
    "already_attached": ("after_fix", 1),
    "name_taken": ("after_fix", 1),
    "invalid_workspace": ("after_fix", 1),
    "invalid_workspace_file": ("after_fix", 1),
    "not_a_repository": ("after_fix", 1),
    # These concern destinations.
    "unknown_recipient": ("after_fix", 1),
    "unknown_host": ("after_fix", 1),
    "unknown_session": ("after_fix", 1),
    "unknown_workspace": ("after_fix", 1),
    "ambiguous_host": ("after_fix", 1),
    "ambiguous_destination": ("after_fix", 1),
    "no_reply_mailbox": ("never", 1),
    "host_unreachable": ("safe", 1),
    # These concern messages.
    "unknown_message": ("after_fix", 1),
    "ambiguous_id": ("after_fix", 1),
    "key_conflict": ("after_fix", 1),
    "too_late": ("never", 1),
    "cancelled": ("never", 1),
    "not_expired": ("never", 1),
    "not_a_request": ("never", 1),
    "not_fetched": ("after_fix", 1),
    "delivery_failed": ("after_fix", 1),
    "partly_failed": ("never", 4),
    "pruned": ("never", 1),
    # These concern waking.
    "wake_failed": ("after_fix", 1),
    "launch_failed": ("after_fix", 1),
    # These concern the control of agents.
    "control_off": ("after_fix", 1),
    "prompt_gone": ("never", 1),
    "harness_unreachable": ("safe", 1),
    "not_answerable": ("never", 1),
    "cannot_abort": ("after_fix", 1),
    "start_not_allowed": ("after_fix", 1),
    "too_many_started": ("after_fix", 1),
    "not_started": ("never", 1),
    "stop_failed": ("after_fix", 1),
    "stale_order": ("safe", 1),
    "outcome_unknown": ("never", 1),
    # These concern notifications.
    "invalid_url": ("after_fix", 1),
    "unknown_target": ("after_fix", 1),
    "notify_failed": ("after_fix", 1),
    # These end a wait.
    "timeout": ("safe", 3),
    "no_reply": ("never", 4),
    "already_waiting": ("after_fix", 1),
    "attachment_ended": ("after_fix", 5),
    "interrupted": ("safe", 1),
    # These concern pairing.
    "invalid_card": ("after_fix", 1),
    "invalid_code": ("after_fix", 1),
    "wrong_code": ("after_fix", 1),
    "inviter_not_found": ("after_fix", 1),
    "invitation_ended": ("safe", 1),
    "pairing_refused": ("after_fix", 1),
    "alias_taken": ("after_fix", 1),
    "listen_failed": ("after_fix", 1),
    # These concern the fleet.
    "no_fleet": ("after_fix", 1),
    "other_fleet": ("after_fix", 1),
    "fleet_full": ("after_fix", 1),
    "fleet_member": ("never", 1),
    "worker_only": ("never", 1),
    "revoked_key": ("never", 1),
    "invalid_token": ("after_fix", 1),
    "token_expired": ("never", 1),
    "token_used": ("never", 1),
    "token_revoked": ("never", 1),
    "unknown_token": ("after_fix", 1),
    # These concern `ax web`.
    "rate_limited": ("safe", 1),
    "web_not_running": ("after_fix", 1),
    "web_insecure": ("after_fix", 1),
    # These concern hubs.
    "unknown_hub": ("after_fix", 1),
    "invalid_dsn": ("after_fix", 1),
    "hub_password": ("after_fix", 1),
    "hub_unavailable": ("after_fix", 1),
    "missing_extra": ("after_fix", 1),
    # These concern the daemon and its files.
    "sandbox_blocked": ("after_fix", 1),
    "wrong_owner": ("after_fix", 1),
    "mounted_home": ("after_fix", 1),
    "daemon_unavailable": ("safe", 1),
    "daemon_lost": ("safe", 1),
    "daemon_stopping": ("safe", 1),
    "daemon_running": ("never", 1),
    "version_mismatch": ("after_fix", 1),
    "protocol_error": ("never", 1),
    "invalid_config": ("after_fix", 1),
    "damaged_key": ("after_fix", 1),
    "damaged_store": ("after_fix", 1),
    "store_too_new": ("after_fix", 1),
    "disk_full": ("after_fix", 1),
    "store_failed": ("after_fix", 1),
    "invalid_export": ("after_fix", 1),
    "invalid_backup": ("after_fix", 1),
    "service_failed": ("after_fix", 1),
    "install_failed": ("after_fix", 1),
    "unhealthy": ("after_fix", 1),
    "internal_error": ("never", 1),
}

CLOSED_PIPE = 141  # A command whose reader has left exits with this, as a shell reports SIGPIPE.


class AxError(Exception):
    """Reports a failure, with its cause (`message`), what to do (`hint`) and a command to run (`next`).

    `stored` says whether a message was stored, and is None when that is unknown.
    `details` holds further fields of the JSON error, such as `choices` and `state`.
    """

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        next: str | None = None,
        retry: str | None = None,
        stored: bool | None = False,
        id: str | None = None,
        **details: Any,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.hint = hint
        self.next = next
        self.retry = retry or self._entry[0]
        self.stored = stored
        self.id = id
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def _entry(self) -> tuple[str, int]:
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
