"""What earlier versions wrote, which this one must open whole. See freeze.py."""

import gzip
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import msgspec
import pytest

from ax.protocol.paths import Home
from ax.protocol.requests import access, agents, conversations, hosts, mail, owner, queues
from ax.protocol.results import State
from axd.base import config
from axd.peers.routes.parcel_contents import Contents
from crypto import records
from crypto.cards import parse_card
from crypto.codec import decode
from crypto.identity import load_identity
from registry.harnesses import Session
from tests.support.archive import put_back, verified
from tests.support.cluster import NEW_YEAR, Agent, Host, refused
from transport.connections.frames import Frame, Kind
from transport.links.hello import read_hello

VERSIONS = sorted(Path(__file__).parent.glob("v*"), key=lambda path: int(path.name[1:]))
since_v2 = pytest.mark.parametrize("frozen", VERSIONS[1:], ids=lambda path: path.name)
since_v4 = pytest.mark.parametrize("frozen", VERSIONS[3:], ids=lambda path: path.name)


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def frozen(request):
    return request.param


@pytest.fixture
def expected(frozen):
    return json.loads((frozen / "expected.json").read_text())


@pytest.fixture
async def ann(cluster, autojump_clock, frozen, expected):
    """The frozen host's mailbox, in a running copy whose clock goes on from the moment of freezing."""
    host = Host(cluster, "a", "192.0.2.1", {})
    home = shutil.copytree(frozen / "home", host.folder / "ax", dirs_exist_ok=True)
    (home / "store.db").write_bytes(gzip.decompress((home / "store.db.gz").read_bytes()))
    host.skew = (expected["now"] - NEW_YEAR) / 1000
    autojump_clock.autojump_threshold = math.inf  # a hub's driver is loaded on a thread
    await host.start()
    return Agent(host, "ann", None, None)


