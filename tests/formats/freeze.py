"""Freeze what this version writes: a host's files with mail in every state, and one of each thing sent.

usage: python -m tests.formats.freeze VERSION [--overwrite]

A released version is never frozen again: every later ax has to open it as it is.
"""

import argparse
import contextlib
import gzip
import json
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

import msgspec
import trio
import trio.testing

from ax.protocol import VERSION
from ax.protocol.requests import access, agents, conversations, fleet, hosts, mail, owner, queues
from axd.peers.exchange.frames import Answer, Query
from axd.peers.routes.interface import Priority
from axd.peers.routes.parcel_contents import Contents, Piece
from axd.store.hosts import hubs, parcels, waking
from axd.store.migrations.__main__ import upgrade
from crypto import records
from crypto.cards import parse_card
from crypto.codec import encode
from crypto.sealing import Seal
from tests.support.archive import backed_up, exported
from tests.support.cluster import Cluster
from transport.links.hello import Hello

WORKSPACE = "/nonexistent/ann"
CONFIG = """\
name = "a"
listen = "0.0.0.0:7734"
mdns = false
wake_burst = 20
wake_interval = 15.0
quota_messages = 5000
quota_bytes = 1000000000
quota_waste = 100000000
"""
RICH = {"subject": "Größe", "kind": "review", "data": '{"n": [1]}', "refs": ["/srv/a.py"], "request": True}
BOOKMARK = records.Bookmark(epoch="e", stretch=1, count=2, tag=bytes(16))
FILE = ("notes.txt", b"attached \xff bytes")


async def converse(a, b, ann, bob):
    """Leaves `b` stopped. Returns what `a` holds, by ID."""
    held = {}

    async def send(agent, to, state, **fields):
        text = f"body {len(held)}: `$(x)` 中文\r\n"
        sent = await agent.send(to, text, settle=False, **fields)
        held[sent["id"]] = {"state": state, "text": text, "for_ann": to.endswith("ann")}
        await trio.sleep(1)
        return sent["id"]

    asked = await send(ann, "b/bob", "fetched", files=[FILE], **RICH)
    await bob.fetch(asked)
    await bob.call(conversations.Mark(asked, "deferred", "tomorrow"))
    await send(ann, "b/bob", "delivered", key="once")
    await send(ann, "b/nobody", "failed")
    await ann.call(mail.Cancel(await send(ann, "b/bob", "cancelled")))
    await send(ann, "ann", "delivered")
    await send(bob, "a/ann", "delivered", files=[FILE], **RICH)
    await ann.fetch(await send(bob, "a/ann", "fetched"))
    await bob.call(mail.Cancel(await send(bob, "a/ann", "cancelled")))
    pending = await send(ann, "b/bob", "cancel_pending")
    await b.drained()
    await b.stop()
    await trio.sleep(1)
    await ann.call(mail.Cancel(pending))
    await a.reaches(await send(ann, "b/bob", "expired", ttl=5), "expired")
    await send(ann, "b/bob", "waiting")
    await trio.sleep(10)
    return held


async def arrange(a, b, ann):
    """What the owner sets up, and a parcel that is carried. Returns the ID of an open question."""
    mailbox = (await ann.call(agents.WhoAmI()))["id"]
    question = await ann.send(None, "A question.", to_owner=True)
    await a.call(owner.Pause(True, "ann"))

    def job(tx):
        waking.set_fallback(
            tx, mailbox, waking.Fallback("command", ("/nonexistent/wake", "-x"), {"PATH": "/bin"})
        )
        hubs.save(tx, hubs.Hub("fleet", "postgresql://ax@127.0.0.1:1/ax", "ax", "NO_SUCH_VARIABLE"))
        parcels.add(tx, "a" * 32, b.id, 1, tx.now + 30 * 86_400_000, b"sealed", Priority.MAIL)

    await a.core.store.run(job)
    return question["id"]


async def let_in(a):
    """Return the secrets of a device, a bound token and a revoked one. They open only the frozen home."""
    device = await a.call(access.SignIn("phone"), secret=(await a.call(access.MakeLink()))["secret"])
    bound, revoked = [await a.call(access.CreateToken("ci", to=["b/bob"], metrics=True)) for _ in range(2)]
    await a.call(fleet.RevokeToken(revoked["id"]))
    return {"device": device["secret"], "bound": bound["token"], "revoked": revoked["token"]}


async def share_work(a, ann, bob):
    """Leave a queue with an open task and one that `ann` has taken, and return their IDs by state."""
    await a.call(queues.CreateQueue("jobs", 3600))
    taken, waiting = [(await bob.send("a/jobs", "A task."))["id"] for _ in range(2)]
    await ann.call(queues.Take("jobs", "l_" + "a" * 20))
    await ann.call(queues.JoinQueue("jobs"))
    return {"taken": taken, "open": waiting}


def parcel(card, b, message):
    """One from `b` with everything in it."""
    file = records.File(name=FILE[0], size=len(FILE[1]), sha256=bytes(32))
    contents = Contents(
        epoch="e",
        software=VERSION,
        records=(b"record",),
        ids=(message,),
        piece=Piece(file, 1, FILE[1]),
        continues=True,
        bookmark=BOOKMARK,
        deferred=((message, records.Reason(code="mailbox_full", text="Full.")),),
        query=Query(id=1, topic="pause", subject="ann"),
        answer=Answer(id=2, error="No.", overtaken_by=3),
    )
    return contents, Seal(b.key, card).close(encode(contents))


