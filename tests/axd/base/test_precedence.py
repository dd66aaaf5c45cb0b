import pytest
import trio

from axd.base.precedence import Precedence


async def pause_of(precedence):
    began = trio.current_time()
    await precedence.give_way()
    return trio.current_time() - began


async def test_bulk_work_pauses_until_the_client_has_its_answer(autojump_clock, nursery):
    precedence = Precedence()
    assert await pause_of(precedence) == 0

    async def answer():
        await trio.sleep(0.003)
        precedence.release()

    precedence.claim()
    nursery.start_soon(answer)
    assert await pause_of(precedence) == pytest.approx(0.003)
    assert await pause_of(precedence) == 0


async def test_a_request_that_waits_for_long_pauses_it_only_briefly(autojump_clock):
    precedence = Precedence()
    precedence.claim()
    assert await pause_of(precedence) == pytest.approx(0.01)
    assert await pause_of(precedence) == 0


async def test_clients_that_never_rest_leave_it_half_of_the_time(autojump_clock):
    precedence, paused = Precedence(), 0
    for _ in range(2000):
        precedence.claim()
        paused += await pause_of(precedence)
        await trio.sleep(0.001)
    assert paused == pytest.approx(2, rel=0.1)
