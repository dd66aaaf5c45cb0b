"""Holds what `take` returns in each client, which gives the task back if a `with` block raises."""

import threading
from collections.abc import Coroutine, Generator
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from ax.calls.connection import HANG_UP_SECONDS
from ax.client.pool import Pool, in_thread
from ax.protocol import results
from ax.protocol.errors import AxError
from ax.protocol.requests.conversations import Mark
from ax.protocol.requests.mail import Status
from ax.protocol.results import Message

_Text = Literal["id", "thread", "from", "to", "sent_at", "label", "body", "next", "saved_to"]
_Flag = Literal["revoked", "owner", "request", "open", "repeat", "can_reply", "guest"]


class Taken(dict[str, Any]):
    """This has the fields of a `Message`. In `with`, it gives the task back if the block raises."""

    def __init__(self, task: Message, pool: Pool) -> None:
        super().__init__(task)
        self._pool = pool

    def __enter__(self) -> Message:
        return cast("Message", self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            _give_back(self._pool, self["id"], error)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as one for another process, is the message alone."""
        return dict, (dict(self.items()),)

    # A typed dict can have no methods, so its fields are restated here. A test keeps the two alike.
    @overload  # type: ignore[override]
    def __getitem__(self, key: _Text) -> str: ...
    @overload
    def __getitem__(self, key: Literal["subject", "parent", "fetched_at", "kind"]) -> str | None: ...
    @overload
    def __getitem__(self, key: _Flag) -> bool: ...
    @overload
    def __getitem__(self, key: Literal["refs", "recipients", "replies"]) -> list[str]: ...
    @overload
    def __getitem__(self, key: Literal["size"]) -> int: ...
    @overload
    def __getitem__(self, key: Literal["data"]) -> Any: ...
    @overload
    def __getitem__(self, key: Literal["attachments"]) -> list[results.Attachment]: ...
    @overload
    def __getitem__(self, key: Literal["task"]) -> results.Task: ...
    @overload
    def __getitem__(self, key: Literal["state"]) -> results.State: ...
    @overload
    def __getitem__(self, key: Literal["role"]) -> results.Role: ...
    @overload
    def __getitem__(self, key: Literal["attention"]) -> results.Attention: ...
    @overload
    def __getitem__(self, key: Literal["outcome"]) -> results.Outcome | None: ...
    @overload
    def __getitem__(self, key: Literal["part"]) -> results.Part: ...
    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(key)


class Taking(Coroutine[Any, Any, Message]):
    """This is a take, which can be awaited, run as a task of its own, or entered with `async with`."""

    def __init__(self, take: Coroutine[Any, Any, Message], pool: Pool) -> None:
        self._take = take
        self._pool = pool

    async def __aenter__(self) -> Message:
        task = await self._take
        self._id = task["id"]
        return task

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        import anyio  # A program that never awaits starts faster without this.

        # The thread starts before the first await, so that no further cancellation can keep the task.
        giving = threading.Thread(target=_give_back, args=(self._pool, self._id, error), daemon=False)
        giving.start()
        with anyio.CancelScope(shield=True):
            await in_thread(lambda: giving.join(None if isinstance(error, Exception) else HANG_UP_SECONDS))

    def __await__(self) -> Generator[Any, None, Message]:
        return self._take.__await__()

    def send(self, value: Any, /) -> Any:
        return self._take.send(value)

    def throw(self, *error: Any) -> Any:
        return self._take.throw(*error)

    def close(self) -> None:
        self._take.close()

    if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

        def __getattr__(self, name: str) -> object:
            """anyio reads a coroutine's `cr_` attributes before it cancels that."""
            return getattr(self._take, name)


def _give_back(pool: Pool, task_id: str, cause: BaseException) -> None:
    """Give a task back unless it has a result. A failure is only noted on `cause`, which it must not hide."""
    try:
        with pool.lent() as connection:
            status: results.Status = connection.call(Status(task_id))
            has_pending_result = status["reason"] is not None
            if status["task"]["state"] == "taken" and not has_pending_result:
                connection.call(Mark(task_id, "deferred", None))
    except AxError as error:
        if error.code != "lease_lost":
            cause.add_note(f"The task {task_id} may not have been given back: {error.message}")
