"""Starts `axd`: parses its arguments, takes the lock that allows one daemon for an `AX_HOME`, and serves."""

import contextlib
import gc
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ax.daemon import containers, ownership
from ax.protocol import VERSION
from ax.protocol.errors import AxError, file_error
from ax.protocol.paths import Home
from ax_platform import system
from axd import footprint

_LOCK_SECONDS = 2  # A client may be testing the lock, or another daemon may be about to leave.


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":  # Stored paths must not change their meaning with the locale.
        from ax.daemon.service import COMMAND

        system.become(COMMAND[0], [*COMMAND, *sys.argv[1:]], os.environ)
    footprint.defer_rarely_used()
    # A daemon that serves has one of these two command lines, and does without loading a parser.
    is_plain = sys.argv[1:] in ([], ["--detach"])
    detach, check, request = (bool(sys.argv[1:]), False, None) if is_plain else _parse_arguments()
    home = Home()
    if request is not None:
        from axd import archive_jobs

        sys.exit(archive_jobs.run(home, request))
    if detach:
        system.detach()
    os.chdir("/")
    try:
        ownership.require_own(home)
        if check:
            _check(home)
        else:
            _run(home, _close_output if detach else lambda: None, echo=not detach)
    except (AxError, OSError) as cause:
        error = cause if isinstance(cause, AxError) else file_error("use", cause.filename or home.root, cause)
        if detach or check:
            print(json.dumps(error.as_dict()))
        else:
            print(f"axd: {error.message} {error.hint or ''}", file=sys.stderr)
        sys.exit(1)


def _parse_arguments() -> tuple[bool, bool, str | None]:
    """Return whether to detach, whether only to check, and the request of a job if one is to be run."""
    import argparse

    parser = argparse.ArgumentParser(
        prog="axd",
        description="Run the ax daemon for AX_HOME in the foreground. Commands start it by themselves.",
        epilog="Example: AX_LISTEN=0.0.0.0:7734 axd",
    )
    parser.add_argument("--version", action="version", version=f"axd {VERSION}")
    # A client passes this. Standard output closes once the daemon serves, or has a JSON error if it cannot.
    parser.add_argument("--detach", action="store_true", help=argparse.SUPPRESS)
    # A client passes this before it stops a daemon in order to start another. It prints as --detach does.
    parser.add_argument("--check", action="store_true", help=argparse.SUPPRESS)
    # A client runs export, verify, backup and restore as `axd job REQUEST`.
    parser.add_argument("job", nargs="*", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    match arguments.job:
        case ["job", request]:
            return False, False, request
        case [word, *_]:
            parser.error(f"unrecognized arguments: {word}")
    return arguments.detach, arguments.check, None


def _check(home: Home) -> None:
    """Raise if the settings or the key would keep a new daemon from starting."""
    from axd.base import config
    from crypto.identity import DamagedIdentity, load_identity

    config.load(home.config, os.environ)
    try:
        if os.path.exists(home.store):
            load_identity(Path(home.root))
    except (DamagedIdentity, FileNotFoundError) as error:
        message = f"The host key in {home.root} is damaged or missing."
        raise AxError("damaged_key", message, "Put back a backup with `ax admin restore FILE`.") from error


def _run(home: Home, ready: Callable[[], None], *, echo: bool) -> None:
    from axd.archive.restoring import swap

    home.create()
    system.make_private(home.root)
    lock = _lock(home)
    swap.finish(home)  # This completes a restore that was cut short.
    with contextlib.suppress(OSError):  # A daemon serves on a full disk too.
        containers.note_place(home)
    # The slow imports come after the lock, so that a daemon which is not needed leaves quickly.
    gc.disable()  # Little that is imported becomes garbage, so collections need not walk it again and again.
    system.share_one_heap()
    footprint.load_large_libraries()
    from axd import serving
    from axd.base import config, logs

    gc.freeze()
    gc.set_threshold(20_000)  # A batch of mail makes thousands of tuples, none of them in a cycle.
    gc.enable()
    # Logging would wait for ever to open a named pipe that nobody reads, and this fails instead.
    os.close(os.open(home.log, os.O_WRONLY | os.O_CREAT | system.NO_WAIT, 0o600))
    logs.start(home.log, echo=echo)
    serving.run(home, lock, config.load(home.config, os.environ), ready)


def _lock(home: Home) -> os.stat_result:
    """Take the home's lock and never release it, since its end tells a client that the daemon is gone."""
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _LOCK_SECONDS
    while not system.lock(descriptor, wait=False):
        if time.monotonic() > deadline:
            message = f"A daemon already runs for {home.root}."
            raise AxError("daemon_running", message, "Stop it with `ax daemon stop`.")
        time.sleep(0.02)
    with contextlib.suppress(OSError):  # A client can stop the daemon without its pid, if the disk is full.
        os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
    return os.fstat(descriptor)


def _close_output() -> None:
    """Tell the client that started the daemon that it serves, by closing the pipes that the client reads."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())
        os.dup2(null.fileno(), sys.stderr.fileno())
