"""Stages the scene, serves its console, and cleans up when it is told to end."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import webbrowser
from collections.abc import Iterator
from typing import NamedTuple

from ax.protocol.harnesses import SESSION_VARIABLES
from scripts.demo_web import fleet, scene

_TOUR = """
Four real daemons run in {folder}, with scripted agents that come back for more.

  Needs you  Approve or deny a command and a diff, pick a choice, and answer a question.
  Agents     Watch ci/tests and abort its turn. Write to any agent, or pause it.
             {starting}
  Mail       nas is away. Cancel "Snapshot", which waits for it, and retry "Last night".
  Hosts      Revoke nas, and the old tablet.

Sign in with this link, which works once, for ten minutes:

  {link}

For another, run `{folder}/ax web login`.
Ctrl-C ends the demo and removes all of it."""


class Demo(NamedTuple):
    hosts: scene.Hosts
    server: subprocess.Popen[bytes]
    link: str
    obstacle: str | None
    """This says why agents cannot be started and stopped."""


@contextlib.contextmanager
def serving() -> Iterator[Demo]:
    """Yield the running demo. A signal ends it."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with fleet.running() as hosts:
        with _as_process_of(hosts["desk"].env):
            obstacle = scene.stage(hosts)
        server = hosts["desk"].start("web", "--listen", "127.0.0.1:0", "--format", "json", stderr=None)
        if not (line := server.stdout.readline()):
            sys.exit("The demo failed: `ax web` did not start.")
        yield Demo(hosts, server, json.loads(line)["data"]["login_url"], obstacle)


@contextlib.contextmanager
def _as_process_of(env: dict[str, str]) -> Iterator[None]:
    """A `Client` tells the daemon its variables, from which that would learn of the real sessions' folder."""
    own = dict(os.environ)
    os.environ.clear()
    os.environ.update(env)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(own)


def main() -> None:
    print("Starting four hosts and their agents ...", flush=True)
    with serving() as demo:
        starting = "Stop laptop/reviewer, and start laptop/docs again."
        if demo.obstacle:
            starting = f"Start and stop cannot be tried here. {demo.obstacle}"
        print(
            _TOUR.format(folder=demo.hosts["desk"].cwd.parent, starting=starting, link=demo.link), flush=True
        )
        if _is_a_person():
            webbrowser.open(demo.link)
        sys.exit(f"The demo failed: `ax web` ended with status {demo.server.wait()}.")


def _is_a_person() -> bool:
    """Some harnesses give their commands a terminal, so their variables count too."""
    return sys.stdin.isatty() and sys.stdout.isatty() and not any(map(os.environ.get, SESSION_VARIABLES))


if __name__ == "__main__":
    main()
