"""Looks at a socket without reading it. Every call of a client does this, so it is apart from `system`."""

import select
import socket


def is_readable(sock: socket.socket) -> bool:
    """Say whether data or the end of the stream is waiting."""
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))
