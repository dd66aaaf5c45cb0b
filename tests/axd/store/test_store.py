import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
import trio
import trio.testing
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ax.protocol.errors import AxError
from ax.protocol.requests import Paging, agents, mail
from axd.base.task_signals import Signals
from axd.store import facts, fleet_schema, schema
from axd.store.opening import connect, open_store
from axd.store.writer import Store
from tests.support.cluster import inline, refused


@pytest.fixture
def path(tmp_path, empty_store):
    return str(shutil.copy(empty_store, tmp_path / "store.db"))


@pytest.fixture
def db(path):
    with connect(path) as connection:
        yield connection


def query(path, statement):
    """On a connection of its own, which sees only what is committed."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        return other.execute(statement).fetchall()


def committed(path):
    return {name for (name,) in query(path, "SELECT name FROM facts")}


def put(name, value="", then=None):
    def job(tx):
        facts.Fact(name, str).put(tx, value)
        tx.announce(("message", name))
        return then(tx) if then else name

    return job


async def together(store, *jobs):
    """Queue the jobs behind another's commit, so that they share the next. Gives results or errors."""
    results = [None] * len(jobs)

    async def run(index):
        try:
            results[index] = await store.run(jobs[index])
        except Exception as error:
            results[index] = error

    async with trio.open_nursery() as nursery:
        nursery.start_soon(store.run, lambda tx: None)
        await trio.testing.wait_all_tasks_blocked()
        for index in range(len(jobs)):
            nursery.start_soon(run, index)
    return results


async def slow(work):
    await trio.sleep(1)
    return work()


async def test_jobs_share_a_commit_and_ones_failure_spares_the_others(db, path, autojump_clock):
    signals, statements = Signals(), []
    db.connection.driver_connection.set_trace_callback(statements.append)
    with signals.watch(("message", "")) as watch:
        one, failed, two = await together(
            Store(db, signals, int, slow), put("one"), put("bad", then=lambda tx: 1 / 0), put("two")
        )
        assert watch.take() == {("message", "one"), ("message", "two")}
    assert (one, type(failed), two) == ("one", ZeroDivisionError, "two")
    assert committed(path) == {"one", "two"}
    assert statements.count("COMMIT") == 2


async def test_a_job_that_fills_the_disk_spares_those_that_fit(db, path, autojump_clock):
    db.exec_driver_sql(f"PRAGMA max_page_count = {db.exec_driver_sql('PRAGMA page_count').scalar()}")
    store = Store(db, Signals(), int, slow)
    one, failed, two = await together(store, put("one"), put("large", "x" * 500_000), put("two"))
    assert (one, failed.code, two) == ("one", "disk_full", "two")
    assert committed(path) == {"one", "two"}


async def test_nothing_is_announced_or_returned_unless_it_was_committed(db, path):
    signals, driver = Signals(), db.connection.driver_connection
    store = Store(db, signals, int, inline)
    driver.set_authorizer(
        lambda action, word, *_: (
            sqlite3.SQLITE_DENY
            if (action, word) == (sqlite3.SQLITE_TRANSACTION, "COMMIT")
            else sqlite3.SQLITE_OK
        )
    )
    with signals.watch(("message", "")) as watch:
        assert (await refused("store_failed", store.run(put("one")))).stored is None
        assert (watch.take(), committed(path)) == (set(), set())
        driver.set_authorizer(None)
        await store.run(put("two"))
        assert (watch.take(), committed(path)) == ({("message", "two")}, {"two"})


async def test_no_job_succeeds_when_its_commit_could_not_run(db, path, autojump_clock):
    turns = iter(range(100))

    async def offload(work):
        if next(turns) == 1:
            raise RuntimeError("can't start new thread")
        return await slow(work)

    results = await together(Store(db, Signals(), int, offload), put("one"), put("two"))
    assert {result for result in results if not isinstance(result, Exception)} == committed(path)


async def test_a_cancelled_caller_still_learns_what_it_committed(db, autojump_clock):
    result = None
    with trio.move_on_after(0.5):
        result = await Store(db, Signals(), int, slow).run(put("one"))
    assert result == "one"


def test_commits_are_durable(db):
    settings = [db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]


