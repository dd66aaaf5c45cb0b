"""Two real daemons on the memory network, driven from code that is not async, as a fuzzer's is."""

import contextlib
import itertools
import logging
import queue
import tempfile
import threading
from pathlib import Path

import trio
import trio.testing

from ax.protocol.ids import new_id
from ax.protocol.requests import hosts, queues
from axd.store.migrations.__main__ import upgrade
from tests.support.cluster import Cluster

_INPUTS_A_WORLD = 100  # inputs remove peers and mailboxes, after which little can be reached


class World:
    """`here` is under test, and has a queue. Its `ann` and `there`'s `bob` have each asked the other."""

    async def build(self, cluster):
        self.here, self.there = await cluster.paired("here", "there")
        self.ann, self.bob = await self.here.agent("ann"), await self.there.agent("bob")
        await self.here.call(queues.CreateQueue("jobs"))
        ours = await self.ann.send("there/bob", request=True)
        theirs = await self.bob.send("here/ann", request=True, files=[("a.txt", b"file")])
        await self.ann.fetch(theirs["id"])
        self.names = {
            "$here": self.here.id,
            "$there": self.there.id,
            "$ours": ours["id"],
            "$theirs": theirs["id"],
            "$card": (await self.there.call(hosts.OwnCard()))["card"],
        }
        self._prepared = set()
        return self

    async def prepare(self, step):
        """Take a step that only some targets need, unless this world has had it."""
        if step not in self._prepared:
            self._prepared.add(step)
            await step(self)

    def filled(self, value):
        """Keys and IDs differ from run to run, so inputs name them as `$here`, `$ours`, `$new` and so on."""
        if isinstance(value, dict):
            return {key: self.filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item) for item in value]
        if isinstance(value, str):
            return new_id("m") if value == "$new" else self.names.get(value, value)
        return value


class _Faults(logging.Handler):
    """What an error boundary caught and logged."""

    def __init__(self):
        super().__init__()
        self.caught = []

    def emit(self, record):
        if record.exc_info:
            self.caught.append(record.exc_info[1])


class Rig:
    def __init__(self):
        self._inputs, self._results = queue.SimpleQueue(), queue.SimpleQueue()
        self._thread = None
        self._faults = _Faults()

    def run(self, target, data):
        """Raises what the target raised, what a daemon logged as a fault, or what ended one."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, daemon=True)
            self._thread.start()
        self._inputs.put((target, data))
        if error := self._results.get():
            self._thread.join()
            self._thread = None
            raise error

    def close(self):
        if self._thread is not None:
            self._inputs.put(None)
            self._thread.join()
            self._thread = None

    def _serve(self):
        logging.getLogger().addHandler(self._faults)
        try:
            with tempfile.TemporaryDirectory() as folder:
                trio.run(self._worlds, Path(folder), clock=trio.testing.MockClock(autojump_threshold=0))
        except BaseException as error:
            self._results.put(error)
        finally:
            self._faults.caught.clear()
            logging.getLogger().removeHandler(self._faults)

    async def _worlds(self, folder):
        upgrade(str(folder / "empty.db"))
        # Waiting for an input blocks trio's thread on purpose, or its clock would jump meanwhile.
        inputs = iter(self._inputs.get, None)
        for first in inputs:
            with tempfile.TemporaryDirectory(dir=folder) as own:
                async with trio.open_nursery() as nursery:
                    world = await World().build(Cluster(nursery, Path(own), folder / "empty.db"))
                    for count, (target, data) in enumerate(itertools.chain([first], inputs), 1):
                        await self._try(world, target, data)
                        if count == _INPUTS_A_WORLD:
                            break
                    else:
                        inputs = iter(())
                    nursery.cancel_scope.cancel()

    async def _try(self, world, target, data):
        with contextlib.suppress(trio.TooSlowError), trio.fail_after(30):  # a request may be one that waits
            await target(world, data)
        await trio.sleep(0.01)
        assert (await world.here.call(hosts.DaemonStatus()))["running"]
        if self._faults.caught:
            raise self._faults.caught[0]
        self._results.put(None)
