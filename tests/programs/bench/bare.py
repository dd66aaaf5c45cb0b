"""Floors that have a daemon's shape and none of its rules: a commit, an echo, a signed store and a relay.

The servers run on trio in processes of their own. Each takes one read for one message, and parses nothing.
"""

import contextlib
import functools
import multiprocessing
import socket
import sqlite3
import ssl
import time

import trio
from nacl.signing import SigningKey

from ax.protocol.ids import new_id
from crypto.identity import create_identity
from tests.programs.bench.timing import since, timed

_READ_BYTES = 64 * 1024
_spawn = multiprocessing.get_context("spawn")


def commit(stage):
    """Return a sampler of what it takes to store a text."""
    db = stage.enter_context(contextlib.closing(_store(stage.folder / "bare.db")))
    return lambda text: timed(_insert, db, text.encode())


def echo(stage):
    """Return a sampler of a frame's round trip from a blocking client."""
    return _round_trips(stage, _echo)


def signed_store(stage, store):
    """Return a sampler of a frame's round trip to a server that signs it, and commits it in ax's schema.

    `store` has one unread message. The server copies its rows for each new one, in a store of its own.
    """
    copy = stage.folder / "copy.db"
    with contextlib.closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as source:
        source.execute("VACUUM INTO ?", [str(copy)])
    return _round_trips(stage, _sign_and_store, copy)


def _round_trips(stage, server, *arguments):
    ours, theirs = _socket_pair(stage)
    _start(stage, server, theirs, *arguments)

    def round_trip(frame):
        ours.sendall(frame)
        assert ours.recv(_READ_BYTES) == frame

    return functools.partial(timed, round_trip)


def relay(stage):
    """Return a sampler of a text's way to a blocked reader, through two servers that each commit it."""
    (sender, inlet), (outlet, reader) = _socket_pair(stage), _socket_pair(stage)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = stage.enter_context(socket.create_connection(listener.getsockname()))
        far = stage.enter_context(listener.accept()[0])
    arrivals, theirs = _spawn.Pipe(duplex=False)
    _start(stage, _first_hop, inlet, near, stage.folder / "near.db")
    _start(stage, _second_hop, far, outlet, stage.folder / "far.db", create_identity(stage.folder).path)
    stage.keep(_spawn.Process(target=_keep_reading, args=(reader, theirs)))
    theirs.close()

    def sample(text):
        start = time.monotonic()
        sender.sendall(text.encode())
        end, body = arrivals.recv()
        assert body == text.encode()
        return since(start, end)

    return sample


def _socket_pair(stage):
    return [stage.enter_context(end) for end in socket.socketpair()]


def _start(stage, server, *arguments):
    stage.keep(_spawn.Process(target=trio.run, args=(server, *arguments)))


def _stream(sock):
    return trio.SocketStream(trio.socket.from_stdlib_socket(sock))


async def _echo(sock):
    client = _stream(sock)
    async for frame in client:
        await client.send_all(frame)


async def _sign_and_store(sock, path):
    client, signer, db = _stream(sock), SigningKey.generate(), _connect(path)
    db.row_factory = sqlite3.Row
    [message], [delivery] = (db.execute(f"SELECT * FROM {table}") for table in ("messages", "deliveries"))
    seq = message["seq"]
    async for frame in client:
        seq += 1
        db.execute("BEGIN IMMEDIATE")
        _add(db, "messages", dict(message, seq=seq, id=new_id("m"), record=bytes(signer.sign(frame))))
        _add(db, "deliveries", dict(delivery, message=seq, arrival=seq))
        db.execute("UPDATE tallies SET unread = unread + 1")
        db.execute("COMMIT")
        await client.send_all(frame)


def _add(db, table, row):
    db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", list(row.values()))


async def _first_hop(inlet, link, path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    await _pass_on(_stream(inlet), trio.SSLStream(_stream(link), context), path)


async def _second_hop(link, outlet, path, key_file):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key_file)
    await _pass_on(trio.SSLStream(_stream(link), context, server_side=True), _stream(outlet), path)


async def _pass_on(source, sink, path):
    db = _store(path)
    async for message in source:
        _insert(db, message)
        await sink.send_all(message)


def _keep_reading(sock, arrivals):
    while body := sock.recv(_READ_BYTES):
        arrivals.send((time.monotonic(), body))


def _connect(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return db


def _store(path):
    db = _connect(path)
    db.execute("CREATE TABLE messages (record)")
    return db


def _insert(db, record):
    db.execute("INSERT INTO messages VALUES (?)", [record])
