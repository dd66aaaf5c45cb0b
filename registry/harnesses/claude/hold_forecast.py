"""Predicts whether Claude Code will hold a notice for approval, which its session record does not say.

This is a forecast from what can be seen of the session. Only the receipt of a notice is proof.
"""

import contextlib
import functools
import itertools
import os
from pathlib import Path

import msgspec

from ax_platform import processes
from ax_platform.processes import Process
from registry.harnesses.claude.inbox import ACCEPT_FIX

_BYPASS = "bypassPermissions"


class _Permissions(msgspec.Struct, rename="camel"):
    default_mode: str | None = None


class _Settings(msgspec.Struct, rename="camel"):
    cross_session_inbound: str | None = None
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


def forecast(process: Process, config: str, folder: str, heard_mode: str | None) -> str | None:
    """Return why notices will be held, with the fix, or None if they will not.

    `heard_mode` is the permission mode that a hook last reported, so it overrides any flag.
    """
    flags = _flags(process)
    # A project's own settings can neither bypass permissions nor lift the hold.
    given, users = _settings(flags.get("--settings", "{}"), folder), _settings("settings.json", config)
    inbound = given.cross_session_inbound or users.cross_session_inbound
    mode = (
        heard_mode
        or (_BYPASS if "--dangerously-skip-permissions" in flags else flags.get("--permission-mode"))
        or given.permissions.default_mode
        or users.permissions.default_mode
    )
    if inbound in ("hold", "refuse"):
        return f"Claude Code is set to {inbound} messages from outside; the owner can run `{ACCEPT_FIX}`"
    if mode == _BYPASS and inbound != "accept":
        return (
            "Claude Code holds each notice for approval while it bypasses permissions; "
            f"the owner can run `{ACCEPT_FIX}`"
        )
    return None


@functools.lru_cache(256)
def _flags(process: Process) -> dict[str, str]:
    launch = processes.launch(process.pid)
    flags = {}
    for word, following in itertools.pairwise([*(launch.arguments if launch else ()), ""]):
        if word.startswith("--"):
            name, _, value = word.partition("=")
            flags[name] = value or following
    return flags


def _settings(source: str, folder: str) -> _Settings:
    """Read settings from JSON or from a named file, as `--settings` does.

    What cannot be read counts as empty, because Claude Code skips it too.
    """
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if source.lstrip().startswith("{"):
            return msgspec.json.decode(source, type=_Settings)
        if os.path.isfile(path := Path(folder, source)):  # Reading a pipe would block the daemon.
            return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Settings)
    return _Settings()
