"""Backups, and what becomes of a host and its peers when one is restored."""

import contextlib
import itertools
import json
import os
import re
import sqlite3
import zipfile
from pathlib import Path

import pytest

from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests import agents, hosts, mail
from ax.protocol.requests.conversations import Mark, ReadAttachment, Resolve
from axd.keeping import swap
from axd.store import peers
from axd.store.opening import revision_of
from axd.store.schema import REVISION
from tests.support.cluster import until
from tests.support.keeping import backed_up, put_back, restored


def parts(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def repacked(path, change):
    """A backup with right checksums, whatever `change` does to the folder of its parts."""
    folder, copy = path.with_name("unpacked"), path.with_name("repacked")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        old.extractall(folder)
        change(folder)
        for name in old.namelist():
            if (folder / name).exists():
                new.write(folder / name, name)
    return copy


def with_sql(script):
    def change(folder):
        with contextlib.closing(sqlite3.connect(folder / "store.db")) as db:
            db.executescript(script)

    return change


async def test_unfetched_mail_comes_again_with_its_files_and_nothing_is_stored_twice(two, autojump_clock):
    a, b, ann, bob = two
    before = (await ann.send("b/bob", files=[("f", b"before")]))["id"]
    await a.reaches(before, "delivered")
    await two.stop_b()
    queued = [(await ann.send("b/bob"))["id"], (await ann.send("b/bob", ttl=1))["id"]]
    await a.reaches(queued[1], "expired")
    path = backed_up(a)
    await b.start()
    await ann.call(mail.Retry(queued[1]))
    since = (await bob.send("a/ann", files=[("f", b"since")]))["id"]
    await b.reaches(since, "delivered")
    await a.reaches(queued[1], "delivered")
    await b.stop()

    assert (await restored(a, path))["uncertain"] == 2
    statuses = [await a.status(one) for one in queued]
    assert [(one["state"], one["uncertain"]) for one in statuses] == [("waiting", True), ("expired", True)]
    assert (await ann.call(mail.Cancel(queued[0])))["state"] == "cancel_pending"
    await b.start()
    await a.reaches(queued[0], "cancelled")
    await a.reaches(queued[1], "delivered")
    await until(lambda: a.sql("SELECT 1 FROM messages WHERE id = ?", since))
    await ann.fetch(since)
    assert await ann.call(ReadAttachment(since, 0)) == b"since"
    assert await bob.unread() == [before, queued[1]]
    assert b"before" in parts(a.home.files).values()


async def test_requests_that_ended_since_the_backup_end_again(two, autojump_clock):
    a, b, ann, bob = two
    asked = (await ann.send("b/bob", request=True))["id"]
    withdrawn, answered, still_open = [(await bob.send("a/ann", request=True))["id"] for _ in range(3)]
    path = backed_up(a)
    await bob.call(Mark(asked, "handled"))
    await bob.call(Resolve(withdrawn))
    await ann.call(Mark(answered, "handled"))
    await a.drained()
    await b.drained()
    await restored(a, path)

    async def only_one_is_open():
        return await a.sql("SELECT id FROM deliveries JOIN messages ON seq = message WHERE open") == [
            (still_open,)
        ]

    await until(only_one_is_open)
    assert (await a.status(asked))["outcome"]["state"] == "handled"


async def test_an_outcome_after_a_restore_is_not_dropped_for_its_counter(two, autojump_clock):
    a, b, ann, bob = two
    asked = (await bob.send("a/ann", request=True))["id"]
    path = backed_up(a)
    for state in ("acknowledged", "deferred"):
        await ann.call(Mark(asked, state))
    await a.drained()
    await restored(a, path)
    await ann.call(Mark(asked, "escalated"))
    await a.drained()
    assert (await b.status(asked))["outcome"]["state"] == "escalated"


async def test_peers_forget_the_mailboxes_that_a_restore_undid(two, autojump_clock):
    a, b, _, _ = two
    path = backed_up(a)
    await a.agent("amy")
    await a.call(agents.RemoveAgent("ann"))
    await a.drained()
    await restored(a, path)
    await a.linked(b)
    await a.drained()
    assert [one.name for one in await b.node.store.run(lambda tx: peers.listing(tx, a.id))] == ["ann"]


async def test_each_epoch_sorts_after_the_backups_and_the_replaced_one_whatever_the_clock(
    two, autojump_clock
):
    a = two.a
    old = backed_up(a, "old")
    await a.sql("UPDATE facts SET value = 'r_9000000000000_zzzz' WHERE name = 'epoch'")
    ahead = backed_up(a, "ahead")
    epochs = ["r_9000000000000_zzzz", (await restored(a, old))["epoch"]]
    assert await a.sql("SELECT value FROM facts WHERE name = 'epoch'") == [(epochs[1],)]
    await a.stop()
    Path(a.home.store).write_bytes(b"damaged" * 1000)
    epochs.append(put_back(a.home, old)["epoch"])
    assert epochs == sorted(set(epochs))
    assert re.fullmatch(r"r_\d{13}_[a-z2-7]+", epochs[1])
    assert put_back(Home(a.folder / "new"), ahead)["epoch"] > epochs[0]


async def test_a_restore_says_which_peers_it_revives_and_which_it_loses(cluster, autojump_clock):
    a, _, _ = await cluster.paired("a", "b", "c")
    path = backed_up(a)
    await a.call(hosts.RemovePeer("b"))
    await a.trust(d := await cluster.host("d"))
    tried = put_back(a.home, path, dry_run=True)
    assert [one["alias"] for one in (await a.call(hosts.ListPeers()))["items"]] == ["c", "d"]
    for result in (tried, await restored(a, path)):
        assert [(one["alias"], one["was"]) for one in result["peers"]] == [("b", "removed"), ("c", "paired")]
        assert (result["lost_peers"], result["replaced_host"]) == (["d"], None)
    await d.stop()
    other = put_back(d.home, path)
    assert ({one["was"] for one in other["peers"]}, other["replaced_host"]) == ({"absent"}, d.id)


async def test_a_damaged_backup_changes_nothing(two, autojump_clock):
    a, b, ann, _ = two
    await ann.send("ann", files=[("f", b"attached")])
    path, new = backed_up(a), Home(a.folder / "new")
    whole = path.read_bytes()
    await a.stop()
    before = parts(a.home.root)

    def refuse(file, code="invalid_backup"):
        for home in (a.home, new):
            with pytest.raises(AxError) as caught:
                put_back(home, file)
            assert caught.value.code == code
        assert (parts(a.home.root), os.path.exists(new.root)) == (before, False)

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    marks = (b"created_at", b"SQLite format", b"PRIVATE KEY", b"attached")
    for content in (b"", b"text\n", whole[:-1], whole[:9000], *(flipped(whole.index(one)) for one in marks)):
        path.with_name("bad").write_bytes(content)
        refuse(path.with_name("bad"))

    def escape(folder):
        manifest = json.loads((folder / "ax-backup.json").read_text())
        (folder / "ax-backup.json").write_text(json.dumps(manifest | {"parts": [*manifest["parts"], "../x"]}))

    for change in (
        escape,
        lambda folder: next(folder.glob("files/*/*")).unlink(),
        lambda folder: (folder / "host.key").write_bytes(Path(b.home.root, "host.key").read_bytes()),
        lambda folder: os.truncate(folder / "store.db", 40960),
        with_sql("UPDATE facts SET value = 'other' WHERE name = 'host'"),
    ):
        refuse(repacked(path, change))
    refuse(repacked(path, with_sql("UPDATE alembic_version SET version_num = '9999'")), "store_too_new")


@pytest.mark.slow
async def test_any_change_to_the_archives_own_fields_is_refused_or_harmless(two, autojump_clock):
    path, home = backed_up(two.a), Home(two.a.folder / "new")
    whole, expected = path.read_bytes(), put_back(home, path, dry_run=True)
    for at in (*range(64), *range(whole.index(b"PK\x01\x02", len(whole) - 1000), len(whole))):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        try:
            assert put_back(home, path, dry_run=True) == expected
        except AxError as error:
            assert error.code == "invalid_backup"


async def test_a_backup_replaces_nothing_but_this_hosts_own_and_a_damaged_store_gives_none(
    two, autojump_clock
):
    a, b, _, _ = two
    (a.folder / "notes").write_text("mine")
    theirs, own = backed_up(b), backed_up(a)
    assert backed_up(a) == own
    await a.sql("UPDATE facts SET value = 'other' WHERE name = 'host'")
    before = own.read_bytes(), theirs.read_bytes(), sorted(a.folder.iterdir())
    for name, code in (
        ("notes", "file_error"),
        ("ann", "file_error"),
        (theirs, "file_error"),
        ("ax/backup", "file_not_allowed"),
        (own, "damaged_store"),
    ):
        with pytest.raises(AxError, match=code):
            backed_up(a, name)
    assert (own.read_bytes(), theirs.read_bytes(), sorted(a.folder.iterdir())) == before
    assert (a.folder / "notes").read_text() == "mine"


class Crash(BaseException):
    pass


async def test_a_crash_at_any_rename_leaves_the_old_host_or_the_new_and_loses_neither(
    two, autojump_clock, monkeypatch
):
    a, b, ann, bob = two
    await ann.send("ann", files=[("f", b"of a")])
    await bob.send("bob", files=[("f", b"of b")])
    backups, rename = (backed_up(a), backed_up(b)), os.rename
    for survives in itertools.count():
        home, left = Home(a.folder / f"home{survives}"), iter(range(survives))
        put_back(home, backups[1])
        Path(home.config).write_text("mdns = false")
        old = parts(home.root)

        def crashing(*paths, left=left):
            if next(left, None) is None:
                raise Crash
            rename(*paths)

        with monkeypatch.context() as patch, contextlib.suppress(Crash):
            patch.setattr(os, "rename", crashing)
            put_back(home, backups[0])
            break
        swap.finish(home)
        if not survives:
            assert parts(home.root).items() >= old.items()
            continue
        [aside] = Path(home.root).glob("replaced-*")
        assert parts(aside).items() >= old.items()
        assert list(parts(home.files).values()) == [b"of a"]
        assert not os.path.exists(home.config)
        assert put_back(home, backups[0], dry_run=True)["replaced_host"] is None
        assert revision_of(home.store) == REVISION
    assert survives > 8
