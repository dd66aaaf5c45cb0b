"""Steps, jobs that stand by, reads beside a commit, and commits that need no thread."""

import shutil

import pytest
import trio
import trio.testing

from axd.base.task_signals import Signals
from axd.store import facts
from axd.store.opening import connect
from axd.store.reader import Reader
from axd.store.writer import Store, StoreError
from tests.support.cluster import refused


class Disk:
    """A store whose commits on a thread take `seconds`. It notes what each of them has made durable."""

    def __init__(self, db, read_only, quick=0):
        self.seconds = 1
        self.commits = []
        self.kept = []
        self.db = db
        self.store = Store(db, Signals(), int, self._offload, quick)
        self.reader = Reader(read_only, int)

    def names(self):
        return self.reader.look(lambda tx: {name for (name,) in tx.driver.execute("SELECT name FROM facts")})

    async def run_steps(self, steps, start):
        await self.store.run_steps(steps, start, self.kept.append)
        return self.kept[-1]

    def fill_up(self):
        pages = self.db.exec_driver_sql("PRAGMA page_count").scalar()
        self.db.exec_driver_sql(f"PRAGMA max_page_count = {pages}")

    async def _offload(self, commit):
        await trio.sleep(self.seconds)
        before = self.names()
        commit()
        self.commits.append("".join(sorted(self.names() - before)))


@pytest.fixture
def connections(tmp_path, empty_store):
    path = str(shutil.copy(empty_store, tmp_path / "store.db"))
    with connect(path) as db, connect(path, read_only=True) as read_only:
        yield db, read_only


@pytest.fixture
def disk(connections):
    return Disk(*connections)


def put(name, value=""):
    def job(tx):
        facts.Fact(name, str).put(tx, value)
        tx.announce(("message", name))
        return name

    return job


def step(name, then=lambda: None, value=""):
    def run(so_far, tx):
        put(name, value)(tx)
        then()
        return so_far + name

    return run


async def test_a_read_neither_waits_for_a_commit_nor_sees_it_early(disk, nursery, autojump_clock):
    await disk.store.run(put("a"))
    nursery.start_soon(disk.store.run, put("b"))
    await trio.sleep(0.5)
    assert disk.names() == {"a"}
    await trio.sleep(1)
    assert disk.names() == {"a", "b"}


async def test_a_read_cannot_write(disk, autojump_clock):
    with pytest.raises(StoreError):
        disk.reader.look(put("a"))
    assert disk.names() == set()


async def test_steps_share_a_commit(disk, autojump_clock):
    assert await disk.run_steps([step("a"), step("b"), step("c")], ">") == ">abc"
    assert disk.commits == ["abc"]


async def test_a_caller_does_not_wait_for_the_remaining_steps(disk, nursery, autojump_clock):
    steps = [step("a"), step("b", lambda: nursery.start_soon(disk.store.run, put("x"))), step("c"), step("d")]
    assert await disk.run_steps(steps, "") == "abcd"
    assert disk.commits == ["abx", "cd"]


async def test_steps_commit_early_and_pause_for_a_client_that_has_yet_to_call(disk, autojump_clock):
    disk.seconds, began = 0, trio.current_time()
    assert await disk.run_steps([step("a", disk.store.precedence.claim), step("b"), step("c")], "") == "abc"
    assert (disk.commits, trio.current_time() - began) == (["a", "bc"], pytest.approx(0.01))


async def test_background_work_costs_steps_no_further_commit(disk, nursery, autojump_clock):
    steps = [step("a", lambda: nursery.start_soon(disk.store.insist, put("x"))), step("b"), step("c")]
    assert await disk.run_steps(steps, "") == "abc"
    assert disk.commits == ["abcx"]


async def test_no_step_follows_one_that_fails(disk, autojump_clock):
    with pytest.raises(ZeroDivisionError):
        await disk.run_steps([step("a"), step("b", lambda: 1 / 0), step("c")], "")
    assert (disk.names(), disk.kept) == ({"a"}, ["a"])


async def test_a_job_that_came_between_steps_outlasts_their_full_disk(disk, nursery, autojump_clock):
    disk.fill_up()
    first = step("a", lambda: nursery.start_soon(disk.store.insist, put("x")))
    await refused("disk_full", disk.run_steps([first, step("b", value="b" * 500_000), step("c")], ""))
    assert disk.names() == {"a", "x"}


async def test_a_job_stands_by_for_one_commit_of_its_topic(disk, autojump_clock):
    kept = []
    async with disk.store.standing_by(("message", "b"), put("x"), kept.append):
        for name in "ab":
            await disk.store.run(put(name))
    async with disk.store.standing_by(("message", "c"), put("y"), kept.append):
        pass
    await disk.store.run(put("c"))
    assert (disk.commits, kept) == (["a", "bx", "c"], ["x"])


async def test_a_cancelled_task_learns_what_its_job_has_committed(disk, nursery, autojump_clock):
    kept = []
    with trio.move_on_after(0.5):
        async with disk.store.standing_by(("message", "a"), put("x"), kept.append):
            nursery.start_soon(disk.store.run, put("a"))
            await trio.sleep_forever()
    assert (disk.commits, kept) == (["ax"], ["x"])


async def test_nothing_is_kept_of_a_job_whose_commit_failed(disk, autojump_clock):
    kept = []
    disk.fill_up()
    async with disk.store.standing_by(("message", "a"), put("x", "x" * 500_000), kept.append):
        assert await disk.store.run(put("a")) == "a"
    assert (disk.names(), kept) == ({"a"}, [])


async def test_only_a_small_commit_on_a_quick_disk_goes_without_a_thread(connections, autojump_clock):
    disk = Disk(*connections, quick=0.5)
    await disk.store.run(put("a"))
    await disk.store.run(lambda tx: [put("b", str(number))(tx) for number in range(100)])
    disk.seconds = 0.1
    for name in "cd":
        await disk.store.run(put(name))
    assert (disk.commits, disk.names()) == (["b", "c"], set("abcd"))
