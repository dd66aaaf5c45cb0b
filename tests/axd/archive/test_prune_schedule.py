"""`prune_after`: when the daemon prunes by itself, and what it waits for."""

from pathlib import Path

import pytest
import trio

from ax.daemon import launch
from ax.protocol.requests import Paging
from ax.protocol.requests.remote import Audit
from axd.archive import prune, prune_schedule
from axd.store import facts
from axd.store.mail import pruning
from axd.store.opening import snapshot
from axd.store.writer import StoreError
from tests.axd.archive.test_prune import SECRET, found, on_disk, read
from tests.support.cluster import until
from tests.support.costs import multiply

MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture
async def ann(cluster):
    """An agent whose host does not prune yet."""
    host = await cluster.host("a")
    host.without_harnesses()
    return await host.agent("ann")


async def restart(host, after=0, **config):
    """Start again after being off for so many seconds, and allow time for a prune."""
    await host.stop()
    host.skew += after
    host.config |= config
    await host.start()
    host.without_harnesses()
    await trio.sleep(MINUTE)


async def gone(host):
    return [one for (one,) in await host.sql("SELECT id FROM messages WHERE length(record) = 0")]


async def audited(host):
    items = (await host.call(Audit(paging=Paging())))["items"]
    return [(one["caller"], one["action"], one["target"], one["result"]) for one in items]


async def test_only_old_finished_mail_goes_and_only_once_it_is_asked_for(ann, autojump_clock, caplog):
    caplog.set_level("INFO")
    host, amy = ann.host, await ann.host.agent("amy")
    old = await read(ann, amy, SECRET, files=[("f", SECRET.encode())], key="once")
    await read(ann, amy, request=True)
    unread = (await ann.send("amy", "pterosaur"))["id"]
    assert await found(ann, SECRET) == [old]
    await restart(host, after=31 * DAY)
    await read(ann, amy)
    assert await gone(host) == []

    await restart(host, prune_after="30d")
    assert await gone(host) == [old]
    assert SECRET[3:].encode() not in on_disk(host)
    assert await found(ann, "pterosaur") == [unread]
    assert (await ann.send("amy", SECRET, files=[("f", SECRET.encode())], key="once"))["duplicate"]
    assert "pruned 1 messages" in caplog.text
    await restart(host, after=DAY)  # A prune that finds nothing leaves no record.
    assert await audited(host) == [("prune_after", "prune", "older than 30d", "done")]


async def test_a_daemon_that_runs_on_looks_once_a_day_and_not_in_between(ann, autojump_clock, monkeypatch):
    await restart(ann.host, prune_after="7d")
    sent = await read(ann, ann)
    looks, now = [], ann.host.core.local.now
    monkeypatch.setattr(
        ann.host.core.local, "now", lambda: looks.append(trio.lowlevel.current_task().name) or now()
    )
    await trio.sleep(7 * DAY - HOUR)
    assert await gone(ann.host) == []
    assert 7 <= looks.count("axd.base.background.forever") < 7 * 10
    await trio.sleep(DAY + 2 * HOUR)
    assert await gone(ann.host) == [sent]


async def test_a_laptop_that_is_on_for_a_minute_a_day_prunes(ann, autojump_clock):
    await restart(ann.host, prune_after="7d")
    sent = await read(ann, ann)
    for day in range(1, 11):
        await restart(ann.host, after=23 * HOUR)
        assert day > 7 or await gone(ann.host) == []
    for _ in range(2):
        await restart(ann.host, after=23 * HOUR)
    assert await gone(ann.host) == [sent]


async def test_a_laptop_that_sleeps_prunes_when_mail_comes(ann, autojump_clock):
    await restart(ann.host, prune_after="7d")
    sent = await read(ann, ann)
    for _ in range(7):
        assert await gone(ann.host) == []
        ann.host.skew += DAY
        await ann.send("ann")
        await trio.sleep(MINUTE)
    assert await gone(ann.host) == [sent]


