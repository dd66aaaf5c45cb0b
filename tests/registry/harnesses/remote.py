"""`Harnesses`, running inside the lab as the daemon would, and called from a test outside it.

python -m tests.registry.harnesses.remote                  serves
python -m tests.registry.harnesses.remote LABEL [SESSION]  is identified, as a command or a hook would be
"""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import trio

from ax_platform import processes
from registry.harnesses import HarnessError, Harnesses, Unreachable

PROJECT = Path(__file__).resolve().parents[3]


def command(*arguments):
    return ["env", f"PYTHONPATH={PROJECT}", sys.executable, "-m", __spec__.name, *arguments]


class Remote:
    def __init__(self, host):
        self._home = host.home
        host.spawn(command(), stdout=subprocess.PIPE).stdout.readline()

    def __getattr__(self, method):
        return lambda *arguments, **options: _call(self._home, method, arguments, options)


def _call(home, *request):
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as answer:
        sock.settimeout(60)
        sock.connect(f"{home}/remote.sock")
        sock.sendall(pickle.dumps(request))
        sock.shutdown(socket.SHUT_WR)
        result = pickle.load(answer)
    if isinstance(result, Exception):
        raise result
    return result


async def _serve():
    harnesses, fates, callers = Harnesses(os.environ), [], {}

    async def perform(pid, method, arguments, options):
        if method == "introduce":
            label, env = arguments
            try:
                callers[label] = await harnesses.identify(pid, env, **options)
            except HarnessError as error:
                callers[label] = error
            return None
        if method == "wake":
            options = {"interrupt": False, "report": fates.append} | options
        if method in ("fates", "callers", "faults"):
            return {"fates": fates, "callers": callers, "faults": harnesses.faults()}[method]
        return await getattr(harnesses, method)(*arguments, **options)

    async def converse(stream):
        request = pickle.loads(b"".join([chunk async for chunk in stream]))
        try:
            result = await perform(processes.peer_credentials(stream.socket)[0], *request)
        except (HarnessError, Unreachable) as error:
            result = error
        await stream.send_all(pickle.dumps(result))

    listener = trio.socket.socket(socket.AF_UNIX)
    await listener.bind(f"{os.environ['HOME']}/remote.sock")
    listener.listen()
    async with trio.open_nursery() as nursery:
        await nursery.start(harnesses.run)
        print("ready", flush=True)
        await trio.serve_listeners(converse, [trio.SocketListener(listener)])


def introduce(label, session=None):
    _call(os.environ["HOME"], "introduce", (label, dict(os.environ)), {"session": session})


if __name__ == "__main__":
    introduce(*sys.argv[1:]) if sys.argv[1:] else trio.run(_serve)
