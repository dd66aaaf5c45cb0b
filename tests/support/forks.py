"""Runs `ax` and `axd` in forks of a process that has already imported them.

Importing takes four fifths of a command's time, and nearly all of a daemon's start. A fork is still a
process of its own, with its own arguments, environment, folder, streams and exit status, and it goes on
from the line of the installed script that calls `main`. This file is also the program of the process
that is forked, so it imports nothing of the tests.
"""

import contextlib
import gc
import importlib
import marshal
import os
import signal
import socket
import sys

# `axd` imports these only once it has its lock, and they bring in nearly all the rest.
DAEMON_MODULES = ("axd.wiring", "axd.api.server")

_SECONDS = 120
_ENV = {"LANG": "C.UTF-8"}


def suits_a_fork(env):
    """Python reads some variables only as it starts, so a fork cannot be given other values for them."""
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_"))} == _ENV


class Forks:
    """The first of `modules` has the `main` that each fork calls. The others are only imported.

    A `prefix` is a command, such as a tracer, under which all of the forks run.
    """

    def __init__(self, *modules, prefix=()):
        # It is imported here so that a fork has loaded no more than the real program has.
        import subprocess

        self._control, theirs = socket.socketpair()
        with theirs:
            self._server = subprocess.Popen(
                [*prefix, sys.executable, "-I", __file__, *modules],
                env=_ENV,
                cwd="/",
                stdin=theirs,
                stdout=subprocess.DEVNULL,
            )

    def run(self, argv, env, cwd, stdin=b"", beside=None):
        """Run the program to its end, and return its exit status, its output and its errors.

        With `beside`, it runs in the user and network namespaces of the process with that ID.
        """
        with contextlib.ExitStack() as stack:
            ours, theirs = map(stack.enter_context, socket.socketpair())
            # Unlike pipes, files in memory need no reader while the program runs.
            files = [stack.enter_context(open(os.memfd_create("stream"), "w+b", 0)) for _ in range(4)]
            job = [list(map(os.fsdecode, argv)), {name: os.fsdecode(env[name]) for name in env}, str(cwd)]
            os.pwrite(files[0].fileno(), stdin, 0)
            os.pwrite(files[3].fileno(), marshal.dumps([*job, beside]), 0)
            socket.send_fds(self._control, [b"."], [one.fileno() for one in (*files, theirs)])
            theirs.close()
            ours.settimeout(_SECONDS)
            reports = stack.enter_context(ours.makefile())
            pid = int(reports.readline())
            try:
                status = int(reports.readline())
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
            for file in files[1:3]:
                file.seek(0)
            return status, files[1].read(), files[2].read()

    def close(self):
        self._control.close()
        self._server.wait()


def _await_job():
    """Return only in a fork, with the descriptors of its job. The server itself ends with its input."""
    control = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then collects the children that end.
    while descriptors := socket.recv_fds(control, 1, 5)[1]:
        if not os.fork():
            control.detach()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_report(reports):
    """Return only in a second fork. This process stays to report that one's pid and exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        with contextlib.suppress(OSError):  # The test may have given up waiting.
            os.write(reports, b"%d\n" % pid)
            os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(reports)


def _enter_namespaces(pid):
    import ctypes  # Python has `os.setns` only from 3.12.

    for kind in ("user", "net"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter the {kind} namespace of {pid}")


def _become_a_job():
    *streams, job, reports = _await_job()
    _fork_and_report(reports)
    with open(job, "rb") as file:
        sys.argv[:], env, cwd, beside = marshal.load(file)
    if beside:
        _enter_namespaces(beside)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.setsid()


if __name__ == "__main__":
    program, *_ = map(importlib.import_module, sys.argv[1:])
    gc.freeze()  # A fork that walked all of this would have to copy it.
    _become_a_job()
    sys.exit(program.main())
