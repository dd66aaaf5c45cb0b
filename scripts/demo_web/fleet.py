"""Makes a fleet on loopback in a temporary folder, on whose hosts no real harness can be started."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio

from ax.protocol.requests import fleet, remote
from ax_platform import system
from axd.store.migrations.__main__ import upgrade
from registry import login
from scripts.demo_web import janitor
from tests.support.machines import BIN, Machine, Machines, eventually
from tests.support.real_fleets import linked

HOSTS = ("desk", "laptop", "ci", "nas")
"""The first founds the fleet and serves the console. The folder's own `ax` runs a command on it."""

_STARTUP_FILES = {
    "export {}={}\n": (".profile", ".bashrc", ".zshrc", ".config/fish/config.fish"),
    "setenv {} {}\n": (".cshrc",),
}


@contextlib.contextmanager
def running() -> Iterator[dict[str, Machine]]:
    """Yield the hosts by name. Each has an environment made from nothing, so it finds no real session."""
    with janitor.watched_folder() as folder, contextlib.ExitStack() as stack:
        upgrade(str(empty := folder / "store.db"))
        machines = stack.enter_context(contextlib.closing(Machines(folder, empty)))
        programs = _install_programs(folder)
        hosts = {name: machines.new(name, PATH=str(programs), TMPDIR=str(folder)) for name in HOSTS}
        with ThreadPoolExecutor() as pool:
            list(pool.map(Machine.ensure_running, hosts.values()))
        _join(*hosts.values())
        for host in hosts.values():
            _write_startup_files(host, {"PATH": programs, "TMUX_TMPDIR": folder})
            host.call(remote.AllowControl(None, [str(host.cwd)] if _finds_only(host, programs) else []))
        _write_script(folder / "ax", ["/usr/bin/env", "-i", *map("=".join, hosts["desk"].env.items()), "ax"])
        yield hosts


def _install_programs(folder: Path) -> Path:
    """Make the only folder on the hosts' PATH. Its `claude` is scripted, and it has no other harness."""
    (programs := folder / "bin").mkdir()
    for path in filter(None, (BIN / "ax", BIN / "ax-hook", shutil.which("tmux"))):
        (programs / Path(path).name).symlink_to(os.path.abspath(path))
    _write_script(programs / "claude", [sys.executable, "-I", "-m", "scripts.demo_web.session", str(folder)])
    return programs


def _write_script(path: Path, command: list[str]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def _join(founder: Machine, *others: Machine) -> None:
    token = founder.call(fleet.MakeJoinToken(worker=False, uses=len(others)))["token"]
    for host in others:
        host.call(fleet.JoinFleet(token, [founder.address]))
    eventually(lambda: all(len(linked(host)) == len(others) for host in (founder, *others)))


def _write_startup_files(host: Machine, variables: dict[str, Path]) -> None:
    """ax starts an agent with the PATH of the user's login shell, whichever shell that is."""
    for line, names in _STARTUP_FILES.items():
        text = "".join(line.format(name, shlex.quote(str(value))) for name, value in variables.items())
        for name in names:
            (host.cwd / name).parent.mkdir(parents=True, exist_ok=True)
            (host.cwd / name).write_text(text)


def _finds_only(host: Machine, programs: Path) -> bool:
    """Say whether the login shell heeds its startup files. One that does not could find a real harness."""
    with contextlib.suppress(login.ShellFailed):
        return trio.run(login.variables, system.login_shell(), host.env).get("PATH") == str(programs)
    return False
