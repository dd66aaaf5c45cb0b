"""Whether a request costs more in a store of a million messages than in one of a hundred."""

import contextlib
import functools
import random
import sqlite3

from ax.protocol.ids import new_id
from tests.programs.bench.results import Result, Series
from tests.programs.bench.stage import catch_up_index, prose
from tests.programs.bench.timing import interleave, timed
from tests.support.machines import eventually

_SMALL = 100
_OPEN = 5
_RARE = "quetzalcoatlus"
_BODY = 200


def store(stage):
    a, b = stage.pair()
    large, small = stage.client(a, "ann"), stage.client(b, "bob")
    total, rounds = stage.size(1_000_000, 5000), stage.size(60, 5)
    settled = _converse((large, "b/bob"), (small, "a/ann"))
    for host, client in ((a, large), (b, small)):
        catch_up_index(client)
        host.ax("daemon", "stop")
    copies = multiply(a.home / "store.db", settled, total)
    for host in (a, b):
        host.ax("daemon", "start")
    sides = _Requests(large, "ann", copies), _Requests(small, "bob", list(settled))

    # Those that add mail come last, so that the small store is still small for the others.
    for request in ("inbox", "status", "pending", "search", "send", "fetch"):
        ours, few = interleave(rounds, *(getattr(side, request) for side in sides))
        yield Result(
            f"store.{request}",
            f"`Client.{request}` with {total:,} stored",
            "ms",
            ours,
            at_most=3 if request == "search" else 1.3,
            reference=Series(f"with {_SMALL} stored", few),
        )


class _Requests:
    def __init__(self, client, name, stored):
        self._client = client
        self._name = name
        self._stored = stored
        self._unread = []

    def inbox(self):
        return _listing(self._client.inbox, _OPEN)

    def pending(self):
        return _listing(self._client.pending, 2 * _OPEN)

    def search(self):
        return _listing(functools.partial(self._client.search, _RARE), 1)

    def status(self):
        return timed(self._client.status, random.choice(self._stored))

    def send(self):
        text = prose(_BODY)
        return timed(lambda: self._unread.append(self._client.send(self._name, text)["id"]))

    def fetch(self):
        return timed(self._client.fetch, self._unread.pop())


def _listing(request, expected):
    items = []
    elapsed = timed(lambda: items.extend(request()["items"]))
    assert len(items) == expected, items
    return elapsed


def _converse(one, other):
    """Give both hosts the same hundred messages. The result is the body of each that may be copied.

    Open requests and the rare word are the oldest, where a scan from the newest would find them last.
    """
    turns = ((*one, other[0]), (*other, one[0]))
    for sender, to, _ in turns * _OPEN:
        sender.send(to, prose(_BODY), request=True)
    bodies = {}
    for number in range(_SMALL - 2 * _OPEN):
        sender, to, recipient = turns[number % 2]
        text = prose(_BODY) if number else _RARE
        sent = sender.send(to, text)["id"]
        recipient.fetch(sent)
        eventually(lambda sender=sender, sent=sent: sender.status(sent)["state"] == "fetched")
        if number:
            bodies[sent] = text
    return bodies


def multiply(path, bodies, total):
    """Fill a store up to `total` with copies of real messages, indexed for search, and return their new IDs.

    A copy keeps its original's signed record, so it can be listed and found, but not fetched.
    """
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000; PRAGMA temp_store = MEMORY;"
            "CREATE TEMP TABLE originals (seq INTEGER PRIMARY KEY, body);"
            "CREATE TEMP TABLE copies (seq INTEGER PRIMARY KEY, id, original);"
        )
        seqs = dict(db.execute("SELECT id, seq FROM messages"))
        ids = [new_id("m") for _ in range(total - len(seqs))]
        originals, last = [seqs[one] for one in bodies], max(seqs.values())
        db.executemany("INSERT INTO originals VALUES (?, ?)", zip(originals, bodies.values(), strict=True))
        db.executemany(
            "INSERT INTO copies VALUES (?, ?, ?)",
            ((last + 1 + n, one, originals[n % len(originals)]) for n, one in enumerate(ids)),
        )
        _copy(db, "messages", "seq", seq="copies.seq", id="copies.id")
        _copy(db, "deliveries", "message", message="copies.seq", arrival="copies.seq")
        _copy(db, "events", "message", seq="NULL", message="copies.seq")
        db.execute(
            "INSERT INTO search (rowid, subject, body) SELECT copies.seq, sender_name, body FROM copies "
            "CROSS JOIN originals ON originals.seq = original CROSS JOIN messages ON messages.seq = original"
        )
        indexed = db.execute("UPDATE facts SET value = ? WHERE name = 'indexed'", [last + len(ids)])
        assert indexed.rowcount == 1
    return ids


def _copy(db, table, link, **changed):
    columns = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changed.get(name, f'source."{name}"') for name in columns)
    db.execute(
        f"INSERT INTO {table} SELECT {values} FROM copies "
        f"CROSS JOIN {table} AS source ON source.{link} = copies.original"
    )
