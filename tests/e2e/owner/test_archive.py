"""Export, verify, backup, restore and prune, as commands with real daemons."""

import contextlib
import gzip
import itertools
import json
import os
import pty
import shutil
import signal
import sqlite3
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from ax.daemon import launch
from ax.protocol.paths import Home
from axd.store.opening import revision_of
from axd.store.schema import REVISION
from crypto.identity import load_identity
from tests.support.machines import eventually

pytest_plugins = ["tests.support.standins.fixtures"]
pytestmark = pytest.mark.slow


def stored(machine, origin):
    with contextlib.closing(sqlite3.connect(f"file:{machine.home}/store.db?mode=ro", uri=True)) as db:
        return [
            one for (one,) in db.execute("SELECT id FROM messages WHERE origin = ? ORDER BY seq", [origin])
        ]


def test_an_export_verifies_where_there_is_no_home_and_prune_empties_it(desk, me, machines):
    sent = me.ax("send", me.name, "the text")["id"]
    content = desk.run("admin", "export", "--agent", me.name, "--since", "1h").stdout.encode()
    assert json.loads(content.splitlines()[2])["body"] == "the text"
    other = machines.new("other", fresh=True)
    (other.cwd / "mail.jsonl").write_bytes(content)
    assert other.ax("admin", "verify", "mail.jsonl") == other.ax("admin", "verify", "-", stdin=content)
    assert desk.ax("daemon", "status")["host"]["id"] in other.run("admin", "verify", "mail.jsonl").stdout
    error = other.fails("admin", "verify", "-", stdin=content.replace(b"the text", b"the test"))
    assert (error["code"], error["line"]) == ("invalid_export", 3)
    assert other.fails("admin", "verify", "absent")["code"] == "file_error"
    assert other.fails("admin", "restore", "mail.jsonl")["code"] == "invalid_backup"
    assert not other.home.exists()

    assert desk.ax("admin", "prune", "--older-than", "0")["messages"] == 0
    me.ax("messages", "fetch", sent)
    assert desk.ax("admin", "prune", "--older-than", "0")["messages"] == 1
    assert me.fails("messages", "fetch", sent)["code"] == "pruned"
    assert "the text" not in desk.run("admin", "export").stdout


def test_an_agent_gets_no_body_or_key_and_changes_nothing_unless_told_to(desk, claude):
    path, export = str(desk.cwd / "for-agents"), desk.cwd / "export.jsonl"
    desk.ax("admin", "backup", path)
    export.write_text(desk.run("admin", "export").stdout)
    pid = desk.pid
    for words in (["export"], ["backup", path], ["restore", path], ["prune", "--older-than", "0"]):
        assert claude.refusal("admin", *words) == "owner_only"
    assert claude.ax("admin", "restore", path, "--dry-run", "--as-owner")["dry_run"]
    assert claude.ax("admin", "verify", str(export))["exporter"]["name"] == "desk"
    assert desk.pid == pid


def test_an_export_whose_reader_has_left_ends_quietly(desk):
    reader, writer = os.pipe()
    os.close(reader)
    process = desk.start("admin", "export", stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 141)


def test_a_mistyped_home_or_a_folder_is_refused_and_nothing_is_made(desk, machines):
    typo = machines.new("typo", fresh=True)
    for words in (["backup", "file"], ["export"], ["prune", "--older-than", "0"]):
        assert typo.fails("admin", *words)["message"] == f"There is no host in {typo.home}."
    assert list(typo.cwd.iterdir()) == []
    assert "names a folder" in desk.fails("admin", "backup", "newdir/", status=2)["message"]
    assert not (desk.cwd / "newdir").exists()


def test_another_host_is_replaced_only_with_the_flag(machines):
    a, b = machines.new("a"), machines.new("b")
    b.agent("bob")
    made, pid = a.ax("admin", "backup", "backup"), b.pid
    a.ax("daemon", "stop")
    assert "--replace" in b.fails("admin", "restore", made["path"], status=2)["hint"]
    assert b.pid == pid
    b.ax("admin", "restore", made["path"], "--replace")
    assert b.ax("daemon", "status")["host"]["id"] == made["host"]["id"]


def interrupted(machine, at, *words):
    """What a command shows at a terminal, given Ctrl-C once its progress says `at`."""
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "200"}
    process = machine.start("admin", *words, stdout=theirs, stderr=theirs, env=env, process_group=0)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        while at.encode() not in shown:
            shown += terminal.read(4096)
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    return process.wait(), shown.decode()


def test_ctrl_c_says_whether_anything_was_changed(machines):
    a = machines.new("a")
    a.ax("admin", "backup", "backup")
    with launch.archive_turn(Home(a.home), print):
        for words in (["restore", "backup"], ["prune", "--older-than", "0"]):
            status, shown = interrupted(a, "Waiting for another", *words)
            assert (status, "Interrupted. Nothing was changed." in shown) == (1, True)
    assert not list(a.home.glob("re*"))


def test_ctrl_c_amid_a_prune_says_how_to_finish_it(desk, tmp_path):
    script = """
from ax.cli import main
from ax.cli.admin import archive

def interrupted(*_):
    raise KeyboardInterrupt

archive._prune = interrupted
main.main()
"""
    (tmp_path / "script.py").write_text(script)
    command = f"{sys.executable} {tmp_path}/script.py admin prune --older-than 0"
    assert "stays pruned" in desk.sh(command).stderr
    assert "Nothing was changed" in desk.sh(f"{command} --dry-run").stderr


