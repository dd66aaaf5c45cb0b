"""Which handler serves which request. A handler is a public `async def name(call, request)`."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from types import ModuleType
from typing import Any, get_type_hints

from ax.protocol.requests.conversations import Todo
from axd.agents import lifecycle, lookup, session_list, setup
from axd.agents.acting import Call
from axd.api import handlers, keeping
from axd.control import wake
from axd.mail import board, cancel_retry, open_requests, reading, sending, threads, waiting
from axd.owner import all_hosts, doctor, mail_log
from axd.peers import hub_commands, pairing, peer_commands
from axd.sessions import hooks
from axd.store.writer import StoreError

Handler = Callable[[Call, Any], Awaitable[object]]

_SUBJECTS = (
    *(sending, reading, waiting, cancel_retry, open_requests, threads, board),
    *(setup, lifecycle, lookup, session_list, hooks, wake),
    *(all_hosts, mail_log, pairing, peer_commands, hub_commands, doctor, keeping, handlers),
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
            answer["attention"] = await call.node.store.run(lambda tx: open_requests.attention(tx, mailbox))
    return answer
