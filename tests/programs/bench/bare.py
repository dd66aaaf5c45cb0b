"""Floors that have a daemon's shape and none of its rules: a commit, an echo and a relay.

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

from crypto.identity import create_identity
from tests.programs.bench.timing import since, timed
from transport.connections.tls import joiner_context

_READ_BYTES = 64 * 1024
_spawn = multiprocessing.get_context("spawn")


def commit(stage):
    """Return a sampler of what it takes to store a text."""
    db = stage.enter_context(contextlib.closing(_store(stage.folder / "bare.db")))
    return lambda text: timed(_insert, db, text.encode())


def echo(stage):
    """Return a sampler of a frame's round trip from a blocking client."""
    sock = connected(stage, _echo)

    def round_trip(frame):
        sock.sendall(frame)
        assert sock.recv(_READ_BYTES) == frame

    return functools.partial(timed, round_trip)


def connected(stage, server, *arguments):
    """Start a server on one end of a Unix socket, and return the other end."""
    ours, theirs = _socket_pair(stage)
    _start(stage, server, theirs, *arguments)
    return ours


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


def stream(sock):
    return trio.SocketStream(trio.socket.from_stdlib_socket(sock))


async def _echo(sock):
    client = stream(sock)
    async for frame in client:
        await client.send_all(frame)


async def _first_hop(inlet, link, path):
    await _pass_on(stream(inlet), trio.SSLStream(stream(link), joiner_context()), path)


async def _second_hop(link, outlet, path, key_file):
    tls = trio.SSLStream(stream(link), server_context(key_file), server_side=True)
    await _pass_on(tls, stream(outlet), path)


def server_context(key_file):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key_file)
    return context


async def _pass_on(source, sink, path):
    db = _store(path)
    async for message in source:
        _insert(db, message)
        await sink.send_all(message)


def _keep_reading(sock, arrivals):
    while body := sock.recv(_READ_BYTES):
        arrivals.send((time.monotonic(), body))


def connect(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return db


def _store(path):
    db = connect(path)
    db.execute("CREATE TABLE messages (record)")
    return db


def _insert(db, record):
    db.execute("INSERT INTO messages VALUES (?)", [record])