def test_the_migrations_do_not_drift_from_the_schema(db, path, tmp_path):
    assert query(path, "SELECT version_num FROM alembic_version") == [(schema.REVISION,)]
    differences = compare_metadata(MigrationContext.configure(db), fleet_schema.metadata)
    assert [one for one in differences if one[0] != "remove_table"] == []

    # Alembic compares neither an index's condition nor a table's options.
    def described(store):
        rows = query(store, "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        indexes = {name: sql.replace('"', "").split() for kind, name, sql in rows if kind == "index"}
        options = {
            name: (re.findall("WITHOUT ROWID|AUTOINCREMENT", sql), query(store, f"PRAGMA table_info({name})"))
            for _, name, sql in rows
            if name in schema.metadata.tables
        }
        return indexes, options

    declared = str(tmp_path / "declared.db")
    with connect(declared) as other:
        schema.metadata.create_all(other)
    assert described(path) == described(declared)


def test_a_newer_store_is_refused_and_untouched(path):
    query(path, "UPDATE alembic_version SET version_num = '9999'")
    before = Path(path).read_bytes()
    with pytest.raises(AxError, match="store_too_new"), open_store(path, must_exist=True):
        pass
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "garbage"])
def test_a_lost_store_is_not_replaced(path, content):
    Path(path).write_bytes(content)
    with pytest.raises(AxError, match="damaged_store"), open_store(path, must_exist=True):
        pass
    assert Path(path).read_bytes() == content


async def test_tallies_do_not_drift_from_a_recount(two, autojump_clock):
    _, b, ann, bob = two
    await b.agent("bea")
    (b.folder / "later").mkdir()

    async def check():
        queries = (
            "SELECT * FROM tallies WHERE unread OR bytes OR counted OR open ORDER BY 1, 2",
            "SELECT coalesce(mailbox, ''), origin, sum(unread), sum(unread * size), "
            "sum(unread AND attention != 'fyi'), sum(open) "
            "FROM deliveries JOIN messages ON seq = message "
            f"WHERE host = '{b.id}' AND (unread OR open) GROUP BY 1, 2 ORDER BY 1, 2",
        )
        kept, counted = await b.core.store.run(
            lambda tx: [tx.db.exec_driver_sql(one).all() for one in queries]
        )
        assert kept == counted != []

    ids = [(await ann.send("b/bob", "x" * size, request=size > 1))["id"] for size in range(1, 5)]
    steps = [
        lambda: ann.send("b/bob", attention="fyi"),
        lambda: ann.send("b/bea", request=True),
        lambda: bob.send("bea"),
        lambda: bob.send("a/ann", request=True),
        lambda: ann.send(f"b/shell{b.folder}/later"),
        lambda: bob.fetch(ids[0]),
        lambda: bob.fetch(ids[1], confirm=False),
        lambda: ann.call(mail.Cancel(ids[2])),
        lambda: bob.reply(ids[3]),
        lambda: b.agent("later"),
        lambda: b.call(agents.RemoveAgent("bea")),
    ]
    for step in steps:
        await step()
        await check()


async def test_no_query_on_a_messages_way_reads_a_whole_table(two, autojump_clock):
    a, b, ann, bob = two
    seen = set()
    for host in (a, b):
        await host.core.store.run(lambda tx: tx.driver.set_trace_callback(seen.add))
        host.core.reader.look(lambda tx: tx.driver.set_trace_callback(seen.add))
    sent = await ann.send("b/bob", key="key", request=True)
    await bob.inbox()
    await bob.wait()
    await bob.fetch(sent["id"][:10])
    await bob.inbox(everything=True)
    await bob.reply(sent["id"], repeats="guard")
    await ann.wait(reply_to=sent["id"])
    await ann.call(mail.Cancel((await ann.send("b/bob"))["id"]))
    await ann.call(mail.Sent(Paging()))
    await a.call(mail.Queue(False, Paging()))
    await two.stop_b()
    await a.reaches((await ann.send("b/bob", ttl=1))["id"], "expired")

    growing = "messages|deliveries|events|outbox|outcomes|tombstones"
    # A range of rowids is a scan too, when nothing else narrows it.
    scan = re.compile(rf"SCAN ({growing})$|SEARCH ({growing}) USING (INTEGER )?PRIMARY KEY \(\w+[<>]")
    assert len(seen) > 30
    for statement in [one for one in seen if one.startswith(("SELECT", "UPDATE", "DELETE"))]:
        plan = await a.sql(f"EXPLAIN QUERY PLAN {statement}")
        assert not [step for *_, step in plan if scan.match(step)], statement
