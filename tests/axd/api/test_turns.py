import random

import pytest
import trio
import trio.testing

from ax.protocol import wire
from axd.api import server, turns
from crypto.codec import unpack


@pytest.mark.parametrize("seed", range(20))
async def test_frames_are_answered_one_at_a_time_and_in_order(autojump_clock, nursery, seed):
    rng, happened = random.Random(seed), []
    client, daemon = trio.testing.memory_stream_pair()

    async def respond(payload):
        happened.append(("begin", payload))
        if pause := rng.choice([0, 0, 1, 5]):
            await trio.sleep(pause)
        happened.append(("end", payload))
        return True

    nursery.start_soon(turns.serve, daemon, respond)
    payloads = [bytes([number]) * rng.randrange(1, 9) for number in range(30)]
    data = b"".join(map(wire.with_length, payloads))
    while data:
        size = rng.randrange(1, 40)
        await client.send_all(data[:size])
        data = data[size:]
        await trio.sleep(rng.choice([0, 0, 3]))
    await trio.sleep(1000)
    assert happened == [(what, payload) for payload in payloads for what in ("begin", "end")]


@pytest.mark.parametrize("answered_before", range(3))
async def test_an_answer_that_is_under_way_ends_with_its_client(autojump_clock, answered_before):
    client, daemon = trio.testing.memory_stream_pair()
    begun = []

    async def respond(payload):
        begun.append(payload)
        if payload == b"wait":
            await client.aclose()
            await trio.sleep_forever()
        return True

    payloads = [b"quick"] * answered_before + [b"wait"]
    await client.send_all(b"".join(map(wire.with_length, payloads)))
    with trio.fail_after(1):
        await turns.serve(daemon, respond)
    assert begun == payloads


class Name(str):
    pass


@pytest.mark.parametrize(("text", "read"), [("é", "é"), (Name("a"), "a"), ("a\udcff", "a\\udcff")])
def test_any_text_can_be_in_an_answer(text, read):
    assert unpack(server._framed({"data": text})[wire.HEADER_BYTES :]) == {"data": read}
