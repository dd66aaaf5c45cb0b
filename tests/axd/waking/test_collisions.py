"""How long an edit counts, on a clock that jumps."""

from unittest import mock

import trio

from registry.harnesses import Session


async def test_an_edit_counts_for_thirty_minutes_and_a_pair_is_told_again_after_such_a_pause(
    cluster, autojump_clock
):
    host = await cluster.host("a")
    host.parts.tracker.harnesses.follow = mock.AsyncMock(side_effect=lambda session: session)
    (host.folder / ".git").mkdir()
    (host.folder / ".git/HEAD").touch()
    ann, bob = (Session("claude", name, str(host.folder), 1, 0, "/config") for name in ("ann", "bob"))

    async def lines_after(minutes, session):
        await trio.sleep(60 * minutes)
        await host.parts.collisions.note(session, ["a.py"])
        return [len(host.parts.collisions.take_untold(one)) for one in (ann, bob)]

    assert await lines_after(0, ann) == [0, 0]
    assert await lines_after(31, bob) == [0, 0]
    assert await lines_after(29, ann) == [1, 1]
    assert await lines_after(29, bob) == [0, 0]
    assert await lines_after(31, ann) == [0, 0]
    assert await lines_after(1, bob) == [1, 1]
