"""What one row runs on: fresh hosts, sessions and clients, all ended with the row."""

import contextlib
import random
import re
import shutil
import socket
import string
from pathlib import Path

from ax import Client
from tests.support.lan import Lan
from tests.support.machines import Machines, eventually
from tests.support.standins.agents import Agent

KIB = 1024

_random = random.Random(0)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 9))) for _ in range(5000)]


def prose(size=100):
    """New each time, since ax takes an agent's repeated text for a mistake."""
    return " ".join(_random.choices(_WORDS, k=size // 3 + 1))[: size - 1] + "."


def megabytes(pid, field):
    """`VmRSS` is the resident memory now, and `VmHWM` its peak."""
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * KIB / 1e6


def listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def catch_up_index(client):
    """A search does at once what the daemon would do in the next pause, during another's sample."""
    client.search("anything")


class Stage(contextlib.ExitStack):
    def __init__(self, folder, empty_store, quick):
        super().__init__()
        folder.mkdir()
        self.callback(shutil.rmtree, folder)
        self.folder = folder
        self.empty_store = empty_store
        self._quick = quick
        self._machines = self.enter_context(contextlib.closing(Machines(folder, empty_store)))

    def size(self, full, quick):
        return quick if self._quick else full

    def keep(self, process):
        process.start()
        self.callback(process.join)
        self.callback(process.kill)

    def host(self, name, **env):
        host = self._machines.new(name, **env)
        host.home.mkdir(mode=0o700, exist_ok=True)  # A host of an earlier release has none yet.
        # The loop brake would take the samples for two agents in a loop.
        (host.home / "config.toml").write_text("wake_burst = 1000000\n")
        return host

    def pair(self, names="ab"):
        """Two hosts, linked over loopback."""
        a, b = pair = [self.host(name) for name in names]
        a.trust(b)
        b.trust(a)
        await_links(pair)
        return pair

    def lan(self, count):
        """Unpaired hosts with the default settings, mDNS included, each in a network namespace."""
        lan = self.enter_context(Lan())
        places = [lan.host(f"10.7.0.{number + 1}") for number in range(count)]
        return [
            self._machines.new(f"h{number}", prefix=place.prefix, AX_LISTEN="", AX_MDNS="")
            for number, place in enumerate(places)
        ]

    def client(self, host, name):
        """Of a new mailbox that has no session."""
        workspace = host.cwd / name
        workspace.mkdir()
        assert host.pid, "a daemon that this client started would not have the host's environment"
        client = self.enter_context(Client(workspace, home=host.home))
        client.setup(name)
        return client

    def session(self, host, name):
        """A stand-in for Claude Code, with a new mailbox."""
        workspace = host.cwd / name
        workspace.mkdir()
        session = self.enter_context(Agent(host, workspace))
        session.set_up(name)
        return session


def await_links(hosts):
    for host in hosts:
        eventually(lambda host=host: all(peer["connected"] for peer in host.ax("peer", "list")["items"]), 120)
