"""One host of a chaos run: its daemon's process, its clients, its firewall and its disk."""

import contextlib
import errno
import json
import os
import sqlite3
import subprocess
import time

import trio

from ax.calls.connection import LOST, Connection
from ax.daemon import service
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from ax.protocol.requests import Caller
from tests.support import needs
from tests.support.machines import Machine
from tests.support.postgres import PASSWORD
from transport import backoff

PATIENCE_SECONDS = 1.5 * backoff.LONGEST
PASSWORD_VARIABLE = "HUB_PASSWORD"
NO_SPACE = ("disk_full", "file_error")


class Failed(Exception):
    """The run cannot go on, or has not shown what it set out to."""


async def until(what, condition, pause=0.05):
    """The first true result of an async condition."""
    with trio.move_on_after(PATIENCE_SECONDS):
        while not (result := await condition()):
            await trio.sleep(pause)
        return result
    raise Failed(f"waited {PATIENCE_SECONDS:.0f} s for {what}")


async def until_none(what, count, pause=0.05):
    """Wait until a count is down to zero, for as long as it goes on falling."""

    async def has_fallen():
        return (now := count()) < left and [now]

    left = count()
    while left > 0:
        await trio.sleep(pause)
        [left] = await until(what, has_fallen, pause)


def sent_by(hosts):
    """Match packets by hardware address, which also covers IPv6 and multicast."""
    return f"ether saddr {{ {', '.join(host.port.mac for host in hosts)} }}"


class _Connection(Connection):
    """Starts no daemon, since that one would be outside its host's network."""

    def connect(self, *, start=True):
        if not super().connect(start=False):
            raise AxError("daemon_lost", "No daemon listens.", stored=None)
        return True


class Client:
    """One connection, for one task."""

    def __init__(self, host, agent):
        self._host = host
        self.cut_off_at = None  # the last kill that the last call met, as the store writes times
        self._connection = _Connection(host.home, Caller(str(host.workspace), {}, agent=agent))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.abort()

    async def once(self, request):
        return await trio.to_thread.run_sync(
            lambda: self._connection.call(request, repeatable=False), abandon_on_cancel=True
        )

    async def call(self, request):
        """Make the same request, with the same IDs, until it meets no injected fault."""
        host, self.cut_off_at = self._host, None
        while True:
            while not host.running.is_set():  # it may be killed again before this task has its turn
                await host.running.wait()
            era = host.era
            try:
                return await self.once(request)
            except AxError as error:
                if host.undisturbed_since(era) or error.code not in LOST + NO_SPACE:
                    raise
                if error.code in LOST:
                    self.cut_off_at = host.killed_at
                    host.tally[f"{type(request).__name__} requests cut off by a kill"] += 1
                else:
                    host.tally["requests refused for a full disk"] += 1
                    await host.roomy.wait()


class Host:
    def __init__(self, name, folder, logs, port, tally):
        """`port` is its place on the LAN."""
        self.name = name
        self.port = port
        self.tally = tally
        variables = {"AX_LISTEN": "", "AX_MDNS": "", PASSWORD_VARIABLE: PASSWORD}
        self.machine = Machine(folder / name, name, prefix=port.prefix, **variables)
        self.machine.home.mkdir()
        self.home = Home(self.machine.home)
        self.workspace = self.machine.cwd / "workspace"
        self.workspace.mkdir()
        self.log = logs / f"{name}.log"
        self.log.write_bytes(b"")
        self.era = 0  # grows with each fault that may cut a request short
        self.kills = 0
        self.spared = 0  # how many faults need this daemon to live through them
        self.running = trio.Event()
        self.roomy = trio.Event()
        self.roomy.set()
        self._ballast = self.machine.home / "ballast"

    def client(self, agent=None):
        return Client(self, agent)

    async def call(self, request):
        with self.client() as client:
            return await client.call(request)

    def undisturbed_since(self, era):
        return era == self.era and self.roomy.is_set()

    # The daemon

    async def keep_running(self):
        command = [*self.port.prefix, *service.COMMAND]
        with self.log.open("ab") as log:
            while True:
                self.process = await trio.lowlevel.open_process(
                    command, env=self.machine.env, cwd="/", stdin=subprocess.DEVNULL, stderr=log
                )
                try:
                    await until(f"the daemon of {self.name} to start", self._has_started)
                    self.running.set()
                    status = await self.process.wait()
                finally:
                    self.process.kill()
                    with trio.CancelScope(shield=True):
                        await self.process.wait()
                if self.running.is_set():
                    last = self.log.read_text().splitlines()[-15:]
                    raise Failed("\n".join([f"the daemon of {self.name} ended with {status}", *last]))

    async def _has_started(self):
        return self.process.poll() is not None or self.machine.pid == self.process.pid

    def kill(self):
        self.era += 1
        self.kills += 1
        self.running = trio.Event()
        self.process.kill()
        self.killed_at = 1000 * time.time()

    def last_write(self):
        return os.stat(f"{self.home.store}-wal").st_mtime_ns

    def sql(self, statement, *values, mode="ro"):
        uri = f"file:{self.home.store}?mode={mode}"
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)) as store:
            return store.execute(statement, values).fetchall()

    # The network

    async def drop_for_good(self, senders):
        await self._nft(
            "table inet apart { chain apart { type filter hook input priority -1; "
            f"{sent_by(senders)} drop; }}; }}"
        )

    @contextlib.asynccontextmanager
    async def dropping(self, hook, match):
        """Drop the packets that match."""
        await self._nft(
            f"table inet chaos {{ counter dropped {{}}; chain faults {{ type filter hook {hook} priority 0; "
            f"{match} counter name dropped drop; }}; }}"
        )
        yield
        await self._nft("delete table inet chaos")

    async def dropped(self):
        listed = json.loads(await self._nft("list counter inet chaos dropped", "--json"))
        return listed["nftables"][-1]["counter"]["packets"]

    async def _nft(self, command, *flags):
        argv = [*self.port.prefix, needs.program("nft"), *flags, command]
        return (await trio.run_process(argv, capture_stdout=True)).stdout

    # The disk

    def use_small_disk(self, size):
        mount = [needs.program("mount"), "-t", "tmpfs", "-o", f"size={size}", "small", self.home.root]
        subprocess.run(mount, check=True)

    def fill_disk(self):
        self.era += 1
        if self.roomy.is_set():
            self.roomy = trio.Event()
        with self._ballast.open("ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free_disk(self):
        self._ballast.unlink()
        self.era += 1
        self.roomy.set()
