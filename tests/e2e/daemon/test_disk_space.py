"""A disk that fills up: the doctor warns first, and both of its remedies work."""

import shlex
import sys

import pytest

from ax_platform import system
from axd.archive.restoring.swap import ASIDE
from tests.support.machines import eventually
from tests.support.small_disk import on_small_disk

pytestmark = pytest.mark.slow

AGE = """
import sqlite3, sys
sqlite3.connect(sys.argv[1]).executescript(
    "UPDATE messages SET stored_at = stored_at - 3e9; UPDATE deliveries SET changed_at = changed_at - 3e9"
)
"""


def warnings(host):
    return [one for one in host.ax("doctor")["checks"] if (one["name"], one["state"]) == ("store", "warning")]


def read_long_ago(host, disk, ann, megabytes):
    """Leave a message with a file, which was fetched 35 days ago, and stop the daemon."""
    (ann.cwd / "large").write_bytes(bytes(megabytes << 20))
    sent = ann.ax("send", "ann", "text", "--attach", str(ann.cwd / "large"))["id"]
    ann.ax("messages", "fetch", sent)
    host.ax("daemon", "stop")
    assert host.sh(shlex.join([sys.executable, "-c", AGE, f"{disk}/ax/store.db"])).returncode == 0
    return sent


def test_the_doctor_warns_while_there_is_room_and_its_command_ends_the_warning(machines):
    with on_small_disk(machines, "host", "110m") as (host, disk, serve):
        serve()
        assert warnings(host) == []
        read_long_ago(host, disk, host.agent("ann"), 12)
        serve()
        [warning] = warnings(host)
        assert "free of 110.0 MiB" in warning["detail"]
        assert "12.0 MiB for attached files" in warning["detail"]
        assert ("prune_after" in warning["fix"], "not ax's" in warning["fix"]) == (True, False)
        assert host.sh(warning["fix"].split("`")[1]).returncode == 0
        assert warnings(host) == []

        host.sh(f"mkdir {disk}/ax/{ASIDE}1; head -c 2M /dev/zero > {disk}/ax/{ASIDE}1/store.db")
        host.sh(f"cat /dev/zero > {disk}/filler")
        [warning] = warnings(host)
        assert "0.0 MiB free" in warning["detail"]
        assert "2.0 MiB for older copies" in warning["detail"]
        assert ("not ax's" in warning["fix"], f"{ASIDE}1" in warning["fix"]) == (True, True)


def test_prune_after_makes_room_on_a_disk_that_is_full(machines):
    with on_small_disk(machines, "host", "8m") as (host, disk, serve):
        serve()
        ann = host.agent("ann")
        old = read_long_ago(host, disk, ann, 4)
        host.sh(f"""echo 'prune_after = "30d"' > {disk}/ax/config.toml""")
        with system.opened(f"/proc/{serve().pid}/root{disk}/ax") as home:
            system.lock(home)  # The prune waits for this, as for a backup.
            unread = [ann.ax("send", "ann", f"number {number}")["id"] for number in range(5)]
            host.sh(f"cat /dev/zero > {disk}/filler")
            assert ann.fails("send", "ann", "no room")["code"] == "disk_full"
        eventually(lambda: host.sh(f"test -e {disk}/ax/files/*/*").returncode)
        assert ann.fails("messages", "fetch", old)["code"] == "pruned"
        unread.append(ann.ax("send", "ann", "y" * 100_000)["id"])
        assert sorted(one["id"] for one in ann.ax("messages", "inbox")["items"]) == sorted(set(unread))
        assert "shorten prune_after" in warnings(host)[0]["fix"]
