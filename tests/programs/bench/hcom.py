"""The peer: two hcom devices, `ann` and `bob`, relayed by a Mosquitto of our own on loopback."""

import json
import os
import re
import socket
import subprocess
import time

from tests.programs.bench.stage import listens
from tests.programs.bench.timing import await_rest, run, since, timed
from tests.support.machines import eventually

_PORT = 1883


class _Device:
    def __init__(self, home, name):
        home.mkdir()
        self._home = home
        self._env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        self.run("start", "--as", name)

    def run(self, *arguments):
        return run(["hcom", *arguments], self._env, self._home)

    def start(self, *arguments):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return subprocess.Popen(["hcom", *arguments], env=self._env, cwd=self._home, text=True, **streams)

    def statuses(self):
        return {agent["name"]: agent["status"] for agent in json.loads(self.run("list", "--json"))}


class Hcom:
    """Each method takes one sample, in milliseconds unless it says otherwise."""

    def __init__(self, stage):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "hcom must not reach a public broker"
        folder = stage.folder / "hcom"
        folder.mkdir()
        config = folder / "mosquitto.conf"
        config.write_text(f"listener {_PORT} 127.0.0.1\nallow_anonymous true\nuser root\nlog_dest none\n")
        # It warns of running as root, which is the only user that a user namespace has.
        broker = stage.enter_context(subprocess.Popen(["mosquitto", "-c", config], stderr=subprocess.DEVNULL))
        stage.callback(broker.kill)
        eventually(lambda: listens(_PORT))

        self._ann, self._bob = _Device(folder / "ann", "ann"), _Device(folder / "bob", "bob")
        for device in (self._ann, self._bob):
            stage.callback(device.run, "relay", "daemon", "stop")
        invitation = self._ann.run("relay", "new", "--broker", f"mqtt://127.0.0.1:{_PORT}")
        self._bob.run("relay", "connect", re.search(r"relay connect (\S+)", invitation)[1])
        [bob] = eventually(lambda: [name for name in self._ann.statuses() if name.startswith("bob:")])
        self._send = ("send", f"@{bob}", "--name", "ann", "--")
        self._listen = ("listen", "--name", "bob", "--json", "--timeout", "30")

    def latency(self, text):
        """From starting `hcom send` to the output of a `hcom listen` that was already blocked."""
        with self._bob.start(*self._listen) as listener:
            eventually(lambda: self._bob.statuses()["bob"] == "listening")
            await_rest()
            start = time.monotonic()
            with self._ann.start(*self._send, text):
                line = listener.stdout.readline()
                elapsed = since(start)
        assert json.loads(line)["text"] == text
        return elapsed

    def send(self, text):
        elapsed = timed(self._ann.run, *self._send, text)
        self._bob.run(*self._listen)
        return elapsed

    def fetch(self, text):
        self._ann.run(*self._send, text)
        eventually(lambda: text in self._recent(1))
        await_rest()
        return timed(self._bob.run, *self._listen)

    def inbox(self):
        """hcom has no inbox. Listing the latest messages is the nearest thing."""
        return timed(self._recent, 10)

    def rate(self, texts):
        """Messages a second. hcom has no batch, so each is a process."""
        start, missing = time.monotonic(), set(texts)
        for text in texts:
            self._ann.run(*self._send, text)
        while missing:
            missing -= {json.loads(line)["text"] for line in self._bob.run(*self._listen).splitlines()}
        return len(texts) / (time.monotonic() - start)

    def _recent(self, count):
        return self._bob.run("events", "--type", "message", "--last", str(count))
