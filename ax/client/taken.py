"""Holds `Taken`, the task that `Client.take` returns."""

import contextlib
from collections.abc import Callable
from types import TracebackType
from typing import Any, cast

from ax.protocol.errors import AxError
from ax.protocol.results import Message


class Taken(dict[str, Any]):
    """This is a `Message`. As a context manager, it gives the task back if the block raises."""

    def __init__(self, task: Message, give_back: Callable[[], object]) -> None:
        super().__init__(task)
        self._give_back = give_back

    def __enter__(self) -> Message:
        return cast("Message", self)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            with contextlib.suppress(AxError):
                self._give_back()
