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
from ax.protocol.requests import Paging, agents, hosts, mail
from ax.protocol.requests.conversations import Mark, ReadAttachment, Resolve
from ax.protocol.requests.owner import Pause
from ax.text import archive as render
from axd.archive.restoring import swap
from axd.store.hosts import hubs, mailboxes, pauses, peers, waking
from axd.store.opening import revision_of
from axd.store.schema import REVISION
from tests.support.archive import backed_up, put_back, restored
from tests.support.cluster import refused, until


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


async def test_peers_learn_of_the_mailboxes_that_a_restore_brings_back(two, autojump_clock):
    a, b, _, _ = two
    path = backed_up(a)
    await a.agent("amy")
    await a.call(agents.RemoveAgent("ann"))
    await a.drained()
    await restored(a, path)
    await a.linked(b)
    await a.drained()
    assert [one.name for one in await b.core.store.run(lambda tx: peers.listing(tx, a.id))] == ["amy", "ann"]


def said(result):
    return "\n".join(render.restored(result, str))


async def paused(host):
    return await host.core.store.run(
        lambda tx: [one.name for one in mailboxes.active(tx) if pauses.is_paused(tx, one.id)]
    )


async def set_route(host, name, *command):
    route = waking.Fallback("command", command, {}) if command else None
    await host.core.store.run(lambda tx: waking.set_fallback(tx, mailboxes.by_name(tx, name).id, route))


async def test_pauses_are_the_present_ones_unless_the_store_is_gone(two, autojump_clock):
    a = two.a
    await a.agent("amy")
    await a.call(Pause(True, "amy"))
    path = backed_up(a)
    await a.call(Pause(True))
    await a.call(Pause(False, "amy"))
    assert "Still paused: this host, with ann." in said(await restored(a, path))
    assert await paused(a) == ["ann"]
    await a.call(Pause(False))
    await restored(a, path)
    assert await paused(a) == []

    await a.stop()
    Path(a.home.store).write_bytes(b"damaged" * 1000)
    text = said(put_back(a.home, path))
    await a.start()
    assert await paused(a) == ["amy"]
    for words in (
        "Paused, as in the backup: amy.",
        "what you paused since",
        "which mailboxes were made since",
    ):
        assert words in text


async def test_a_restore_lists_the_routes_hubs_and_rights_that_it_sets_back(cluster, autojump_clock):
    a, _, _ = await cluster.paired("a", "b", "c")
    hub = hubs.Hub("fleet", "postgresql:///ax", "ax", password_command=("pass", "the hub"))
    for name in ("amy", "ann", "eve"):
        await a.agent(name)
    await set_route(a, "ann", "sh", "-c", "cat >> n")
    await set_route(a, "amy", "same")
    await a.core.store.run(lambda tx: hubs.save(tx, hub))
    await a.call(hosts.SetPeer("b", hosts.Terms(carry=True)))
    path = backed_up(a)
    assert put_back(a.home, path, dry_run=True)["reverted"] == []
    await set_route(a, "ann")
    await set_route(a, "eve", "newer")
    await a.core.store.run(lambda tx: hubs.delete(tx, hub.name))
    await a.call(hosts.SetPeer("b", hosts.Terms(carry=False, allow=["amy"])))

    tried = put_back(a.home, path, dry_run=True)
    await a.stop()
    done = put_back(a.home, path)
    for result in (tried, done):
        assert [line.strip() for line in said(result).splitlines() if "(was: " in line] == [
            "Wake route of ann: runs `sh -c 'cat >> n'` (was: none)",
            "Wake route of eve: none (was: runs `newer`)",
            "Hub fleet: postgresql:///ax, schema ax, runs `pass 'the hub'` for the password (was: none)",
            "Rights of b: full trust, with --carry (was: a guest of amy)",
        ]
    assert said(done).endswith("ax admin wake ann --off\nTo remove it again: ax hub remove fleet")
    elsewhere = put_back(Home(a.folder / "new"), path, dry_run=True)["reverted"]
    assert {one["name"]: one["was"] for one in elsewhere} == dict.fromkeys(
        ("amy", "ann", "fleet", "b"), "unknown"
    )


