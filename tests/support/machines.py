"""Real `ax` commands and real daemons, each machine with a fresh HOME and an environment made from nothing.

def test_something(machines):
    a, b = machines.paired("a", "b")
    ann, bob = a.agent("ann"), b.agent("bob")
    sent = ann.ax("send", "b/bob", "hello")
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from ax import Client
from ax.daemon.dialing import dial
from ax.protocol.errors import AxError
from ax.protocol.paths import Home
from platforms import processes

BIN = Path(sys.executable).parent
ERROR_FIELDS = {"code", "message", "hint", "retry", "stored", "next", "id"}


def eventually(condition, seconds=30):
    """The first true result of a condition."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return result


class Shell:
    """Runs `ax` in one folder of one machine."""

    def __init__(self, machine, cwd):
        self.machine = machine
        self.cwd = cwd

    def start(self, *arguments, env=None, **popen):
        command = [*self.machine.prefix, str(self.machine.bin / "ax"), *map(os.fspath, arguments)]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            command, env=self.machine.env | (env or {}), **{"cwd": self.cwd, **streams, **popen}
        )
        self.machine.started.append(process)
        return process

    def run(self, *arguments, stdin=b"", **more):
        """Text output, whatever the exit status."""
        process = self.start(*arguments, **more)
        out, err = process.communicate(stdin, timeout=120)
        assert b"Traceback" not in err, err.decode()
        return subprocess.CompletedProcess(arguments, process.returncode, out.decode(), err.decode())

    def sh(self, script, env=None):
        """A line as a person would type it, whatever the exit status."""
        done = subprocess.run(
            [*self.machine.prefix, "/bin/sh", "-c", script],
            env=self.machine.env | (env or {}),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def ax(self, *arguments, env=None, **more):
        """The `data` of a command that must succeed."""
        done = self.run(*arguments, env={"AX_FORMAT": "json", **(env or {})}, **more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["data"]

    def fails(self, *arguments, status=1, env=None, **more):
        """The `error` of a command that must fail as the contract says."""
        done = self.run(*arguments, env={"AX_FORMAT": "json", **(env or {})}, **more)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        answer = json.loads(done.stderr)
        assert answer["ok"] is False
        assert answer["error"].keys() >= ERROR_FIELDS
        return answer["error"]


class Machine(Shell):
    def __init__(self, folder, name, prefix=(), bin=BIN, **env):
        super().__init__(self, folder)
        folder.mkdir()
        self.name = name
        self.prefix = list(prefix)
        self.bin = bin
        self.home = folder / ".ax"
        self.started = []
        # Bound and never listening: the daemon can share the port, and no other test is given it.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._reservation.getsockname()[1]}"
        if sys.platform != "linux":
            self._reservation.close()
        self.env = {
            "HOME": str(folder),
            "PATH": f"{bin}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "AX_HOME": str(self.home),
            "AX_NAME": name,
            "AX_LISTEN": self.address,
            "AX_MDNS": "0",
            **env,
        }

    def agent(self, name, *flags):
        workspace = self.cwd / name
        workspace.mkdir(exist_ok=True)
        shell = Shell(self, workspace)
        shell.ax("agent", "setup", "--name", name, "--workspace", workspace, *flags)
        return shell

    def client(self, agent):
        """Only while the daemon runs: one that this started would have the test's environment."""
        assert self.pid is not None
        return Client(agent=agent, home=self.home)

    def serve(self, *command):
        """Run this command as the daemon, in the foreground, and return its process once it answers."""
        process = subprocess.Popen([*self.prefix, *command], env=self.env, cwd="/", stdin=subprocess.DEVNULL)
        self.started.append(process)
        eventually(lambda: self.pid == process.pid or process.poll() is not None)
        assert process.poll() is None, "the daemon ended as it started"
        return process

    def trust(self, other, *flags):
        return self.ax("peer", "add", other.ax("peer", "card")["card"], *flags)

    def reaches(self, message_id, state):
        return eventually(
            lambda: (found := self.ax("admin", "status", message_id))["state"] == state and found
        )

    @property
    def pid(self):
        """The daemon's, by the socket's word for it."""
        with contextlib.suppress(AxError):
            if sock := dial(Home(self.env["AX_HOME"])):
                with sock:
                    return processes.peer_credentials(sock)[0]
        return None

    def kill(self):
        """`kill -9` of the daemon."""
        if pid := self.pid:
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: processes.started(pid) is None)

    def close(self):
        for process in self.started:  # first, since a waiter would start the daemon again
            with process:
                process.kill()
        self.kill()
        self._reservation.close()


class Machines:
    def __init__(self, folder, empty_store):
        self.folder = folder
        self.empty_store = empty_store
        self.all = []

    def new(self, name, *, fresh=False, **more):
        """Unless `fresh`, it is given an empty store, which saves a run of Alembic."""
        machine = Machine(self.folder / name, name, **more)
        self.all.append(machine)
        if not fresh:
            machine.home.mkdir()
            (machine.home / "store.db").write_bytes(self.empty_store.read_bytes())
        return machine

    def close(self):
        for machine in self.all:
            machine.close()

    def paired(self, *names):
        """New machines, each paired and linked with every other."""
        made = [self.new(name) for name in names]
        cards = [one.start("peer", "card") for one in made]
        cards = [process.communicate()[0].decode().strip() for process in cards]
        for one in made:
            for other, card in zip(made, cards, strict=True):
                if other is not one:
                    one.ax("peer", "add", card)
        for one in made:
            eventually(lambda one=one: all(peer["connected"] for peer in one.ax("peer", "list")["items"]))
        return made
