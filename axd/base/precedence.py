"""Lets this host's clients go ahead of a peer's bulk mail.

A command takes a few dozen turns of the event loop, and each of them would wait for a slice of that mail.
"""

import math

import trio

_CLAIM_SECONDS = 0.01  # A request that takes longer is waiting for something other than its turn.
_CREDIT_SECONDS = 0.1  # Each pause is repaid by as much work, but this much may be owed.


class Precedence:
    def __init__(self) -> None:
        self._claimed_until = -math.inf
        self._repaid_at = -math.inf
        self._waiting = trio.lowlevel.ParkingLot()

    def claim(self) -> None:
        """Say that a client has connected, or has made a request."""
        self._claimed_until = trio.current_time() + _CLAIM_SECONDS

    def release(self) -> None:
        """Say that a client has its answer. This ends every claim, which at worst slows another client."""
        self._claimed_until = -math.inf
        self._waiting.unpark_all()

    @property
    def is_claimed(self) -> bool:
        """Say whether bulk work should pause. Busy clients get no more than about half of the time."""
        return self._repaid_at - _CREDIT_SECONDS < trio.current_time() < self._claimed_until

    async def give_way(self) -> None:
        while self.is_claimed:
            began = trio.current_time()
            with trio.move_on_at(self._claimed_until):
                await self._waiting.park()
            self._repaid_at = max(self._repaid_at, began) + 2 * (trio.current_time() - began)
