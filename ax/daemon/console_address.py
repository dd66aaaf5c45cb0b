"""Keeps the address of the running console, to which `ax web login` and notifications link.

The server holds a lock on the file, so an address is never given out for a server that has gone.
"""

import contextlib
import ipaddress
import os
import tempfile
from collections.abc import Iterator
from urllib.parse import urlsplit

from ax.protocol.paths import Home
from ax_platform import system


@contextlib.contextmanager
def announced(home: Home, url: str) -> Iterator[None]:
    """Make this the console's address during the block. Of several servers, the last to start is named."""
    descriptor, draft = tempfile.mkstemp(dir=home.root)
    with open(descriptor, "wb", buffering=0) as file:
        system.lock(descriptor)
        file.write(url.encode())
        os.replace(draft, _path(home))
        yield


def read(home: Home) -> str | None:
    with contextlib.suppress(OSError), system.open_file(_path(home)) as file:
        if not system.lock(file.fileno(), wait=False, shared=True):
            return file.read().decode()
    return None


def is_local(url: str) -> bool:
    """Say whether only this machine can open the URL."""
    return is_loopback(urlsplit(url).hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _path(home: Home) -> str:
    return os.path.join(home.root, "console-address")