def covers(now, then):
    """Equal, but for fields that were added since."""
    if isinstance(then, dict):
        return all(key in now and covers(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(covers, now, then))
    return now == then


async def test_no_message_loses_its_state_or_its_body(ann, expected):
    host = ann.host
    assert host.id == expected["host"]
    for message_id, then in expected["mail"].items():
        assert (await host.status(message_id))["state"] == then["state"]
        if then["for_ann"] and then["state"] == "cancelled":
            await refused("cancelled", ann.fetch(message_id))
        elif then["for_ann"]:
            fetched = await ann.fetch(message_id)
            assert (fetched["body"], fetched["repeat"]) == (then["text"], then["state"] == "fetched")
        else:
            thread = await ann.call(conversations.Thread(message_id, True, mail.Paging()))
            assert thread["items"][0]["body"] == then["text"]
    file = await ann.call(conversations.ReadAttachment(expected["with_file"], 0))
    assert file == b"attached \xff bytes"
    assert (await ann.call(conversations.Search("body", mail.Paging())))["items"]


async def test_no_stored_record_fails_its_signature(ann, expected, frozen):
    host, peer = ann.host, parse_card((frozen / "wire" / "card").read_text())
    keys = {host.id: host.key.public, peer.id: peer.key}
    for table in ("messages", "outcomes", "outbox"):
        stored = await host.sql(f"SELECT record FROM {table} WHERE record IS NOT NULL")
        assert stored
        for (signed,) in stored:
            records.authenticate(signed, keys.get)
    assert [one["id"] for one in (await host.call(hosts.ListPeers()))["items"]] == [expected["peer"]]


async def test_the_pointer_and_the_config_still_mean_what_they_did(ann, frozen):
    host = ann.host
    workspace = host.folder / "moved"
    workspace.mkdir()
    shutil.copy(frozen / "pointer.toml", workspace / "agent.ax.toml")
    await host.sql("UPDATE mailboxes SET workspace = ? WHERE name = 'ann'", str(workspace))
    assert (await host.call(agents.WhoAmI(), cwd=str(workspace)))["name"] == "ann"
    settings = config.load(host.home.config, {})
    assert (settings.name, settings.endpoint, settings.wake_burst) == ("a", ("0.0.0.0", 7734), 20)


async def test_a_mailbox_from_before_a_harness_was_known_is_still_found_by_its_folder(ann, frozen):
    host = ann.host
    shutil.copy(frozen / "pointer.toml", host.folder / "agent.ax.toml")
    await host.sql("UPDATE mailboxes SET workspace = ? WHERE name = 'ann'", str(host.folder))

    async def asked_in(harness):
        session = Session(harness, "one", str(host.folder), os.getpid(), 0, str(host.folder))
        with mock.patch.object(
            host.parts.tracker.harnesses, "identify", mock.AsyncMock(return_value=session)
        ):
            return await host.call(agents.WhoAmI(), pid=os.getpid())

    await refused("no_agent", asked_in("claude"))
    if frozen.name == "v1":
        assert (await asked_in("opencode"))["name"] == "ann"
    else:
        await refused("no_agent", asked_in("opencode"))


def test_what_a_frozen_peer_sends_is_verified_and_read_alike(frozen, expected):
    peer = parse_card((frozen / "wire" / "card").read_text())
    assert (peer.id, peer.name) == (expected["peer"], "b")
    for name, then in expected["wire"].items():
        sent = (frozen / "wire" / name).read_bytes()
        if name == "hello":
            now = read_hello(Frame(Kind.HELLO, sent), "now")
        else:
            now, _ = records.authenticate(sent, {peer.id: peer.key}.get)
        assert covers(json.loads(msgspec.json.encode(now)), then), name


@since_v2
async def test_what_the_owner_arranged_still_stands(ann, expected):
    host = ann.host
    host.without_harnesses()
    mailbox = await host.call(agents.ShowAgent("ann"))
    assert (mailbox["paused"], mailbox["route"]) == (True, "command")
    [question] = (await host.call(owner.Feed(mail.Paging())))["items"]
    assert question["id"] == expected["question"]
    [hub] = (await host.call(hosts.ListHubs(mail.Paging())))["items"]
    assert (hub["name"], hub["password_env"]) == ("fleet", "NO_SUCH_VARIABLE")
    assert [one["carried"] for one in (await host.call(hosts.ListPeers()))["items"]] == [1]


@since_v4
async def test_each_device_and_token_has_the_rights_that_it_had(ann, expected):
    host, secrets = ann.host, expected["secrets"]
    assert (await host.call(access.Identify(), secret=secrets["device"]))["name"] == "phone"
    await refused("unauthorized", host.call(access.Identify(), secret=secrets["revoked"]))
    assert await host.call(access.ReadMetrics(), secret=secrets["bound"])
    to_bob, to_ann = (mail.Send([mail.Draft("m_" + "a" * 20, "Hello", to)], False) for to in ("b/bob", "ann"))
    await refused("forbidden", host.call(to_ann, secret=secrets["bound"]))
    assert (await host.call(to_bob, secret=secrets["bound"]))[0]["state"] == "waiting"


@since_v4
async def test_a_taken_task_is_still_its_takers_and_an_open_one_can_be_taken(ann, expected):
    tasks = expected["tasks"]
    assert (await ann.fetch(tasks["taken"]))["body"] == "A task."
    assert (await ann.reply(tasks["taken"]))["accepted"]
    assert (await ann.call(queues.Take("jobs", "l_" + "b" * 20, 1)))["id"] == tasks["open"]


@since_v2
async def test_a_frozen_peers_parcel_opens_alike(ann, frozen, expected):
    plain = ann.host.core.reach.routes.seal(expected["peer"]).open((frozen / "wire" / "parcel").read_bytes())
    assert covers(json.loads(msgspec.json.encode(decode(plain, Contents))), expected["parcel"])


@since_v2
def test_an_old_export_verifies_and_an_old_backup_restores(frozen, expected, tmp_path):
    assert verified((frozen / "export.jsonl").read_bytes())["messages"] >= len(expected["mail"])
    put_back(home := Home(tmp_path / "ax"), frozen / "backup.zip")
    assert load_identity(Path(home.root)).key.id == expected["host"]


def test_the_newest_fixture_lacks_no_state_and_no_kind_of_record():
    newest = json.loads((VERSIONS[-1] / "expected.json").read_text())
    assert {one["state"] for one in newest["mail"].values()} == set(State.__args__)
    assert newest["wire"].keys() >= {kind.decode() for kind in records._KINDS}


def test_a_frozen_version_is_not_overwritten_by_mistake():
    command = [sys.executable, "-m", "tests.formats.freeze", VERSIONS[0].name]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 2
    assert "is frozen" in done.stderr
