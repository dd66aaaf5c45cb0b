"""Which handler serves which request."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from ax.protocol.requests.conversations import Todo
from axd.api import (
    board,
    health,
    hooks,
    lifecycle,
    looking_back,
    owing,
    pairing,
    reading,
    roster,
    sending,
    sessions,
    setup,
    tenancy,
    tracking,
    waiting,
)
from axd.api.call import Call
from axd.store.writer import StoreError

Handler = Callable[[Call, Any], Awaitable[object]]

_HANDLERS: tuple[Handler, ...] = (
    sending.send,
    sending.check_paths,
    reading.inbox,
    reading.sent,
    reading.fetch,
    reading.shown,
    waiting.wait,
    reading.read_attachment,
    owing.mark,
    owing.resolve,
    owing.pending,
    owing.todo,
    looking_back.thread,
    looking_back.search_mail,
    board.post,
    board.board,
    tracking.status,
    tracking.queue,
    tracking.cancel,
    tracking.retry,
    setup.setup,
    tenancy.whoami,
    tenancy.detach,
    tenancy.move,
    tenancy.remove,
    roster.list_agents,
    roster.show_agent,
    sessions.list_sessions,
    hooks.hook,
    health.check_health,
    health.require_owner,
    health.renotify,
    pairing.invite,
    pairing.await_join,
    pairing.join,
    pairing.own_card,
    pairing.add_peer,
    pairing.list_peers,
    pairing.set_peer,
    pairing.remove_peer,
    lifecycle.daemon_status,
    lifecycle.stop,
)

# A handler's own signature says which request it serves, so the two cannot drift apart.
_BY_TYPE: dict[type[Any], Handler] = {get_type_hints(handler)["request"]: handler for handler in _HANDLERS}
REQUESTS = {kind.__name__: kind for kind in _BY_TYPE}


async def dispatch(call: Call, request: tuple[Any, ...]) -> dict[str, Any]:
    answer = {"data": await _BY_TYPE[type(request)](call, request)}
    if (mailbox := call.acting) and call.caller.wants_attention and not isinstance(request, Todo):
        with contextlib.suppress(StoreError):  # the request itself has succeeded
            answer["attention"] = await call.node.store.run(lambda tx: owing.attention(tx, mailbox))
    return answer
