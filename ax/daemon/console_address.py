"""Keeps the address of the running console, to which `ax web login` and notifications link.

Each server holds a lock on a file of its own, so an address is never given out for a server that has gone.
"""

import contextlib
import ipaddress
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ax.protocol.paths import Home
from ax_platform import system


@contextlib.contextmanager
def announced(home: Home, url: str) -> Iterator[None]:
    """Make this a console's address during the block."""
    _folder(home).mkdir(0o700, exist_ok=True)
    for path in _folder(home).iterdir():
        if _held(path) is None:
            path.unlink(missing_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=home.root)
    with open(descriptor, "wb", buffering=0) as file:
        system.lock(descriptor)
        file.write(url.encode())
        os.replace(draft, _folder(home) / f"{time.time_ns()}-{os.getpid()}")
        yield


def read(home: Home) -> str | None:
    """Return the address of the running server that was the last to start, if there is one."""
    return next(filter(None, map(_held, sorted(_folder(home).glob("*"), reverse=True))), None)


def is_local(url: str) -> bool:
    """Say whether only this machine can open the URL."""
    return is_loopback(urlsplit(url).hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _held(path: Path) -> str | None:
    with contextlib.suppress(OSError), system.open_file(path) as file:
        if not system.lock(file.fileno(), wait=False, shared=True):
            return file.read().decode()
    return None


def _folder(home: Home) -> Path:
    return Path(home.root, "console-addresses")
