"""`examples/ask_agents.py`, run as its reader would run it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "ask_agents.py"


@pytest.fixture(scope="module")
def hosts(shared):
    return shared.paired("laptop", "server")


def start(shell, *arguments):
    command = [sys.executable, EXAMPLE, *arguments]
    process = subprocess.Popen(command, env=shell.machine.env, cwd=shell.cwd, stdout=subprocess.PIPE)
    shell.machine.started.append(process)
    return process


def test_it_asks_agents_on_two_hosts_at_once_and_prints_each_answer_as_it_comes(hosts):
    laptop, server = hosts
    agents = {"web": laptop.agent("web"), "server/api": server.agent("api")}
    program = start(laptop.agent("lead"), "Ready?", *agents)
    asked = {address: shell.ax("messages", "wait", "--timeout", "60") for address, shell in agents.items()}
    assert [(one["body"], one["request"]) for one in asked.values()] == [("Ready?", True)] * 2
    for address in reversed(agents):
        agents[address].ax("reply", asked[address]["id"], f"Yes, says {address}.")
        assert json.loads(program.stdout.readline()) == {"agent": address, "answer": f"Yes, says {address}."}
    assert program.wait(60) == 0


def test_it_fails_and_names_the_agents_that_gave_no_answer(hosts):
    laptop, _ = hosts
    laptop.agent("silent")
    program = start(laptop.agent("asker"), "Ready?", "silent", "nobody", "--timeout", "0.1")
    errors = {line["agent"]: line["error"] for line in map(json.loads, program.stdout)}
    assert (program.wait(60), errors) == (1, {"silent": "timeout", "nobody": "unknown_recipient"})
