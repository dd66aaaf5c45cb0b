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

from tests.programs.chaos.fleet import FEWEST_HOSTS
from tests.support import needs, postgres

ROOT = Path(__file__).parents[3]
_APART = ("--map-root-user", "--mount", "--ipc", "--pid", "--fork", "--mount-proc")


def enclosure():
    """The words that run a command apart from this machine's processes and mounts."""
    needs.namespaces()
    needs.program("nft")
    needs.program("mount")
    postgres.program("postgres")
    words = [needs.program("unshare"), *_APART]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        needs.missing(f"PID and mount namespaces are not available: `unshare {' '.join(_APART)} true` fails")
    return words


def _options():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description="Run real ax daemons under faults.")
    add = parser.add_argument
    add("--messages", type=int, default=100_000, help="how many to send, besides replies and probes")
    add("--tasks", type=int, help="how many to put through the queue (1 for 50 messages, and 2000 at least)")
    add("--kills", type=int, default=200, help="`kill -9` of daemons; the other faults grow with it")
    add("--hosts", type=int, default=5, choices=range(FEWEST_HOSTS, 10), help="members of the fleet")
    add("--seed", type=int, default=random.randrange(10**6), help="fixes the plan, but not the timing")
    add("--seconds", type=int, help="the run fails if it takes longer (by default, far longer than usual)")
    add("--logs", type=Path, metavar="FOLDER", help="keep the logs there")
    add("--lose-one", action="store_true", help="delete a delivered message, to see the run fail")
    given = parser.parse_args()
    if given.tasks is None:
        given.tasks = max(2000, given.messages // 50)
    if min(given.messages, given.tasks) < 1 or not 0 <= given.kills <= given.messages:
        parser.error("there must be a message and a task, and a message for each kill")
    given.seconds = given.seconds or 900 + 5 * given.kills + given.messages // 100 + given.tasks // 10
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
