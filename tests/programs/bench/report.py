"""Results as text: for the terminal, and as the table in docs/performance.md."""

import importlib.metadata
import os
import platform
import re
import sqlite3
from pathlib import Path
from statistics import median

import psutil

from tests.programs.bench.results import p95
from tests.programs.bench.timing import run

TIMES = "\N{MULTIPLICATION SIGN}"
_API_NOTE = "† Compares an API call in a running process with hcom's command, which starts a process."
_COLUMNS = ("Measure", "ax, median", "p95", "Against", "Ratio", "Target", "Result", "hcom")


def hardware():
    model = re.search(r"Model name:\s+(.+)", run(["lscpu"], None, "/"))[1]
    disk = run(["findmnt", "--noheadings", "--output=FSTYPE", "--target", Path.home()], None, "/").strip()
    version = importlib.metadata.version
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{disk}, Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, ax {version('ax-relay')}, hcom {version('hcom')}."
    )


def figure(value, unit):
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%", TIMES) else f"{number} {unit}"


def target(result):
    unit = TIMES if result.reference else result.unit
    for sign, bound in (("≤", result.at_most), ("≥", result.at_least), ("=", result.exactly)):
        if bound is not None:
            return f"{'p95 ' if result.by_p95 else ''}{sign} {figure(bound, unit)}"
    return ""


def marked_title(result):
    return result.title + (" †" if result.api_against_process else "")


def _cells(result):
    def beside(series):
        return f"{figure(result.statistic(series.samples), result.unit)}, {series.label}" if series else ""

    has_tail = result.unit == "ms" and len(result.samples) > 1
    return (
        marked_title(result),
        figure(median(result.samples), result.unit),
        figure(p95(result.samples), result.unit) if has_tail else "",
        beside(result.reference),
        figure(result.ratio, TIMES) if result.reference else "",
        target(result),
        {True: "met", False: "missed", None: ""}[result.met],
        beside(result.hcom),
    )


def heading():
    return _line("", "median", "p95", "ratio", "target", "", "")


def lines(result):
    title, middle, tail, against, ratio, bound, verdict, hcom = _cells(result)
    text = [_line(result.name, middle, tail, ratio, bound, verdict, title)]
    text += [
        _line("", "", "", "", "", "", f"  {word} {cell}")
        for word, cell in (("against", against), ("beside", hcom))
        if cell
    ]
    return "\n".join(text).replace("`", "")


def _line(name, middle, tail, ratio, bound, verdict, title):
    return f"{name:<17}{middle:>13}{tail:>10}{ratio:>9}  {bound:<14}{verdict:<8}{title}".rstrip()


def notes(results):
    return [_API_NOTE] if any(result.api_against_process for result in results) else []


def markdown(results):
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, results)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([table, *notes(results), f"Measured on {hardware()}"])
