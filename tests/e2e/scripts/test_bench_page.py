"""What `scripts/bench --write-docs` makes of its results."""

import pytest

from tests.programs.bench import page
from tests.programs.bench.report import TIMES
from tests.programs.bench.results import Result, Series

TABLES = {"Small": ["send", "idle"], "Large": ["store"]}


@pytest.fixture
def write(tmp_path):
    text = tmp_path / "performance.md"
    text.write_text("Before.\n<!-- scripts/bench: start -->\nStale.\n<!-- scripts/bench: end -->\nAfter.\n")

    def write(setting, **measured):
        page.update(tmp_path, measured, setting, TABLES, ["idle.memory"])
        return text.read_text("utf-8")

    return write


def sends(*samples, **fields):
    return [Result("send", "A send", "ms", list(samples), reference=Series("a floor", [1, 2, 4]), **fields)]


def test_a_headline_is_shown_first_and_only_there(write):
    memory = Result("idle.memory", "Memory", "MB", [71], at_most=70, aim=55)
    text = write("today.", send=sends(3), idle=[memory, Result("idle.cpu", "CPU", "%", [0.5])])
    before, headlines, small, _ = text.split("### ")
    assert "| `idle` | Memory | 71 MB | ≤ 70 MB | missed | ≤ 55 MB |" in headlines
    assert "A send" in small and "CPU" in small and "Memory" not in small
    assert before.startswith("Before.") and text.endswith("After.\n") and "Stale." not in text


def test_a_run_of_one_row_keeps_the_others_and_says_where_each_is_from(write):
    write("the old commit.", send=sends(333), idle=[Result("idle.cpu", "CPU", "%", [0.5])])
    text = write("the new commit.", send=sends(444))
    assert "444 ms" in text and "0.5%" in text and "333 ms" not in text
    assert "- `send`: the new commit.\n- `idle`: the old commit.\n- `store`: not measured yet." in text


def test_a_target_for_the_p95_compares_it_with_the_reference_s_p95(write):
    text = write("today.", send=sends(2, 2, 40, at_most=8, by_p95=True))
    assert f"| 2 ms | 40 ms | 4 ms, a floor | 10{TIMES} | p95 ≤ 8{TIMES} | missed |" in text
