"""The command: choose rows, give each a fresh stage and a time limit, and report."""

import argparse
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

from axd.store.migrations.__main__ import upgrade
from tests.programs.bench import (
    backlog,
    calls,
    commands,
    crowds,
    hub,
    latency,
    members,
    page,
    prompts,
    queues,
    report,
    store,
    throughput,
    web,
)
from tests.programs.bench.stage import Stage

ROWS = {
    "latency": latency.latency,
    "mcp": latency.mcp,
    "send": calls.send,
    "status": calls.status,
    "prompts": prompts.prompts,
    "commands": commands.commands,
    "hook": commands.hook,
    "rate": throughput.rate,
    "backlog": backlog.backlog,
    "store": store.store,
    "queues": queues.queues,
    "first": commands.first,
    "idle": crowds.idle,
    "hosts": crowds.hosts,
    "hub": hub.hub,
    "fleet": hub.fleet,
    "members": members.members,
    "web": web.web,
}
_ROW_SECONDS = 900


def main():
    options = _options()
    os.chdir(Path.home())
    empty_store = Path.home() / "empty.db"
    upgrade(str(empty_store))
    signal.signal(signal.SIGALRM, _give_up)

    print(report.hardware(), report.heading(), sep="\n\n", flush=True)
    results, failed, seconds = [], [], {}
    for name in options.only:
        start = time.monotonic()
        signal.alarm(_ROW_SECONDS)
        try:
            with Stage(Path.home() / name, empty_store, options.quick) as stage:
                for result in ROWS[name](stage):
                    results.append(result)
                    print(report.lines(result), flush=True)
        except Exception:  # the other rows are still worth their minutes
            traceback.print_exc()
            failed.append(name)
        seconds[name] = time.monotonic() - start
    signal.alarm(0)
    spent = ", ".join(f"{name} {taken:.0f}" for name, taken in seconds.items())
    print("", *report.notes(results), f"Seconds spent: {spent}.", sep="\n")

    if options.json:
        run = {"hardware": report.hardware(), "quick": options.quick, "failed": failed}
        options.json.write_text(json.dumps(run | {"results": [one.as_dict() for one in results]}) + "\n")
    if failed:
        sys.exit(f"Could not measure: {', '.join(failed)}.")
    if options.write_docs:
        page.write(results)


def _options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure ax beside hcom and its floors. It fails if a row cannot be measured, "
        "but not for a missed target.",
    )
    parser.add_argument("--only", type=_rows, default=list(ROWS), metavar="ROW,...", help=", ".join(ROWS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose figures mean little")
    parser.add_argument("--json", type=Path.cwd().joinpath, metavar="FILE", help="also save every sample")
    parser.add_argument("--write-docs", action="store_true", help="update docs/performance.md and its chart")
    options = parser.parse_args()
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    if options.write_docs and (options.quick or options.only != list(ROWS)):
        parser.error("--write-docs needs a full run, without --quick or --only")
    return options


def _rows(text):
    names = text.split(",")
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    return names


def _give_up(*_):
    # Not TimeoutError, which a client would take for its socket's own.
    raise RuntimeError(f"the row took more than {_ROW_SECONDS} s")
