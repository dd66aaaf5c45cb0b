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
from tests.programs.bench import chart, page, report
from tests.programs.bench.rows import HEADLINES, ROWS, TABLES
from tests.programs.bench.stage import Stage

_DOCS = Path(__file__).parents[3] / "docs"
_ROW_SECONDS = 900


def main():
    options = _options()
    os.chdir(Path.home())
    empty_store = Path.home() / "empty.db"
    upgrade(str(empty_store))
    signal.signal(signal.SIGALRM, _give_up)

    setting = report.setting()
    print(setting, report.heading(), sep="\n\n", flush=True)
    results, measured, seconds = [], {}, {}
    for name in options.only:
        start, before = time.monotonic(), len(results)
        signal.alarm(_ROW_SECONDS)
        try:
            with Stage(Path.home() / name, empty_store, options.quick) as stage:
                for result in ROWS[name](stage):
                    results.append(result)
                    print(report.lines(result), flush=True)
            measured[name] = results[before:]
        except Exception:  # the other rows are still worth their minutes
            traceback.print_exc()
        seconds[name] = time.monotonic() - start
    signal.alarm(0)
    spent = ", ".join(f"{name} {taken:.0f}" for name, taken in seconds.items())
    print("", *report.notes("".join(map(report.lines, results))), f"Seconds spent: {spent}.", sep="\n")

    failed = [name for name in options.only if name not in measured]
    if options.json:
        run = {"hardware": setting, "quick": options.quick, "failed": failed}
        options.json.write_text(json.dumps(run | {"results": [one.as_dict() for one in results]}) + "\n")
    if options.write_docs and measured:
        chart.draw(page.update(_DOCS, measured, setting, TABLES, HEADLINES), _DOCS / "performance.svg")
    if failed:
        sys.exit(f"Could not measure: {', '.join(failed)}.")


def _options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure ax beside hcom, NATS and floors. It fails if a row cannot be measured, "
        "but not for a missed target.",
    )
    parser.add_argument("--only", type=_rows, default=list(ROWS), metavar="ROW,...", help=", ".join(ROWS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose figures mean little")
    parser.add_argument("--json", type=Path.cwd().joinpath, metavar="FILE", help="also save every sample")
    parser.add_argument("--write-docs", action="store_true", help="update these rows in docs/performance.md")
    options = parser.parse_args()
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    if options.write_docs and options.quick:
        parser.error("--write-docs takes no figures from a --quick run")
    return options


def _rows(text):
    names = text.split(",")
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    return names


def _give_up(*_):
    # Not TimeoutError, which a client would take for its socket's own.
    raise RuntimeError(f"the row took more than {_ROW_SECONDS} s")
