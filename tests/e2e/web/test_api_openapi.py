"""The OpenAPI file is true to the server, as judged by schemathesis."""

import json
import subprocess

import pytest

from ax.web.gateway import STATUS
from tests.support.machines import BIN

pytest_plugins = ["tests.support.door_fixtures"]

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_file_needs_no_token_and_has_each_path_and_status(door):
    answer = door.web.request("GET", "/api/v1/openapi.json")
    document = json.loads(answer.body)
    assert (answer.status, document["servers"]) == (200, [{"url": f"{door.web.url}/api/v1"}])
    actions = {f"/messages/{{id}}{action}" for action in ("", "/fetch", "/reply", "/cancel")}
    assert document["paths"].keys() == {"/messages", "/inbox", "/agents", *actions}
    # A wait that times out is no failure here.
    statuses = {str(status) for code, status in STATUS.items() if code != "timeout"}
    assert document["paths"]["/messages"]["post"]["responses"].keys() >= statuses
    assert str(door.web.machine.cwd) not in answer.body.decode()


def fuzz(program, folder, *flags, **fixed):
    """Run the fuzzer with some parameters fixed, and return the last word of each path with its statuses."""
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in fixed.items()]
    (folder / "schemathesis.toml").write_text(f"[parameters]\n{''.join(lines)}")
    flags += ("--checks", CHECKS, "--phases", "coverage,fuzzing", "--max-examples", "40", "--seed", "1")
    flags += ("--header", f"Authorization: Bearer {program.token}", "--report-har-path", "calls.har")
    done = subprocess.run(
        [BIN / "schemathesis", "run", f"{program.web.url}/api/v1/openapi.json", *flags],
        env={"HOME": str(folder), "LANG": "C.UTF-8"},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    calls = json.loads((folder / "calls.har").read_text())["log"]["entries"]
    paths = [call["request"]["url"].partition("?")[0] for call in calls]
    return {
        (path.rpartition("/")[2], call["response"]["status"]) for path, call in zip(paths, calls, strict=True)
    }


@pytest.mark.slow
def test_a_fuzzer_finds_no_fault_and_nothing_undocumented(program, far, tmp_path):
    far.client.send(program.address, "A header for the inbox")
    seen = fuzz(program, tmp_path, wait=0)  # A wait of its own choosing could last an hour.
    assert seen >= {("messages", 400), ("messages", 404), ("inbox", 200), ("agents", 200), ("fetch", 404)}


@pytest.mark.slow
def test_a_fuzzer_that_knows_a_message_gets_the_documented_results(program, far, tmp_path):
    (tmp_path / "log").write_text("A file")
    asked = far.client.send(program.address, "Well?", request=True, data=[1], attach=tmp_path / "log")["id"]
    program.get("/inbox", wait=60)
    seen = fuzz(program, tmp_path, "--include-path-regex", "{id}", id=asked)
    assert seen >= {(asked, 200), ("fetch", 200), ("reply", 201)}
