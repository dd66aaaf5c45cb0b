"""The loop brake: two agents that answer each other without end are slowed, and lose nothing."""

import trio


class Brake:
    """A burst of wakes, and then one for each interval."""

    def __init__(self, burst: int, interval: float) -> None:
        self._interval = interval
        self._allowance = (burst - 1) * interval
        self._paid_until = trio.current_time()

    @property
    def released_at(self) -> float:
        return self._paid_until - self._allowance

    @property
    def holding(self) -> bool:
        return trio.current_time() < self.released_at

    def count_wake(self) -> None:
        self._paid_until = max(self._paid_until, trio.current_time()) + self._interval
