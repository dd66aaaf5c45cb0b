"""Messaging between coding agents.

The public API is `Client`, `AxError` and the result types named in `__all__`. Every submodule is private.
"""

import importlib

TYPE_CHECKING = False  # `ax-hook` runs at every tool call, and importing `typing` would double its time
if TYPE_CHECKING:
    from ax.client import Client
    from ax.protocol.errors import AxError
    from ax.protocol.results import Header, Mailbox, Message, Page, Sent, Status

__all__ = ["AxError", "Client", "Header", "Mailbox", "Message", "Page", "Sent", "Status"]

_MODULES = {"AxError": "ax.protocol.errors", "Client": "ax.client"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ax' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES.get(name, "ax.protocol.results")), name)
