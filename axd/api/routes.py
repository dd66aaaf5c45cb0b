"""Which handler serves which request. A handler is a public `async def name(call, request)`."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from types import ModuleType
from typing import Any, get_type_hints

from ax.protocol.requests.conversations import Todo
from axd.api import (
    board,
    health,
    hooks,
    hubs,
    keeping,
    lifecycle,
    looking_back,
    oversight,
    owing,
    pairing,
    peer_table,
    reading,
    roster,
    sending,
    sessions,
    setup,
    tenancy,
    tracking,
    traffic,
    waiting,
    waking,
)
from axd.api.call import Call
from axd.store.writer import StoreError

Handler = Callable[[Call, Any], Awaitable[object]]

_SUBJECTS = (
    *(sending, reading, waiting, tracking, owing, looking_back, board),
    *(setup, tenancy, roster, sessions, hooks, waking),
    *(oversight, traffic, pairing, peer_table, hubs, health, keeping, lifecycle),
)


def _handlers(module: ModuleType) -> Iterator[Handler]:
    for name, function in inspect.getmembers(module, inspect.iscoroutinefunction):
        own = function.__module__ == module.__name__ and not name.startswith("_")
        if own and list(inspect.signature(function).parameters) == ["call", "request"]:
            yield function


# A handler's own signature says which request it serves, so the two cannot drift apart.
_BY_TYPE: dict[type[Any], Handler] = {
    get_type_hints(handler)["request"]: handler for module in _SUBJECTS for handler in _handlers(module)
}
REQUESTS = {kind.__name__: kind for kind in _BY_TYPE}


async def dispatch(call: Call, request: tuple[Any, ...]) -> dict[str, Any]:
    answer = {"data": await _BY_TYPE[type(request)](call, request)}
    if (mailbox := call.acting) and call.caller.wants_attention and not isinstance(request, Todo):
        with contextlib.suppress(StoreError):  # the request itself has succeeded
            answer["attention"] = await call.node.store.run(lambda tx: owing.attention(tx, mailbox))
    return answer
