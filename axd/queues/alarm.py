"""Lets a task sleep until the earliest of the times that others have asked for."""

import trio


class Alarm:
    def __init__(self) -> None:
        self._scope = trio.CancelScope()

    def ring_within(self, seconds: float) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + seconds)

    async def wait(self) -> None:
        """Return when it rings. It is then unset."""
        with self._scope:
            await trio.sleep_forever()
        self._scope = trio.CancelScope()
