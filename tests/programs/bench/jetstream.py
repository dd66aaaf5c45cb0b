"""The yardstick for storing mail: a NATS server on loopback, whose stream syncs each message to disk."""

import asyncio
import json
import os
import subprocess
import time
import urllib.request

import nats
from nats.js.api import StorageType

from tests.programs.bench.stage import listens
from tests.programs.bench.timing import since
from tests.support.machines import eventually

_PORT, _MONITOR_PORT = 4222, 8222
_SUBJECT = "mail"
# `send_many` has this many messages on their way at a time.
_WINDOW = 256


class JetStream:
    """The clock is read inside the event loop, so that entering the loop is not charged to NATS."""

    def __init__(self, stage):
        config = stage.folder / "nats.conf"
        config.write_text(
            f"listen: 127.0.0.1:{_PORT}\nhttp: 127.0.0.1:{_MONITOR_PORT}\n"
            f'jetstream {{ store_dir: "{stage.folder}", sync_interval: always }}\n'
        )
        command = [os.environ["NATS_SERVER"], "--config", config, "--log", stage.folder / "nats.log"]
        stage.callback(stage.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: listens(_PORT) and listens(_MONITOR_PORT))
        with urllib.request.urlopen(f"http://127.0.0.1:{_MONITOR_PORT}/varz") as report:
            assert json.load(report)["jetstream"]["config"].get("sync_always"), "NATS would not sync"

        self._run = stage.enter_context(asyncio.Runner()).run
        connection = self._run(nats.connect(f"nats://127.0.0.1:{_PORT}"))
        stage.callback(lambda: self._run(connection.close()))
        self._stream = connection.jetstream()
        self._run(self._stream.add_stream(name=_SUBJECT, storage=StorageType.FILE))

    def publish(self, text):
        """Return the milliseconds until the server has acknowledged one message."""

        async def sample():
            start = time.monotonic()
            await self._stream.publish(_SUBJECT, text.encode())
            return since(start)

        return self._run(sample())

    def rate(self, texts):
        """Return the messages a second. Each is acknowledged, and a window waits for the one before it."""

        async def sample():
            start, stored = time.monotonic(), set()
            for first in range(0, len(texts), _WINDOW):
                window = texts[first : first + _WINDOW]
                pending = [await self._stream.publish_async(_SUBJECT, text.encode()) for text in window]
                stored.update(ack.seq for ack in await asyncio.gather(*pending))
            assert len(stored) == len(texts)
            return len(texts) / (time.monotonic() - start)

        return self._run(sample())
