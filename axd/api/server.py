"""Serves the Unix socket: it answers each request of this user's clients."""

import contextlib
import functools
import logging
import os
from typing import Any, NamedTuple

import trio

from ax.protocol import VERSION, wire
from ax.protocol.errors import AxError, too_large
from ax.protocol.requests import Caller
from ax.protocol.requests.hosts import DaemonStatus, Stop
from ax_platform import processes, system
from axd.access import checking
from axd.api import request_table, turns
from axd.api.call import Call, Client, Parts
from axd.api.listening import Listener, Room
from crypto.codec import ProtocolError, encode, shape, unpack
from crypto.records import Line

log = logging.getLogger(__name__)

_STOPPING = AxError("daemon_stopping", "The daemon is stopping.", stored=None)


class _Envelope(NamedTuple):
    version: Line
    name: str
    caller: Any
    fields: Any


def listener(parts: Parts, lock: os.stat_result) -> Listener:
    room = Room(system.raise_descriptor_limit())
    return Listener(parts.core.local.home, lock, room, functools.partial(_converse, parts, room))


async def _converse(parts: Parts, room: Room, stream: trio.SocketStream) -> None:
    """Answer one client's requests in turn. When it goes, take back what it did not confirm."""
    try:
        pid, uid = processes.peer_credentials(stream.socket)
    except OSError:
        return
    if uid != system.user_id():
        return
    client, precedence = Client(pid), parts.core.store.precedence
    precedence.claim()

    async def respond(payload: bytes | None) -> bool:
        if refusal := _refusal(room, payload):
            await stream.send_all(wire.frame({"error": refusal.as_dict()}))
            return False
        assert payload is not None
        precedence.claim()
        await stream.send_all(_framed(await answer(parts, client, payload)))
        if not client.unconfirmed.fetched:  # Otherwise its confirmation is about to come.
            precedence.release()
        return True

    try:
        await turns.serve(stream, respond)
    finally:
        client.until_next_request.close()
        client.hook.close()
        await client.unconfirmed.take_back(parts.core)
        if parts.stopping.is_set():  # A waiter that is not told would start the daemon again.
            with trio.move_on_after(1, shield=True), contextlib.suppress(*turns.GONE):
                await stream.send_all(wire.frame({"error": _STOPPING.as_dict()}))


def _refusal(room: Room, payload: bytes | None) -> AxError | None:
    """Return the error that ends the connection instead of an answer, if there is one."""
    if payload is None:
        return too_large("The request", "20 MiB")
    if room.is_crowded:
        with contextlib.suppress(ProtocolError):  # `answer` reports this.
            return room.refusal(_envelope(payload).name)
    return None


def _framed(answered: dict[str, Any]) -> bytes:
    try:
        return wire.with_length(encode(answered))  # This is quicker than the encoder that clients use.
    except (UnicodeEncodeError, TypeError):
        # It takes neither a subclass of `str` nor a path that is not UTF-8. Such a path can be in any answer,
        # and is better shown escaped than not at all.
        return wire.frame(answered, unicode_errors="backslashreplace")


async def answer(parts: Parts, client: Client, payload: bytes) -> dict[str, Any]:
    """Return the answer to one request. Any failure becomes an error in it, so that the daemon goes on."""
    try:
        with client.until_next_request.pop_all():
            caller, request = _parse(payload)
            if caller.secret is None:
                return await request_table.dispatch(Call(parts, client, caller), request)
            credential = await checking.authenticate(parts.core, caller.secret)
            # Nothing else that the caller says of itself counts, such as a mailbox or a folder.
            caller = Caller(None, {}, wants_attention=caller.wants_attention and credential.kind == "mailbox")
            call = Call(parts, client, caller, credential)
            return await checking.while_valid(
                parts.core, credential, lambda: request_table.dispatch(call, request)
            )
    except AxError as error:
        return {"error": error.as_dict()}
    except OverflowError:  # A request's numbers go up to 2**64, and SQLite's end at half of that.
        return {"error": AxError("usage", "A number in the request is too large.", stored=None).as_dict()}
    except Exception as error:
        log.exception("a request failed")
        message = f"A fault in ax: {type(error).__name__}."
        return {"error": AxError("internal_error", message, next="ax daemon logs", stored=None).as_dict()}


def _envelope(payload: bytes) -> _Envelope:
    return shape(unpack(payload), _Envelope)


def _parse(payload: bytes) -> tuple[Caller, tuple[Any, ...]]:
    """Decode a request. A client of any version may stop the daemon or ask for its status."""
    try:
        version, name, caller, fields = _envelope(payload)
        if name == Stop.__name__:
            return _caller_of_stop(caller), Stop()
        entry = request_table.TABLE.get(name)
        is_newer = version != VERSION and wire.release(version) > wire.release(VERSION)
        if entry is None or (is_newer and name != DaemonStatus.__name__):
            message = f"The daemon runs ax {VERSION}, and this client is ax {version}."
            hint = "Install one version of ax, and restart."
            raise AxError("version_mismatch", message, hint, next="ax daemon restart", daemon=VERSION)
        return shape(caller, Caller), shape(fields, entry.request)
    except ProtocolError as error:
        message = f"The request is malformed: {error}."
        raise AxError("protocol_error", message, "Check the arguments' types and sizes.") from error


def _caller_of_stop(fields: object) -> Caller:
    """Keep only the secret. `ax daemon stop` names no caller, and a later version may have added fields."""
    known = shape(fields or [], list[Any])[: len(Caller._fields)]
    return Caller(None, {}, secret=shape(known, Caller).secret if len(known) == len(Caller._fields) else None)