@pytest.mark.parametrize("corrected", [True, False])
async def test_a_clock_that_jumps_ahead_is_believed_only_after_a_day(ann, autojump_clock, corrected):
    host = ann.host
    await restart(host, prune_after="7d")
    sent = await read(ann, ann)
    for after in (3650 * DAY, 0, 22 * HOUR):
        await restart(host, after=after)
        assert await gone(host) == []
    if corrected:
        for after in (-3650 * DAY, DAY, 4 * DAY):
            await restart(host, after=after)
            assert await gone(host) == []
    for _ in range(1 + corrected):
        await restart(host, after=2 * DAY)
    assert await gone(host) == [sent]


async def test_a_shorter_time_takes_effect_at_the_restart_and_an_endless_one_does_no_harm(
    ann, autojump_clock, caplog
):
    sent = await read(ann, ann)
    await restart(ann.host, after=10 * DAY, prune_after="999999999999d")
    assert (await gone(ann.host), "failed" in caplog.text) == ([], False)
    await restart(ann.host, prune_after="7d")
    assert await gone(ann.host) == [sent]


async def test_it_waits_for_a_backup_and_lets_one_in_between_its_batches(ann, autojump_clock, monkeypatch):
    host = ann.host
    await multiply(host, await read(ann, ann, files=[("f", b"x")]), 30)
    monkeypatch.setattr(prune, "_BATCH", 4)
    monkeypatch.setattr(prune_schedule, "_WINDOW", 7)
    monkeypatch.setattr(prune_schedule, "_REST_SECONDS", 1)
    with launch.archive_turn(host.home, pytest.fail):
        await restart(host, after=2 * DAY, prune_after="1d")
        assert await gone(host) == []
    await until(lambda: gone(host), 20)
    await trio.sleep(0.01)
    with launch.archive_turn(host.home, pytest.fail):
        await trio.sleep(HOUR)
        assert len(await gone(host)) == 4
    await trio.sleep(MINUTE)
    assert (len(await gone(host)), list(Path(host.home.files).glob("*/*"))) == (30, [])


async def test_it_waits_for_an_export_rather_than_let_the_log_grow(ann, autojump_clock, monkeypatch):
    host = ann.host
    await multiply(host, await read(ann, ann), 300)
    monkeypatch.setattr(prune_schedule, "_LONGEST_LOG", 0)
    with snapshot(host.home.store) as export:
        facts.HOST.get(export)
        await restart(host, after=2 * DAY, prune_after="1d")
        assert await gone(host) == []
    await trio.sleep(MINUTE)
    assert len(await gone(host)) == 300


async def test_a_failure_is_logged_and_recorded_and_the_prune_is_tried_again(
    ann, autojump_clock, monkeypatch, caplog
):
    def full(*_):
        raise StoreError("disk_full", "The disk is full.")

    sent = await read(ann, ann)
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "empty", full)
        await restart(ann.host, after=2 * DAY, prune_after="1d")
    assert ("The disk is full" in caplog.text, "Traceback" in caplog.text) == (True, False)
    await trio.sleep(11 * MINUTE)
    assert await gone(ann.host) == [sent]
    assert [result for *_, result in await audited(ann.host)] == ["done", "disk_full"]


async def test_the_search_index_is_not_built_again_at_every_prune(ann, autojump_clock):
    host = ann.host
    first = await read(ann, ann)
    host.skew += DAY
    second = await read(ann, ann, SECRET)
    await restart(host, after=39 * DAY + HOUR, prune_after="40d")
    assert await found(ann, SECRET) == [second]
    for day in range(1, 11):
        await restart(host, after=DAY)
        assert (await gone(host), await found(ann, SECRET)) == ([first, second], [])
        assert bool(await host.sql("SELECT 1 FROM search(?)", SECRET)) == (day < 10)
