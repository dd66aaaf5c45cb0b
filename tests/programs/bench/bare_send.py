"""A floor for a local send: ax's event loop, codec, record and tables, with almost none of its rules.

The server decodes the request, looks for its ID and its recipient, signs the record, commits its rows, and
gives the result. It identifies no caller, checks no limit, team, pause or session, and writes no log.
"""

import contextlib
import sqlite3
import time

from msgspec.structs import replace

from ax.calls.connection import this_caller
from ax.protocol import VERSION, wire
from ax.protocol.ids import new_id
from ax.protocol.requests import Caller
from ax.protocol.requests.mail import Draft, Send
from crypto import codec, records
from crypto.keys import SEED_BYTES, SigningKey
from tests.programs.bench import bare
from tests.programs.bench.timing import timed

LABEL = "a bare server that takes the same request, signs it, commits its rows and answers"


def sampler(stage, store, result):
    """Return a sampler of a text's send to the mailbox that has the one message in `store`.

    The server works on a copy of `store`. Each new message gets copies of that one's rows and `result`.
    """
    copy = stage.folder / "copy.db"
    with contextlib.closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as source:
        source.execute("VACUUM INTO ?", [str(copy)])
    sock, caller = bare.connected(stage, _serve, copy, result), this_caller(agent="ann")

    def send(text):
        draft = Draft(new_id("m"), text, result["to"].partition("/")[2])
        sock.sendall(wire.frame([VERSION, "Send", caller, Send([draft])]))
        assert wire.receive(sock)["data"][0]["id"] == draft.id

    return lambda text: timed(send, text)


async def _serve(sock, path, result):
    client, key, db = bare.stream(sock), SigningKey(bytes(SEED_BYTES)), bare.connect(path)
    db.row_factory = sqlite3.Row
    [message], [delivery] = (db.execute(f"SELECT * FROM {table}") for table in ("messages", "deliveries"))
    message, delivery, first = dict(message), dict(delivery), records.read(message["record"])
    seq = message["seq"]
    async for frame in client:
        _, _, caller, fields = codec.unpack(frame[wire.HEADER_BYTES :])
        codec.shape(caller, Caller)
        [draft], seq, now = codec.shape(fields, Send).drafts, seq + 1, time.time_ns() // 1_000_000
        db.execute("BEGIN IMMEDIATE")
        assert not db.execute("SELECT seq FROM messages WHERE id = ?", [draft.id]).fetchall()
        [[mailbox]] = db.execute("SELECT id FROM mailboxes WHERE name = ? AND removed = 0", [draft.to])
        signed = records.sign(replace(first, id=draft.id, body=draft.text, sent_at=now), key)
        new = {"seq": seq, "id": draft.id, "digest": records.digest(signed), "record": signed}
        _add(db, "messages", message | new)
        _add(db, "deliveries", delivery | {"message": seq, "arrival": seq, "mailbox": mailbox})
        db.execute("UPDATE tallies SET unread = unread + 1")
        db.execute("COMMIT")
        answer = {"data": [result | {"id": draft.id, "thread": draft.id}]}
        await client.send_all(wire.with_length(codec.encode(answer)))


def _add(db, table, row):
    db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", list(row.values()))
