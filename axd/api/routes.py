"""Which handler serves which request."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from axd.api import lifecycle, pairing, reading, roster, sending, setup, tenancy, tracking, waiting
from axd.api.call import Call

Handler = Callable[[Call, Any], Awaitable[object]]

_HANDLERS: tuple[Handler, ...] = (
    sending.send,
    sending.check_paths,
    reading.inbox,
    reading.sent,
    reading.fetch,
    reading.shown,
    waiting.wait,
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
    return {"data": await _BY_TYPE[type(request)](call, request)}