async def wire(a, b, message):
    """What `b` sends, by file name."""
    one = {"audience": a.id, "id": message}
    reason = records.Reason(code="unknown_recipient", text="No.", choices=("bob",))
    taker = records.Party(host=a.id, alias="a", role="worker", name="ann")
    task = records.Task(state="failed", tries=3, taken_by=taker)
    standing = records.Standing(
        id=message,
        position=1,
        state="failed",
        revision=2,
        reason=reason,
        notice="held",
        noticed_at=3,
        task=task,
    )
    entry = records.Entry(
        id="b_" + "a" * 20,
        name="bob",
        harness="codex",
        team="red",
        workspace="/srv",
        description="x",
        tags=("t",),
    )
    signed = [
        await a.record(message),
        b.signed(records.Receipt, audience=a.id, deliveries=(standing,)),
        b.signed(records.Cancellation, positions=(0, 1), **one),
        b.signed(records.Withdrawal, **one),
        b.signed(
            records.Outcome,
            position=1,
            counter=2,
            state="handled",
            at=3,
            note="x",
            reply=message,
            by_ax=True,
            **one,
        ),
        b.signed(records.Listing, audience=a.id, counter=1, mailboxes=(entry,)),
        b.signed(records.Confirmation, audience=a.id, digests=(bytes(32),)),
        b.signed(
            records.RosterNews,
            audience=a.id,
            fleet="f_" + "a" * 32,
            records=(b"record",),
            digest=bytes(32),
            answers=True,
            told=("aaaaaaaa",),
        ),
        b.signed(records.BookmarkCheck, audience=a.id, bookmark=BOOKMARK),
    ]
    return {records.read(each).KIND.decode(): each for each in signed}


async def freeze(scratch, out):
    upgrade(str(scratch / "empty.db"))
    async with trio.open_nursery() as nursery:
        a, b = await Cluster(nursery, scratch, scratch / "empty.db").paired("a", "b")
        ann, bob = await a.agent("ann", description="reviews", tags=["python"]), await b.agent("bob")
        card = (await b.call(hosts.OwnCard()))["card"]
        await a.call(hosts.SetPeer("b", hosts.Terms(carry=True)))
        secrets = await let_in(a)  # A later listing would stay in the outbox, with a folder in it.
        tasks = await share_work(a, ann, bob)
        held = await converse(a, b, ann, bob)
        rich = [one["id"] for one in await ann.inbox() if one["subject"] == RICH["subject"]]
        sent = await wire(a, b, rich[0])
        question = await arrange(a, b, ann)
        contents, sealed = parcel(parse_card((await a.call(hosts.OwnCard()))["card"]), b, rich[0])
        now = a.now()
        await a.stop()

    hello = Hello(
        software=VERSION,
        name="b",
        epoch="e",
        instance="i",
        serial=1,
        port=7734,
        addresses=("192.0.2.2:7734",),
    )
    expected = {
        "host": a.id,
        "peer": b.id,
        "now": now,
        "mail": held,
        "with_file": rich[0],
        "question": question,
        "secrets": secrets,
        "tasks": tasks,
        "parcel": msgspec.to_builtins(contents),
        "wire": {name: msgspec.to_builtins(records.read(signed)) for name, signed in sent.items()}
        | {"hello": msgspec.to_builtins(hello)},
    }
    home = Path(a.home.root)
    _anonymise(home / "store.db", scratch)
    files = {f"wire/{name}": content for name, content in sent.items()} | {
        "wire/hello": encode(hello),
        "wire/card": card.encode(),
        "wire/parcel": sealed,
        "export.jsonl": exported(a),
        "backup.zip": backed_up(a).read_bytes(),
        "home/store.db.gz": gzip.compress((home / "store.db").read_bytes(), mtime=0),
        "home/host.key": (home / "host.key").read_bytes(),
        "home/config.toml": CONFIG.encode(),
        "pointer.toml": (ann.workspace / "agent.ax.toml").read_bytes(),
        "expected.json": json.dumps(expected, indent=1).encode() + b"\n",
    }
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(home / "files", out / "home" / "files")
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)


def _anonymise(store, scratch):
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute("UPDATE mailboxes SET workspace = ? WHERE workspace != ''", (WORKSPACE,))
        db.execute("UPDATE listings SET mailboxes = replace(mailboxes, ?, '/nonexistent')", (str(scratch),))
        db.execute("VACUUM")
    assert bytes(scratch) not in store.read_bytes(), "the store names a folder of this machine"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("version", help="the folder's name, such as v2")
    parser.add_argument("--overwrite", action="store_true", help="only for a version that was never released")
    given = parser.parse_args()
    if not (given.version.startswith("v") and given.version[1:].isdecimal()):
        parser.error("a version is v and a number")
    out = Path(__file__).parent / given.version
    if out.exists() and not given.overwrite:
        parser.error(f"{given.version} is frozen. Freeze a new version, or give --overwrite")
    with tempfile.TemporaryDirectory() as scratch:
        clock = trio.testing.MockClock(autojump_threshold=0)
        trio.run(freeze, Path(os.path.realpath(scratch)), out, clock=clock)


if __name__ == "__main__":
    main()
