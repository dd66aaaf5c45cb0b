"""A floor for the rate between two hosts: ax's records, TLS and tables, and none of its rules.

The timing process signs and commits each batch, and another verifies and commits it. There is no client,
event loop, quota or history, and a receipt is one unsigned byte.
"""

import collections
import multiprocessing
import os
import shutil
import socket
import time

import msgpack

from ax.protocol.ids import new_id, new_id_beside
from axd.peers.exchange.frames import RECORDS_IN_A_FRAME, WINDOW
from axd.store import opening
from axd.store.mail import deliveries, messages
from axd.store.writer import Transaction
from crypto import records
from crypto.identity import create_identity
from crypto.keys import SEED_BYTES, HostKey
from tests.programs.bench.bare import server_context
from transport.connections.tls import joiner_context

LABEL = "a bare pair that signs, verifies, and commits a message's rows at each end"

_TO = records.Recipient(host="a" * 32, target=records.Target(name="bob"))
_RECEIPT = b"!"


def sampler(stage):
    """Return a function that sends its texts, and returns how many were delivered in a second."""
    folder = stage.folder / "bare-pair"
    folder.mkdir()
    near, far = (shutil.copy(stage.empty_store, folder / name) for name in ("near.db", "far.db"))
    key, key_file = HostKey(os.urandom(SEED_BYTES)), create_identity(folder).path
    context = joiner_context()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        spawn = multiprocessing.get_context("spawn")
        stage.keep(spawn.Process(target=_receive, args=(listener, key_file, key.public, far)))
        link = stage.enter_context(context.wrap_socket(socket.create_connection(listener.getsockname())))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    tx = _transaction(stage.enter_context(opening.connect(str(near))))

    def sample(texts):
        start, in_flight = time.monotonic(), collections.deque()
        for first in range(0, len(texts), RECORDS_IN_A_FRAME):
            signed = _signed(key, texts[first : first + RECORDS_IN_A_FRAME])
            tx.driver.execute("BEGIN IMMEDIATE")
            if len(in_flight) == WINDOW:
                _take_receipt(tx, link, in_flight.popleft())
            in_flight.append(_insert(tx, signed, "waiting", expires_at=0))
            tx.driver.execute("COMMIT")
            link.sendall(msgpack.packb([record for _, record in signed]))
        for rows in in_flight:
            _take_receipt(tx, link, rows)
        return len(texts) / (time.monotonic() - start)

    return sample


def _signed(key, texts):
    first = new_id("m")
    unsigned = (
        records.Message(by=key.id, id=new_id_beside(first), to=(_TO,), sent_at=0, body=text) for text in texts
    )
    return [(message, records.sign(message, key)) for message in unsigned]


def _take_receipt(tx, link, rows):
    assert link.recv(1) == _RECEIPT
    seqs = rows[0].message, rows[-1].message
    tx.driver.execute("UPDATE deliveries SET state = 'delivered' WHERE message BETWEEN ? AND ?", seqs)


def _receive(listener, key_file, host_key, path):
    link = server_context(key_file).wrap_socket(listener.accept()[0], server_side=True)
    tx = _transaction(opening.connect(str(path)))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for frame in msgpack.Unpacker(link):
        verified = [(records.authenticate(record, lambda _: host_key)[0], record) for record in frame]
        tx.driver.execute("BEGIN IMMEDIATE")
        _insert(tx, verified, "delivered", mailbox="bob", unread=True, notice="owed")
        tx.driver.execute("COMMIT")
        link.sendall(_RECEIPT)


def _transaction(db):
    return Transaction(db, db.connection.driver_connection, 0)


def _insert(tx, signed, state, **fields):
    heads, rows = [], []
    for seq, (message, record) in enumerate(signed, messages.last_number(tx) + 1):
        named, attention = (message.id, message.by, "mailbox", "ann"), message.attention
        sizes = len(record), 0, 0, records.digest(record)
        heads.append(
            (messages.Head(seq, *named, "ann", None, None, None, attention, False, None, *sizes), record)
        )
        place = seq, 0, _TO.host, _TO.target, _TO.role, None, seq
        rows.append(deliveries.Delivery(*named, attention, *place, True, False, state, 0, False, **fields))
    messages.insert(tx, heads)
    deliveries.insert(tx, rows)
    return rows
