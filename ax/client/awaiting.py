"""Holds `AsyncClient`, which runs each method of `Client` on a thread, so that each is written only once."""

import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ax.calls import queues
from ax.calls.connection import Connection, this_caller
from ax.client import Client, StrPath
from ax.client.pool import Pool, in_thread
from ax.client.taken import Taking
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from ax.protocol.results import Message

P = ParamSpec("P")
T = TypeVar("T")


class _OneCall(Client):
    """Makes one call on a connection that is lent already. Only the task acts on the result."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.new_caller: Caller | None = None

    def _lent(self, *, fetches: bool = False) -> contextlib.nullcontext[Connection]:
        return contextlib.nullcontext(self._connection)

    def _act_as(self, caller: Caller) -> None:
        self.new_caller = caller


def _awaitable(
    method: Callable[Concatenate[Client, P], T], *, fetches: bool = False
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Turn a method of `Client` into one of `AsyncClient`, with the same signature and documentation."""

    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        def work(connection: Connection) -> tuple[T, Caller | None]:
            client = _OneCall(connection)
            return method(client, *arguments, **keywords), client.new_caller

        # With `wait`, a method that sends also fetches the reply.
        result, new_caller = await self._pool.run(work, fetches=fetches or bool(keywords.get("wait")))
        if new_caller is not None:
            self._pool.caller = new_caller
        return result

    call.__module__, call.__qualname__ = __name__, f"AsyncClient.{method.__name__}"
    return call


class AsyncClient:
    """This has the methods of `Client`, to be awaited under asyncio or trio. Calls may overlap.

    A cancelled `wait` or `fetch` leaves its message unread, and a cancelled `take` leaves its task open.
    A cancelled send may have stored its message, so give it a `key` if you will repeat it.
    """

    def __init__(
        self, workspace: StrPath | None = None, agent: str | None = None, home: StrPath | None = None
    ) -> None:
        self._pool = Pool(Home(home), this_caller(workspace, agent))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Let go of the daemon. Calls under way in other tasks raise `interrupted`, and fetch nothing."""
        # The thread starts before the first await, so that a task which is cancelled closes its client too.
        closing = threading.Thread(target=self._pool.close, daemon=False)
        closing.start()
        await in_thread(closing.join)

    def take(self, queue: str, timeout: float | None = None, *, save_to: StrPath | None = None) -> Taking:
        """Await this for a task. With `async with`, an exception or a cancellation gives the task back."""

        async def taking() -> Message:
            name = self._pool.name_taker()
            return await self._pool.run(
                lambda connection: queues.take(connection, queue, timeout, save_to=save_to, client=name),
                fetches=True,
            )

        return Taking(taking(), self._pool)

    setup = _awaitable(Client.setup)
    whoami = _awaitable(Client.whoami)
    agents = _awaitable(Client.agents)
    sessions = _awaitable(Client.sessions)
    show = _awaitable(Client.show)
    detach = _awaitable(Client.detach)
    send = _awaitable(Client.send)
    reply = _awaitable(Client.reply)
    ask = _awaitable(Client.ask)
    send_many = _awaitable(Client.send_many)
    inbox = _awaitable(Client.inbox)
    sent = _awaitable(Client.sent)
    fetch = _awaitable(Client.fetch, fetches=True)
    wait = _awaitable(Client.wait, fetches=True)
    peek = _awaitable(Client.peek)
    status = _awaitable(Client.status)
    cancel = _awaitable(Client.cancel)
    retry = _awaitable(Client.retry)
    handoff = _awaitable(Client.handoff)
    mark = _awaitable(Client.mark)
    resolve = _awaitable(Client.resolve)
    pending = _awaitable(Client.pending)
    todo = _awaitable(Client.todo)
    thread = _awaitable(Client.thread)
    search = _awaitable(Client.search)
    post = _awaitable(Client.post)
    board = _awaitable(Client.board)
    create_queue = _awaitable(Client.create_queue)
    remove_queue = _awaitable(Client.remove_queue)
    queues = _awaitable(Client.queues)
    tasks = _awaitable(Client.tasks)
    join = _awaitable(Client.join)
    leave = _awaitable(Client.leave)
