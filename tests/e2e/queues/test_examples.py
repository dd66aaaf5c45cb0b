"""`examples/worker.py` and `examples/fan_out.py`, run as their reader would run them."""

import json
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "examples"
# It counts words, once a second worker has begun too.
COUNT = """
text=$(cat); touch "$1/$PPID"
until [ "$(ls "$1" | wc -l)" -eq 2 ]; do sleep 0.05; done
[ "$text" != bad ] || { echo 'Cannot count that.' >&2; exit 1; }
echo "$text" | wc -w
"""


def start(shell, example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command, env=shell.machine.env, cwd=shell.cwd, text=True, **pipes)
    shell.machine.started.append(process)
    return process


def fan_out(shell, texts, *arguments):
    process = start(shell, "fan_out.py", *arguments)
    printed, errors = process.communicate("\n".join(texts), timeout=120)
    assert errors == ""
    return process.returncode, [json.loads(line) for line in printed.splitlines()]


def test_workers_on_two_hosts_share_a_fan_out(me, taker, laptop, queue, tmp_path):
    lead = laptop.agent("lead")
    for shell in (me, taker):
        start(shell, "worker.py", queue, "sh", "-c", COUNT, "count", tmp_path)
    texts = ["$(word) " * count + "end" for count in range(10)] * 2
    status, results = fan_out(lead, texts, queue)
    assert status == 0
    assert [(one["task"], one["result"]) for one in results] == [
        (one, str(len(one.split()))) for one in texts
    ]
    assert {one["by"] for one in results} == {f"desk/{me.name}", taker.address}

    status, (bad, good) = fan_out(lead, ["bad", "good"], queue)
    assert (status, bad["error"], good["result"]) == (1, "no_reply", "1")
    assert "Cannot count that." in bad["message"]


def test_a_fan_out_that_runs_out_of_time_withdraws_its_tasks_and_an_idle_worker_stops(me, taker, queue):
    status, results = fan_out(me, ["one", "two"], queue, "--timeout", "0.1")
    assert (status, [one["error"] for one in results]) == (1, ["timeout"] * 2)
    assert start(taker, "worker.py", "--idle", "0.2", queue, "cat").wait(60) == 0
    tasks = me.ax("queue", "list", queue, "--all")["items"]
    assert [one["task"]["state"] for one in tasks] == ["cancelled"] * 2


def test_a_worker_that_breaks_gives_its_task_back(sender, taker, queue):
    sent = sender.send(queue, "Do it.")["id"]
    assert start(taker, "worker.py", queue, "no-such-program").wait(60) == 1
    assert sender.status(sent)["task"]["state"] == "open"
