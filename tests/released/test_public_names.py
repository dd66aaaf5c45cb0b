"""Every public name of the latest release is still there, in the same form. Additions are free."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.released.installations import COMMITS
from tests.released.programs import McpServer


def describe(machine):
    """Return what `public_names.py` prints on this machine, with the MCP tools added in the same form."""
    command = [machine.bin / "python", "-I", Path(__file__).with_name("public_names.py")]
    described = json.loads(subprocess.check_output(command, env=machine.env))
    offers, demands = described["offers"], described["demands"]
    for tool in McpServer(machine, machine.bin / "ax", "mcp").request("tools/list")["tools"]:
        title, schema = f"tool {tool['name']}", tool["inputSchema"]
        offers.append(title)
        demands[title] = schema.get("required", [])
        for name, form in schema["properties"].items():
            offers.append(f"{title} {name} {form.get('type')} default={form.get('default')!r}")
            offers.extend(f"{title} {name}={choice}" for choice in form.get("enum", ()))
    return offers, demands


@pytest.fixture(scope="module")
def described(install, new_machines):
    with new_machines() as machines:
        latest = install(list(COMMITS)[-1])
        return describe(machines.new("old", bin=latest.bin)), describe(machines.new("new"))


@pytest.mark.parametrize(
    ("kind", "example"),
    [
        ("command", "command ax messages wait --min-attention=fyi"),
        ("tool", "tool look view=inbox"),
        ("error", "error timeout retry=safe status=3"),
        ("python", "python Client.send subject keyword-only"),
        ("request", "request Send drafts #0"),
    ],
)
def test_nothing_is_gone_or_changed(described, kind, example):
    (released, _), (present, _) = described
    promised = {line for line in released if line.startswith(kind)}
    assert example in promised
    assert sorted(promised.difference(present)) == []


def test_nothing_new_is_required(described):
    (_, released), (_, present) = described
    added = {title: set(present.get(title, ())).difference(names) for title, names in released.items()}
    assert {title: names for title, names in added.items() if names} == {}
