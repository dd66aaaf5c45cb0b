"""Results as text: for the terminal, and as the cells of the tables in docs/performance.md."""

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
_MARK = "†"
_API_NOTE = f"{_MARK} Compares an API call in a running process with hcom's command, which starts a process."


def setting():
    """Say what is measured, and on what. The script gives the commit, which the wheel does not know."""
    model = re.search(r"Model name:\s+(.+)", run(["lscpu"], None, "/"))[1]
    disk = run(["findmnt", "--noheadings", "--output=FSTYPE", "--target", Path.home()], None, "/").strip()
    nats = run([os.environ["NATS_SERVER"], "--version"], None, "/").rpartition("v")[2].strip()
    version = importlib.metadata.version
    return (
        f"ax {version('ax-relay')} at {os.environ['AX_COMMIT']}, on "
        f"{len(os.sched_getaffinity(0))} cores of {model}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{disk}, Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, hcom {version('hcom')}, NATS {nats}."
    )


def figure(value, unit):
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%", TIMES) else f"{number} {unit}"


def cells(result):
    def beside(series):
        return f"{figure(result.statistic(series.samples), result.unit)}, {series.label}" if series else ""

    def bound(sign, value):
        return f"{sign} {figure(value, TIMES if result.reference else result.unit)}"

    bounds = {"≤": result.at_most, "≥": result.at_least, "=": result.exactly}
    sign = next((sign for sign, value in bounds.items() if value is not None), None)
    # The bad end of a rate is its low one, so its p95 would say nothing.
    has_tail = len(result.samples) > 1 and result.unit != "msg/s"
    return {
        "Measure": result.title + (f" {_MARK}" if result.api_against_process else ""),
        "Figure": figure(median(result.samples), result.unit),
        "p95": figure(p95(result.samples), result.unit) if has_tail else "",
        "Against": beside(result.reference),
        "Ratio": figure(result.ratio, TIMES) if result.reference else "",
        "Target": ("p95 " if result.by_p95 else "") + bound(sign, bounds[sign]) if sign else "",
        "Result": {True: "met", False: "missed", None: ""}[result.met],
        "Aim": bound(sign, result.aim) if result.aim else "",
        "hcom": beside(result.hcom),
    }


def heading():
    return _line("", "median", "p95", "ratio", "target", "", "")


def lines(result):
    title, middle, tail, against, ratio, target, verdict, aim, hcom = cells(result).values()
    text = [_line(result.name, middle, tail, ratio, target, verdict, title)]
    text += [
        _line("", "", "", "", "", "", f"  {word} {cell}")
        for word, cell in (("against", against), ("beside", hcom), ("aiming at", aim))
        if cell
    ]
    return "\n".join(text).replace("`", "")


def _line(name, middle, tail, ratio, target, verdict, title):
    return f"{name:<22}{middle:>13}{tail:>10}{ratio:>9}  {target:<14}{verdict:<8}{title}".rstrip()


def notes(text):
    return [_API_NOTE] if _MARK in text else []
