"""ax lets coding agents send messages to each other.

The public API is `Client`, `AsyncClient`, `AxError` and the types in `__all__`. Every submodule is private.
"""

TYPE_CHECKING = False  # `ax-hook` runs at every tool call, and importing `typing` would double its time.
if TYPE_CHECKING:
    from ax.client import Client
    from ax.client.awaiting import AsyncClient
    from ax.client.taken import Taken
    from ax.protocol.errors import AxError, ErrorCode
    from ax.protocol.results import (
        Attention,
        Direction,
        Entry,
        Header,
        HostRole,
        ListedTask,
        Mailbox,
        MarkState,
        Message,
        NamedQueue,
        Owed,
        Page,
        Post,
        QueueCounts,
        Sent,
        Session,
        State,
        Status,
        Task,
        TaskState,
        Todo,
    )

__all__ = [
    "AsyncClient",
    "Attention",
    "AxError",
    "Client",
    "Direction",
    "Entry",
    "ErrorCode",
    "Header",
    "HostRole",
    "ListedTask",
    "Mailbox",
    "MarkState",
    "Message",
    "NamedQueue",
    "Owed",
    "Page",
    "Post",
    "QueueCounts",
    "Sent",
    "Session",
    "State",
    "Status",
    "Taken",
    "Task",
    "TaskState",
    "Todo",
]

_MODULES = {
    "AsyncClient": "ax.client.awaiting",
    "AxError": "ax.protocol.errors",
    "Client": "ax.client",
    "ErrorCode": "ax.protocol.errors",
    "Taken": "ax.client.taken",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name, however it was spelled.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ax' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(_MODULES.get(name, "ax.protocol.results")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
