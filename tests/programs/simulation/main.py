"""Run many seeds of the simulation, or replay one with its trace. See `scripts/simulate --help`."""

import argparse
import collections
import functools
import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.programs import checker, fleet_checker, task_checker
from tests.programs.simulation.fleet_run import simulate_fleet
from tests.programs.simulation.run import Result, simulate
from tests.programs.simulation.world import Templates

# Syncs prove nothing here, and on a disk they would be most of the time.
_MEMORY = "/dev/shm" if os.path.isdir("/dev/shm") else None
_CPU_SECONDS = 120  # The slowest seeds of a fleet take a tenth of this.
_SEEDS_A_PROCESS = 250  # What a crashed seed leaves behind must not pile up for hours.
_SEEDS_A_REPORT = 100
_templates = None


def _prepare(folder):
    global _templates
    gc.freeze()
    gc.set_threshold(50_000)
    logging.getLogger().addHandler(logging.NullHandler())
    _templates = Templates(Path(folder, str(os.getpid())))


def _stuck(*_):
    raise TimeoutError(f"the run is stuck: it has used {_CPU_SECONDS} s of CPU")


def _one(run, seed, trace=lambda line: None):
    signal.signal(signal.SIGVTALRM, _stuck)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        return seed, run(seed, _templates, trace)
    except (Exception, BaseExceptionGroup):  # A pool would wait for ever for a process that this ended.
        return seed, Result([("crash", "the run", traceback.format_exc())], collections.Counter(), "")


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description="Simulate ax under faults.")
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print all that happens")
    drawn = parser.add_mutually_exclusive_group()
    drawn.add_argument("--fleet", action="store_true", help="draw joins, revocations and restores instead")
    drawn.add_argument("--tasks", action="store_true", help="draw the tasks of a queue too")
    given = parser.parse_args()
    run, command, sought = simulate, "scripts/simulate", (*checker.KINDS, *checker.ROUTE_KINDS)
    if given.fleet:
        run, command, sought = simulate_fleet, f"{command} --fleet", fleet_checker.KINDS
    if given.tasks:
        run = functools.partial(simulate, tasks=True)
        command, sought = f"{command} --tasks", (*sought, *task_checker.KINDS)
    one = functools.partial(_one, run)
    began, tally, kinds = time.monotonic(), collections.Counter(), collections.Counter()
    failed = []
    with (
        tempfile.TemporaryDirectory(dir=_MEMORY) as folder,
        multiprocessing.Pool(given.jobs, _prepare, (folder,), _SEEDS_A_PROCESS) as pool,
    ):
        if given.replay is None:
            results = pool.imap_unordered(one, range(given.first, given.first + given.seeds))
        else:
            _prepare(folder)
            results = [one(given.replay, print)]
        for seed, result in results:
            tally.update(result.tally, seeds=1)
            kinds.update(kind for kind, *_ in result.violations)
            for violation in result.violations[:3]:
                print(f"{command} --replay {seed}:", *violation, flush=True)
            failed += [seed] if result.violations else []
            if tally["seeds"] % _SEEDS_A_REPORT == 0:
                seconds = time.monotonic() - began
                print(f"{seconds:5.0f} s  {tally['seeds']} seeds, {len(failed)} failed", flush=True)
    print(*(f"{count:>9} {name}" for name, count in sorted(tally.items())), sep="\n")
    if failed:
        print("Failed seeds:", *sorted(failed))
    print(
        ", ".join(f"{kinds[kind]} {kind}" for kind in (*sought, "crash")),
        f"in {time.monotonic() - began:.0f} s",
    )
    sys.exit(bool(kinds))


if __name__ == "__main__":
    main()
