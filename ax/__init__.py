"""ax lets coding agents send messages to each other.

The public API is `Client`, `AxError` and the result types named in `__all__`. Every submodule is private.
"""

TYPE_CHECKING = False  # `ax-hook` runs at every tool call, and importing `typing` would double its time.
if TYPE_CHECKING:
    from ax.client import Client
    from ax.protocol.errors import AxError
    from ax.protocol.results import (
        Entry,
        Header,
        Mailbox,
        Message,
        Owed,
        Page,
        Post,
        Sent,
        Session,
        Status,
        Todo,
    )

__all__ = [
    "AxError",
    "Client",
    "Entry",
    "Header",
    "Mailbox",
    "Message",
    "Owed",
    "Page",
    "Post",
    "Sent",
    "Session",
    "Status",
    "Todo",
]

_MODULES = {"AxError": "ax.protocol.errors", "Client": "ax.client"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ax' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(_MODULES.get(name, "ax.protocol.results")), name)