def test_a_restore_that_has_begun_its_swap_ends_it_despite_ctrl_c(machines):
    a = machines.new("a")
    a.ax("admin", "backup", "backup")
    (a.cwd / "job.py").write_text("""
import os, signal
from axd import main

def rename(*paths, rename=os.rename):
    os.kill(os.getpid(), signal.SIGINT)
    rename(*paths)

os.rename = rename
main.main()
""")
    done = a.sh(f"""{sys.executable} job.py job '["Restore", "backup", false, true, {{}}]'""")
    assert Path(json.loads(done.stderr.splitlines()[-1])["data"]["kept_in"], "host.key").exists()


def test_progress_is_drawn_only_at_a_terminal(desk):
    assert desk.run("admin", "backup", "drawn").stderr == ""
    ours, theirs = pty.openpty()
    process = desk.start("admin", "backup", "drawn", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    drawn = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while more := terminal.read(4096):
            drawn += more
    assert b"Writing the backup" in drawn
    assert b"secret key" in process.communicate()[0]


def test_a_backup_under_load_restores_whole_on_a_new_machine_and_peers_make_up_the_rest(machines):
    a, b = machines.paired("a", "b")
    ann, _ = a.agent("ann"), b.agent("bob")
    ids = {one: one.ax("daemon", "status")["host"]["id"] for one in (a, b)}
    (a.home / "config.toml").write_text("wake_burst = 7\n")
    sent, stop = {a: [], b: []}, threading.Event()

    def load(machine, name, to):
        with machine.client(name) as client:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                (file := machine.cwd / name / "file").write_text(f"{name} {number}")
                sent[machine].append(client.send(to, "text", attach=[file] if number % 5 == 0 else [])["id"])

    senders = [threading.Thread(target=load, args=one) for one in ((a, "ann", "b/bob"), (b, "bob", "a/ann"))]
    for sender in senders:
        sender.start()
    try:
        eventually(lambda: min(map(len, sent.values())) > 20)
        known = list(sent[a])
        made = a.ax("admin", "backup", a.cwd / "backup")
        so_far = len(sent[b])
        eventually(lambda: len(sent[b]) > so_far + 20)
    finally:
        stop.set()
        for sender in senders:
            sender.join()
    a.reaches(sent[a][-1], "delivered")
    b.reaches(sent[b][-1], "delivered")
    assert os.stat(made["path"]).st_mode & 0o777 == 0o600
    assert made["messages"] < len(sent[a]) + len(sent[b])
    a.kill()

    new = machines.new("new", fresh=True, AX_NAME="a")
    done = new.ax("admin", "restore", made["path"])
    assert ([one["id"] for one in done["peers"]], done["kept_in"], done["problem"]) == ([ids[b]], None, None)
    assert (new.home / "config.toml").read_text() == "wake_burst = 7\n"
    eventually(lambda: sorted(stored(new, ids[b])) == sorted(sent[b]), 90)
    ours = stored(new, ids[a])
    assert ours == sent[a][: max(len(ours), len(known))]
    new.reaches(ours[-1], "delivered")
    assert sorted(stored(b, ids[a])) == sorted(sent[a])
    fetched = new.ax("messages", "fetch", *sent[b][::5], "--agent", "ann", "--save-to", ann.cwd / "saved")
    saved = [Path(one["attachments"][0]["saved_to"]).read_text() for one in fetched["items"]]
    assert saved == [f"bob {number}" for number in range(0, len(sent[b]), 5)]


def test_a_restore_stops_a_running_daemon_mends_a_damaged_home_and_outlives_a_crash(machines):
    a = machines.new("a")
    ann = a.agent("ann")
    kept = ann.ax("send", "ann", "kept")["id"]
    a.ax("admin", "backup", "backup")

    def inbox():
        return [one["id"] for one in ann.ax("messages", "inbox")["items"]]

    ann.ax("send", "ann", "since")
    assert b"since" in Path(a.ax("admin", "restore", "backup")["kept_in"], "store.db").read_bytes()
    assert inbox() == [kept]

    a.ax("daemon", "stop")
    (a.home / "store.db").write_bytes(b"damaged" * 1000)
    assert "ax admin restore" in ann.fails("messages", "inbox")["hint"]
    assert Path(a.ax("admin", "restore", "backup")["kept_in"], "store.db").read_bytes() == b"damaged" * 1000
    assert inbox() == [kept]

    a.ax("daemon", "stop")
    (a.home / "restore.ready").mkdir()
    (a.home / "host.key").rename(a.home / "restore.ready/host.key")  # the last move was not made
    assert inbox() == [kept]


def test_a_backup_with_the_first_schema_is_migrated(machines):
    frozen, a = Path(__file__).parents[2] / "formats/v1/home", machines.new("a", fresh=True)
    old = Path(shutil.copytree(frozen, a.cwd / "old"))
    (old / "store.db").write_bytes(gzip.decompress((old / "store.db.gz").read_bytes()))
    assert revision_of(str(old / "store.db")) < REVISION
    parts = ["store.db", "host.key", *(str(path.relative_to(old)) for path in old.glob("files/*/*"))]
    manifest = {"format": "ax-backup", "version": 1, "host": load_identity(old).key.id, "name": "old"}
    manifest |= {"created_at": "2026-01-01T00:00:00.000Z", "messages": 0, "parts": parts}
    with contextlib.closing(sqlite3.connect(old / "store.db")) as db, db:
        db.execute("UPDATE peers SET addresses = '[]', hints = '[]'")  # so that nobody is dialled
    with zipfile.ZipFile(a.cwd / "backup", "w") as backup:
        backup.writestr("ax-backup.json", json.dumps(manifest))
        for part in parts:
            backup.write(old / part, part)
    assert a.ax("admin", "restore", "backup")["problem"] is None
    assert a.ax("admin", "verify", "-", stdin=a.run("admin", "export").stdout.encode())["messages"] > 5
