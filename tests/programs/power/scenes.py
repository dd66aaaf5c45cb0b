"""What real commands and daemons do while they are recorded, and what each answer of theirs promises."""

import gzip
import hashlib
import json
import random
import shutil
import zipfile
from pathlib import Path

from ax.protocol.ids import new_id
from ax.protocol.requests import agents, hosts, mail, owner
from axd.peers.exchange.frames import CHUNK_BYTES
from axd.store.schema import REVISION
from tests.programs.power import checks
from tests.programs.power.cutting import FILES, FOLDERS, STORE
from tests.programs.power.recording import Recording
from tests.support.lan import Lan

ALL = (STORE, FILES, FOLDERS)

_FROZEN = Path(__file__).parents[2] / "formats" / "v1"


def first_start(machines):
    """A machine with no AX_HOME gets its settings, its store, its key and its first mailbox."""
    machine = machines.new("first", fresh=True)
    pointer = machine.cwd / "ann" / "agent.ax.toml"
    pointer.parent.mkdir()
    with Recording(machine) as recording:
        machine.ax("init", "--yes", "--no-service")
        recording.promise("the host's ID and settings", _is_set_up(machine), needs=ALL)
        machine.agent("ann")

        async def knows_the_workspace(host):
            assert (await host.call(agents.WhoAmI(), cwd=str(pointer.parent)))["name"] == "ann"
            assert pointer.read_text() == written

        recording.promise("a mailbox", knows_the_workspace, needs=ALL)
        written = pointer.read_text()
    return recording


def mail_and_prune(machines):
    """A host pairs, sends, receives, fetches and cancels. A prune then deletes files and compacts."""
    machine, peer = _with_mailbox(machines.new("mail"), "ann"), _with_mailbox(machines.new("peer"), "bob")
    machine.ax("daemon", "stop")
    sent, cancelled, last = _draft("peer/bob"), _draft("ann"), _draft("ann")
    offered_again, received = _draft("mail/ann"), _draft("mail/ann", CHUNK_BYTES + 3000)
    peer_id = _id_of(peer)

    async def is_paired(host):
        assert [one["id"] for one in (await host.call(hosts.ListPeers()))["items"]] == [peer_id]

    with Recording(machine, unsynced_names=[_leave_file(machine, peer_id, offered_again)]) as recording:
        machine.ax("daemon", "start")
        promise = recording.promise
        promise(
            "no message without its file",
            checks.none_lacks_its_file([sent, received]),
            needs=(FILES, FOLDERS),
        )
        machine.call(hosts.AddPeer(peer.call(hosts.OwnCard())["card"], hosts.Terms()))
        promise("a pairing", is_paired, needs=(STORE,))
        _send(machine, sent)
        promise("an accepted message", checks.has(sent), needs=ALL)
        peer.trust(machine)
        _await_receipt(machine, sent)
        promise("a state that was shown", checks.is_in(sent, "delivered"), needs=(STORE,))
        _await_receipt(peer, _send(peer, offered_again))
        promise("a receipt after a kill", checks.has(offered_again), needs=(STORE,))
        _await_receipt(peer, _send(peer, received))
        receipt = promise("a receipt", checks.has(received), needs=ALL)
        with machine.client("ann") as ann:
            ann.fetch(received.id)
        promise("a fetch", checks.is_in(received, "fetched"), needs=(STORE,))
        machine.call(mail.Cancel(_send(machine, cancelled).id, owner=True))
        promise("a cancellation", checks.is_in(cancelled, "cancelled"), needs=(STORE,))
        recording.release(receipt)
        assert machine.ax("admin", "prune", "--older-than", "0s")["files"] == 2
        promise("a message after a prune", checks.has(_send(machine, last)), needs=ALL)
    return recording


def backups(machines):
    """A backup is written, and then replaced by a later one."""
    machine = _with_mailbox(machines.new("backups"), "ann")
    machine.ax("daemon", "stop")
    target = machine.cwd / "backup.zip"
    with Recording(machine) as recording:
        machine.ax("daemon", "start")
        written = []

        def is_at_least(nth):
            async def check(_):
                assert target.read_bytes() in written[nth:]

            return check

        for nth, name in enumerate(("a backup", "a later backup")):
            _send(machine, _draft("ann"))
            machine.ax("admin", "backup", target)
            recording.promise(name, is_at_least(nth), needs=(FILES, FOLDERS))
            written.append(target.read_bytes())
            assert zipfile.ZipFile(target).testzip() is None
    return recording