async def test_a_mailbox_made_since_is_kept_with_its_session_and_gets_its_mail_again(two, autojump_clock):
    a, b, _, bob = two
    a.without_harnesses()
    early = await a.agent("early", session="one")
    path = backed_up(a)
    await early.call(agents.Detach())
    late = await a.agent("late", session="one", tags=["new"], description="since")
    await a.agent("gone")
    await a.call(agents.RemoveAgent("gone"))
    await set_route(a, "late", "true")
    for row in (
        "panes SELECT id, 'tmux', '/none', '%1', 1, 1.5",
        "launches SELECT id, 'ended', 1, 1.5, 0, NULL, '{}', '[]'",
    ):
        await a.sql(f"INSERT INTO {row} FROM mailboxes WHERE name = 'late'")
    queries = [
        f"SELECT * FROM {one}"
        for one in ("mailboxes WHERE NOT removed", "attachments", "wake_routes", "panes", "launches")
    ]
    before = [set(await a.sql(query)) for query in queries]
    sent = (await bob.send("a/late", attention="background"))["id"]
    await b.reaches(sent, "delivered")

    result = await restored(a, path)
    assert (result["newer_mailboxes"], result["renamed"], result["reverted"]) == (["late"], {}, [])
    assert [set(await a.sql(query)) for query in queries] == before
    assert await until(late.unread) == [sent]
    await late.fetch(sent)
    await b.reaches(sent, "fetched")


async def test_a_name_that_was_used_again_stays_with_the_newer_mailbox_and_each_has_its_mail(
    two, autojump_clock
):
    a, b, ann, bob = two
    await a.agent("ann-2")
    old = (await ann.send("ann"))["id"]
    path = backed_up(a)
    await a.call(agents.RemoveAgent("ann"))
    await a.agent("ann")
    new = (await bob.send("a/ann"))["id"]
    await b.reaches(new, "delivered")
    for _ in range(2):
        assert "The backup's ann, with its mail, is called ann-3." in said(await restored(a, path))
        assert await until(ann.unread) == [new]
        assert [
            one["id"] for one in (await ann.call(mail.Inbox(False, Paging()), agent="ann-3"))["items"]
        ] == [old]


async def test_a_guest_does_not_gain_the_newer_mailbox_of_a_name_that_it_was_allowed(two, autojump_clock):
    a, _, _, bob = two
    await a.call(hosts.SetPeer("b", hosts.Terms(allow=["ann"])))
    path = backed_up(a)
    await a.call(agents.RemoveAgent("ann"))
    await a.call(hosts.SetPeer("b", hosts.Terms(allow=[])))
    await a.agent("ann")
    await restored(a, path)
    await a.linked(two.b)
    await refused("unknown_recipient", bob.send("a/ann"))
    assert (await bob.send("a/ann-2"))["state"] == "delivered"


@pytest.mark.parametrize(
    ("damage", "newer"),
    [
        ("DROP TABLE hubs; DROP TABLE wake_routes; ALTER TABLE peers DROP COLUMN carry", ["late"]),
        ("UPDATE mailboxes SET workspace = x'ff'", None),
    ],
    ids=["older", "damaged"],
)
async def test_what_can_be_read_of_an_older_or_damaged_store_is_kept(two, autojump_clock, damage, newer):
    a = two.a
    path = backed_up(a)
    await a.agent("late")
    await a.call(Pause(True))
    await a.stop()
    with_sql(damage)(Path(a.home.root))
    result = put_back(a.home, path)
    assert (result["newer_mailboxes"], result["host_paused"]) == (newer, True)
    assert [one["was"] for one in result["peers"]] == ["paired"]


@pytest.mark.parametrize("use", ["peer", "mailbox", "mail", "none", "no key", "no store"])
async def test_another_host_that_is_whole_and_in_use_is_replaced_only_when_asked(two, autojump_clock, use):
    other, path = await two.a.cluster.host("other"), backed_up(two.a)
    await other.call(Pause(True))
    if use == "peer":
        await other.trust(two.b)
    elif use != "none":
        eve = await other.agent("eve")
    if use == "mail":
        await eve.send("eve")
        await other.call(agents.RemoveAgent("eve"))
    await other.stop()
    if lost := {"no key": "host.key", "no store": "store.db"}.get(use):
        Path(other.home.root, lost).write_text("damaged")

    in_use = use in ("peer", "mailbox", "mail")
    assert ("needs --replace" in said(put_back(other.home, path, dry_run=True))) == in_use
    if in_use:
        before = parts(other.home.root)
        with pytest.raises(AxError) as caught:
            put_back(other.home, path)
        assert "add --replace" in caught.value.hint
        assert parts(other.home.root) == before
    result = put_back(other.home, path, replace=in_use)
    assert (result["replaced_host"], result["newer_mailboxes"], result["paused"]) == (other.id, None, [])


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
    other = put_back(d.home, path, replace=True)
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
            put_back(home, backups[0], replace=True)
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
