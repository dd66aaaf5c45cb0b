"""A stand-in for Claude Code, for tests that need a session but not the real program.

It is a process of its own, with a real record and a real inbox, so ax finds, identifies and wakes it unaided.
This file is also that process's program, and so imports only the standard library.

    with StandInClaude(home, workspace) as claude:
        claude.run(["ax", "agent", "setup"], env={"AX_HOME": ...})
        assert "ax messages fetch" in claude.wait_for_notices(1)[0]
"""

import concurrent.futures
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

PATIENCE = 30


class StandInClaude:
    """`env` is added to the environment of its commands. `record` overrides fields of its record."""

    def __init__(self, home, workspace, *, env=None, session=None, config=None, flags=(), **record):
        self.workspace = Path(workspace)
        self.config = Path(config or Path(home, ".claude"))
        # pytest's temporary folders are too long for a socket's address.
        self._sockets = Path(tempfile.mkdtemp(prefix="ax-", dir="/tmp"))
        self.env = {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        self.env |= {"CLAUDE_CONFIG_DIR": str(config)} if config else {}
        self.env |= {name: str(value) for name, value in (env or {}).items()}
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.config, self._sockets, *flags],
            cwd=workspace,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._process.stdout.readline()
        self.pid = self._process.pid
        self.id = session or str(uuid.uuid4())
        self.inbox = self._sockets / f"{self.pid}.sock"
        self.record_file = self.config / "sessions" / f"{self.pid}.json"
        self.update(sessionId=self.id, **record)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    @property
    def frames(self):
        """The frames that reached the model, as they were sent."""
        return self._call("frames", count=0)

    @property
    def notices(self):
        return self.wait_for_notices(0)

    def wait_for_notices(self, count):
        """The texts of all that reached the model, once there are at least `count`."""
        frames = self._call("frames", count=count)
        assert len(frames) >= count, f"expected {count} notices, and got {frames}"
        return ["\n".join(frame["message"]["content"].split("\n")[1:-1]) for frame in frames]

    def update(self, **fields):
        """Rewrite the record. A field that is None is left out."""
        self._call("update", fields=fields)

    def set_status(self, status, waiting_for=None):
        self.update(status=status, waitingFor=waiting_for)

    def clear(self):
        self.id = str(uuid.uuid4())
        self.update(sessionId=self.id)

    def hold(self):
        """Hold what arrives from now on, as in bypass mode."""
        self._call("hold")

    def release(self, status="delivered"):
        """Stop holding. What was held is `delivered`, or else `denied` or `expired`."""
        self._call("release", status=status)

    def run(self, argv, *, input="", env=None, cwd=None):
        """Run a command as its child, with the variables that the shell tool and hooks get."""
        env = {name: str(value) for name, value in (env or {}).items()}
        argv = list(map(str, argv))
        result = self._call("run", argv=argv, input=input, env=env, cwd=str(cwd or self.workspace))
        return subprocess.CompletedProcess(argv, *result)

    def start(self, argv, **options):
        """As `run`, but return a future at once."""
        executor = concurrent.futures.ThreadPoolExecutor(1)
        future = executor.submit(self.run, argv, **options)
        executor.shutdown(wait=False)
        return future

    def kill(self):
        """Like `kill -9`, this leaves the record and the socket behind. Its commands die too."""
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        with self._process:
            self._process.wait()

    def close(self):
        self.kill()
        self.record_file.unlink(missing_ok=True)
        shutil.rmtree(self._sockets, ignore_errors=True)

    def _call(self, method, **arguments):
        return json.loads(_exchange(self._sockets / "control", {"method": method, "arguments": arguments}))


def _exchange(path, message):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(path))
        sock.sendall(json.dumps(message).encode() + b"\n")
        sock.shutdown(socket.SHUT_WR)
        with sock.makefile() as answer:
            return answer.read()


class _Program:
    def __init__(self, config, sockets):
        pid = os.getpid()
        self._path = Path(config, "sessions", f"{pid}.json")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._record = {
            "pid": pid,
            "cwd": os.getcwd(),
            "startedAt": int(time.time() * 1000),
            "version": "2.1.358",
            "peerProtocol": 1,
            "messagingSocketPath": f"{sockets}/{pid}.sock",
            "status": "idle",
        }
        if sys.platform == "linux":
            self._record["procStart"] = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
            self._record["pidDomain"] = f"linux:0:{os.readlink('/proc/self/ns/pid')}"
        self._frames, self._held, self._holding = [], [], False
        self._changed = threading.Condition()
        _serve(self._record["messagingSocketPath"], self._receive)
        _serve(
            f"{sockets}/control", lambda call: json.dumps(getattr(self, call["method"])(**call["arguments"]))
        )

    def update(self, fields):
        self._record = {name: value for name, value in (self._record | fields).items() if value is not None}
        self._path.write_text(json.dumps(self._record))

    def frames(self, count):
        with self._changed:
            self._changed.wait_for(lambda: len(self._frames) >= count, PATIENCE)
            return self._frames

    def hold(self):
        self._holding = True

    def release(self, status):
        with self._changed:
            held, self._held, self._holding = self._held, [], False
            if status == "delivered":
                self._frames += held
        for frame in held:
            self._answer(frame, status)

    def run(self, argv, input, env, cwd):
        own = {"CLAUDECODE": "1", "CLAUDE_PID": str(os.getpid())}
        own["CLAUDE_CODE_SESSION_ID"] = self._record["sessionId"]
        done = subprocess.run(
            argv, input=input, env=os.environ | own | env, cwd=cwd, capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    def _receive(self, frame):
        with self._changed:
            # The real one drops both of these in silence.
            repeated = self._frames and all(
                self._frames[-1].get(k) == frame.get(k) for k in ("from", "message")
            )
            if frame["session_id"] != self._record["sessionId"] or repeated:
                return ""
            (self._held if self._holding else self._frames).append(frame)
            self._changed.notify_all()
        if self._holding:
            self._answer(frame, "held")
        return ""

    def _answer(self, frame, status):
        receipt = {"type": "control", "action": "peer_message_status", "orig_msg_id": frame["msg_id"]}
        if "from" in frame:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as sock:
                sock.connect(frame["from"].removeprefix("uds:"))
                sock.sendall(json.dumps({**receipt, "status": status}).encode() + b"\n")


def _serve(path, answer):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()

    def converse(connection):
        with connection, connection.makefile() as lines:
            connection.sendall(answer(json.loads(lines.readline())).encode())

    def accept():
        while True:
            threading.Thread(target=converse, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


if __name__ == "__main__":
    _Program(*sys.argv[1:3])
    print("ready", flush=True)
    sys.stdin.read()  # Ends with the test's process, however that ends.
