"""`scripts/bench` still runs. Its figures depend on the machine, so only their form is checked."""

import json
import subprocess
from pathlib import Path
from statistics import median

import pytest

from tests.programs.bench.results import p95
from tests.support import needs

SCRIPT = Path(__file__).parents[3] / "scripts/bench"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_quick_run_reports_each_row_beside_its_reference(tmp_path):
    needs.namespaces()
    needs.program("mosquitto")
    needs.program("chromium")
    rows = "latency,send,status,hook,rate,backlog,idle,hub,fleet,members,web,queues"
    command = [SCRIPT, "--quick", "--only", rows, "--json", "run.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr

    results = {one["name"]: one for one in json.loads((tmp_path / "run.json").read_text())["results"]}
    assert results["fleet.connections"]["met"]
    for name in ("join", "revoke", "worker.memory"):
        assert results[f"members.{name}"]["median"] > 0
    for name in ("page", "weight", "graph", "metrics", "memory"):
        assert results[f"web.{name}"]["median"] > 0
    assert results["web.page"]["median"] <= results["web.page.whole"]["median"]
    assert results["web.weight"]["median"] < results["web.weight.plain"]["median"]
    compared = {name: one for name, one in results.items() if one["reference"]}
    assert list(compared) == [
        *("latency", "latency.floor", "send", "send.floor", "send.rows"),
        *("send.burst", "send.burst.floor", "send.burst.rows"),
        *("status", "status.burst", "hook", "rate", "rate.nats", "rate.pair", "rate.hcom"),
        *("backlog.calls", "backlog.commands", "backlog.imports", "backlog.rate"),
        *("hub.latency", "hub.rate", "fleet.latency"),
        *("fleet.message", "web.send.local", "web.send.remote", "queues.rate", "queues.take"),
    ]
    for name, result in compared.items():
        assert 0 < result["median"] <= result["p95"]
        ours, of = (result["p95"], p95) if result["by_p95"] else (result["median"], median)
        assert result["ratio"] == pytest.approx(ours / of(result["reference"]["samples"]))
        [line] = [line for line in done.stdout.splitlines() if line.startswith(f"{name} ")]
        assert ("met" in line.split(), "missed" in line.split()) == (
            result["met"] is True,
            result["met"] is False,
        )
        assert line.endswith("†") == (name in ("latency", "latency.floor", "rate.hcom"))
