"""The owner on one host, and the real Claude Code on another."""

import json

import pytest

from tests.support.lab.harnesses import ClaudeTerminal
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell

pytestmark = pytest.mark.slow


def ax(host, *arguments):
    return json.loads(host.run(["ax", *arguments, "--format", "json"]).stdout)["data"]


def test_a_permission_prompt_and_a_question_reach_the_owner_on_another_host():
    with Lab() as a:
        b, model = a.another("b"), a.model
        for host, other in ((a, b), (b, a)):
            ax(host, "peer", "add", ax(other, "peer", "card")["card"], "--address", other.address)
        ax(b, "install", "claude")
        claude = ClaudeTerminal(b)

        def feed():
            return {item["cause"]: item for item in ax(a, "admin", "feed")["items"]}

        assert feed() == {}
        steps = ("ax agent setup --name bob", "touch approved", "ax ask 'Shall I drop the table?' --wait")
        claude.say(model.script(*map(Shell, steps)))
        prompt = until(lambda: feed().get("prompt"), claude.screen)
        claude.wait_for("Do you want to proceed")
        assert (prompt["address"], prompt["workspace"]) == ("b/bob", str(b.workspace))
        assert (prompt["session"], prompt["text"], prompt["next"]) == (claude.id, "permission prompt", None)
        assert (
            f"Go to: b, claude in {b.workspace}, pane {prompt['pane']}"
            in a.run(["ax", "admin", "feed"]).stdout
        )
        assert not (b.workspace / "approved").exists()

        claude.press("Enter")
        question = until(lambda: feed().get("question"), claude.screen)
        assert (question["text"], list(feed())) == ("Shall I drop the table?", ["question"])
        a.run(["sh", "-c", question["next"].replace("TEXT", "No, keep it.")])
        model.wait_for("| No, keep it.", session=claude.id)
        assert feed() == {}
