"""These steps make things go wrong: with a process, a disk, the network or a clock."""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

import trio

from crypto import records
from tests.programs.simulation.scene import DAY, HOUR


def _copy_home(home, to):
    """Copy what is committed. The store is read as a database, since it may be in a transaction."""
    shutil.copytree(home, to, ignore=shutil.ignore_patterns("store.db*"))
    with (
        contextlib.closing(sqlite3.connect(home / "store.db")) as store,
        contextlib.closing(sqlite3.connect(to / "store.db")) as copy,
    ):
        store.backup(copy)


class Faults:
    def __init__(self, scene):
        self._scene, self._rng, self._checker = scene, scene.rng, scene.checker

    async def crash(self, host):
        """Kill the host now, or around one of its next commits."""
        self._scene.note("crash", host.name)
        if self._rng.random() < 0.7:
            host.fates += [None] * self._rng.randint(0, 3) + [self._rng.choice(["die before", "die after"])]
        elif host.up:
            host.die()

    async def roll_back(self, host):
        """Take a snapshot of the host's home as it runs, and later put that back."""
        with tempfile.TemporaryDirectory(dir=host.cluster.folder) as folder:
            snapshot, back = Path(folder, "home"), trio.Event()
            _copy_home(Path(host.home.root), snapshot)
            await trio.sleep(self._rng.choice([0.5, 5, 30]))
            if not host.up:
                return

            def put_back():
                with contextlib.ExitStack() as witnesses:
                    for checker in (self._checker, *self._scene.witnesses):
                        witnesses.enter_context(checker.going_back(host.name))
                    shutil.rmtree(host.home.root)
                    shutil.copytree(snapshot, host.home.root)
                host.cluster.forget_frames_of(host)
                self._scene.note("roll back", host.name)
                self._scene.tally["rollbacks"] += 1
                back.set()

            host.while_down.append(put_back)
            host.die()
            await back.wait()

    async def fail_commits(self, host):
        self._scene.note("fail commits", host.name)
        if self._rng.random() < 0.6:
            host.fates += self._rng.choices([None, "fail"], k=4)
            return
        host.disk_full = True
        await trio.sleep(self._rng.choice([0.5, 10, 60]))
        host.disk_full = False

    async def partition(self, host):
        other = self._scene.other(host)
        self._scene.note("partition", host.name, other.name)
        self._scene.tally["partitions"] += 1
        self._rng.choice([self._scene.cluster.net.partition] * 3 + [self._scene.cluster.net.block_dials])(
            host.ip, other.ip
        )

    async def heal(self, host):
        for other in self._scene.hosts:
            if not self._scene.routes.keeps_apart(host, other):
                self._scene.cluster.net.heal(host.ip, other.ip)

    async def cut(self, host):
        self._scene.cluster.net.cut(host.ip, self._scene.other(host).ip)

    async def lose_frames(self, _):
        self._scene.cluster.losing = 0.2
        await trio.sleep(self._rng.choice([1, 10]))
        self._scene.cluster.losing = 0

    async def repeat_frame(self, _):
        """Any frame ever sent comes again, out of its turn, even if it was lost the first time."""
        if self._scene.cluster.frames:
            await self.stray(*self._rng.choice(self._scene.cluster.frames[self._rng.choice([0, -10]) :]))

    async def stray(self, source, target, signed):
        if target.up and source.id in target.core.reach.paired:
            for message_id in self.missing(target, signed):
                self._checker.mail[message_id].unordered = True
            self._scene.note("repeat", source.name, target.name, len(signed))
            self._scene.tally["repeated frames"] += 1
            with contextlib.suppress(records.ProtocolError), target.serving():
                await source.offer(target, *signed)

    def missing(self, host, signed):
        mail = [record for record in map(records.read, signed) if isinstance(record, records.Message)]
        judged = [one.id for one in mail if one.id in self._checker.mail]
        return [one for one in judged if not self._checker.has_arrived(one, host.name)]

    async def jump_clock(self, host):
        """One host sleeps or has its clock set, or time passes for all."""
        seconds = self._rng.choice([-HOUR, 60, HOUR, DAY, 71 * HOUR, 4 * DAY])
        self._scene.note("jump", host.name, seconds)
        self._scene.tally["clock jumps"] += 1
        for one in [host] if self._rng.random() < 0.5 else self._scene.hosts:
            one.now()
            one.skew += seconds
            for message_id, (origin, *_) in self._scene.senders.items():
                if origin is one and seconds < 0 and self._checker.mail[message_id].ended is None:
                    self._checker.mail[message_id].deadline += 1000 * seconds
