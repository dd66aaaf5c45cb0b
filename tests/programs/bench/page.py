"""The tables between the markers of docs/performance.md.

They are made from performance.json, which keeps each row's latest figures and what they were measured on.
So a run of some rows leaves the others as they were.
"""

import collections
import json

from tests.programs.bench import report

_START, _END = "<!-- scripts/bench: start -->", "<!-- scripts/bench: end -->"
_CHART = "![Each headline figure against its target](performance.svg)"


def update(docs, measured, setting, tables, headlines):
    """Take in the results of each row that was `measured`, and return the lines of the first table."""
    saved, page = docs / "performance.json", docs / "performance.md"
    rows = json.loads(saved.read_text("utf-8")) if saved.exists() else {}
    for row, results in measured.items():
        rows[row] = {"setting": setting, "lines": {one.name: _line(row, one) for one in results}}
    order = [row for table in tables.values() for row in table]
    rows = {row: rows[row] for row in order if row in rows}
    saved.write_text(json.dumps(rows, indent=1, ensure_ascii=False) + "\n", "utf-8")

    lines = {name: line for row in rows.values() for name, line in row["lines"].items()}
    first = [lines.pop(name) for name in headlines if name in lines]
    parts = [*_table("Headline figures", first), _CHART] if first else []
    for heading, table in tables.items():
        parts += _table(heading, [line for line in lines.values() if line["row"] in table])
    parts += ["### Where these were measured", _settings(rows, order)]

    head, rest = page.read_text("utf-8").split(_START)
    _, tail = rest.split(_END)
    page.write_text("\n\n".join([head + _START, *parts, _END + tail]), "utf-8")
    return first


def _line(row, result):
    return {"row": row, "share": result.share and round(result.share, 3), "cells": report.cells(result)}


def _table(heading, lines):
    if not lines:
        return []
    rows = [{"Row": f"`{line['row']}`", **line["cells"]} for line in lines]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    grid = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    return [f"### {heading}", text, *report.notes(text)]


def _settings(rows, order):
    groups = collections.defaultdict(list)
    for row in order:
        groups[rows[row]["setting"] if row in rows else "not measured yet."].append(f"`{row}`")
    return "\n".join(
        f"- {', '.join(names) if len(groups) > 1 else 'Every row'}: {setting}"
        for setting, names in groups.items()
    )