def restore_over_a_host(machines):
    """A backup replaces another host, whose daemon was killed and so has its newest mail only in its log."""
    backup, is_new = _backed_up(machines, "source")
    machine = _with_mailbox(machines.new("replaced"), "ann")
    is_old, old_mail = _is_whole(machine)
    machine.kill()

    async def is_old_or_new(host):
        if not (aside := list(machine.home.glob("replaced-*"))):
            await is_old(host)
            return
        await is_new(host)
        [kept] = aside
        assert {name: (kept / name).read_bytes() for name in old_parts} == old_parts
        assert checks.messages_in(kept / "store.db") == {old_mail.id}

    old_files = [machine.home / "host.key", machine.home / "config.toml", *machine.home.glob("files/*/*")]
    old_parts = {path.relative_to(machine.home): path.read_bytes() for path in old_files}
    with Recording(machine) as recording:
        recording.promise("one host or the other", is_old_or_new, needs=ALL)
        machine.ax("admin", "restore", backup, "--replace")
        recording.promise("a restore", is_new, needs=ALL)
    return recording


def restore_onto_nothing(machines):
    """A backup is restored on a machine that has no AX_HOME."""
    backup, is_new = _backed_up(machines, "lost")
    machine = machines.new("empty", fresh=True)
    with Recording(machine) as recording:
        machine.ax("admin", "restore", backup)
        recording.promise("a restore", is_new, needs=ALL)
    return recording


def migration(machines):
    """A daemon starts on the home of ax 0.1. It is in a namespace, since it dials that home's peer."""
    machine = machines.new("old", fresh=True)
    shutil.copytree(_FROZEN / "home", machine.home)
    (machine.home / "store.db").write_bytes(gzip.decompress((machine.home / "store.db.gz").read_bytes()))
    expected, copy = json.loads((_FROZEN / "expected.json").read_text()), f"store.db.before-{REVISION}"

    async def has_all_mail(host):
        assert host.id == expected["host"]
        ask = await checks.console(host)
        contents = await ask(owner.ReadContents(host.name, list(expected["mail"])))
        assert [one["body"] for one in contents] == [one["text"] for one in expected["mail"].values()]
        assert checks.messages_in(machine.home / copy) >= expected["mail"].keys()

    with Lan() as lan:
        machine.move_to(lan.host("192.0.2.1"))
        with Recording(machine) as recording:
            recording.promise("the old mail, and a copy of its store", has_all_mail, needs=(STORE,))
            machine.ax("daemon", "start")
    return recording


def _with_mailbox(machine, name):
    machine.ensure_running()
    machine.agent(name)
    return machine


def _id_of(machine):
    return machine.call(hosts.DaemonStatus())["host"]["id"]


def _draft(to, file_bytes=3000):
    message_id = new_id("m")
    content = random.Random(message_id).randbytes(file_bytes)
    return mail.Draft(message_id, f"The text of {message_id}. " * 100, to, files=[("file", content)])


def _leave_file(machine, origin, draft):
    """Put a message's file where a daemon leaves it that is killed before it stores the message."""
    [(_, content)] = draft.files
    path = machine.home / "files" / origin / hashlib.sha256(content).hexdigest()
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    return path


def _send(machine, draft):
    """Return the draft as soon as it is accepted."""
    machine.call(mail.Send([draft], settle=False, owner=True))
    return draft


def _await_receipt(machine, draft):
    machine.call(mail.AwaitArrival(draft.id, "delivered", timeout=60, owner=True))


def _backed_up(machines, name):
    """Return the backup of a new host, and a check that a host is wholly that one."""
    machine = _with_mailbox(machines.new(name), "ann")
    check, _ = _is_whole(machine)
    machine.ax("admin", "backup", machine.cwd / "backup.zip")
    machine.kill()
    return machine.cwd / "backup.zip", check


def _is_whole(machine):
    """Give the machine settings and mail of its own. Return a check that a host has them, and the mail."""
    (machine.home / "config.toml").write_text(f"# These are the settings of {machine.name}.\n")
    draft = _send(machine, _draft("ann"))
    is_set_up = _is_set_up(machine)

    async def check(host):
        await is_set_up(host)
        await checks.has(draft)(host)

    return check, draft


def _is_set_up(machine):
    return checks.is_host(_id_of(machine), (machine.home / "config.toml").read_text())
