"""Start one chaos run where it can harm nothing, and leave nothing of it. See `scripts/chaos --help`.

The run is the first process of a PID namespace, so the kernel ends all that it started when it ends, and
no daemon can see a coding agent above it. Its mounts and networks go the same way.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import needs

ROOT = Path(__file__).parents[3]
_APART = ("--map-root-user", "--mount", "--pid", "--fork", "--mount-proc")


def enclosure():
    """The words that run a command apart from this machine's processes and mounts."""
    needs.namespaces()
    needs.program("nft")
    needs.program("mount")
    words = [needs.program("unshare"), *_APART]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        needs.missing(f"PID and mount namespaces are not available: `unshare {' '.join(_APART)} true` fails")
    return words


def _options():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description="Run real ax daemons under faults.")
    add = parser.add_argument
    add("--messages", type=int, default=100_000, help="how many to send, besides replies and probes")
    add("--tasks", type=int, nargs="?", const=2000, help="work through a queue's tasks instead (2000)")
    add("--kills", type=int, help="`kill -9` of daemons (200, or 12 with tasks); other faults grow with it")
    add("--hosts", type=int, choices=range(2, 10), metavar="2..9", help="daemons (5, or 3 with tasks)")
    add("--seed", type=int, default=random.randrange(10**6), help="fixes the plan, but not the timing")
    add("--seconds", type=int, default=1200, help="the run fails if it takes longer")
    add("--logs", type=Path, metavar="FOLDER", help="keep the logs there")
    add("--lose-one", action="store_true", help="delete a delivered message, to see the run fail")
    given = parser.parse_args()
    count, kills, hosts = (given.messages, 200, 5) if given.tasks is None else (given.tasks, 12, 3)
    given.kills, given.hosts = kills if given.kills is None else given.kills, given.hosts or hosts
    if count < 1 or not 0 <= given.kills <= count:
        parser.error("there must be a message or a task, and at least one for each kill")
    if given.tasks and given.lose_one:
        parser.error("--lose-one is for a run of mail")
    return given


def main():
    given = _options()
    try:
        apart = enclosure()
    except (pytest.skip.Exception, pytest.fail.Exception) as lack:
        sys.exit(f"scripts/chaos: {lack}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="ax-chaos-") as folder:
        logs = (given.logs or Path(folder, "logs")).absolute()
        logs.mkdir(parents=True, exist_ok=True)
        plan = json.dumps(vars(given) | {"folder": folder, "logs": str(logs)})
        run = subprocess.Popen(
            [*apart, sys.executable, "-u", "-m", "tests.programs.chaos.run", plan],
            cwd=ROOT,
            env={"HOME": folder, "PATH": needs.PATH, "LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            sys.exit(run.wait(given.seconds))
        except subprocess.TimeoutExpired:
            sys.exit(f"FAILED: not done in {given.seconds} s")
        finally:
            run.communicate()  # it ends when its input closes, which even a `kill -9` of this process does


if __name__ == "__main__":
    main()
