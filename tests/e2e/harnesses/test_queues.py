"""The real Claude Code and Codex join a queue, with no approval beyond what `ax install` gives."""

import re

import pytest

from tests.e2e.harnesses.test_claude_and_codex import await_idle, ax, install, outputs, set_up
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell

pytestmark = pytest.mark.slow

OFFER = "a task is open in a/reviews"
TAKE = r"ax queue take a/reviews --timeout 5 --workspace \S+ --agent (?:ann|bob)"


def test_one_task_wakes_one_of_them_which_takes_it_and_replies(empty_store):
    with Lab(empty_store) as lab:
        for harness in ("claude", "codex"):
            install(lab, harness)
        ax(lab, "queue", "create", "reviews")
        ax(lab, "agent", "setup", "--name", "sam", cwd=lab.home)
        sessions = {"a/ann": ClaudeTerminal(lab), "a/bob": CodexTerminal(lab)}
        for address, session in sessions.items():
            set_up(session, address.removeprefix("a/"))
            outputs(session, Shell("ax queue join a/reviews"))
            await_idle(session)
        assert ax(lab, "queue", "list")["items"][0]["joined"] == list(sessions)
        lab.model.on(TAKE, lambda match: [Shell(match[0])])

        def reply_to(match):
            return [Shell(f"ax reply {match[1]} 'It is sound.'")]

        # The agent that did the first task then leaves, so that the other harness is woken for the second.
        for count, file in enumerate(("first.py", "second.py"), 1):
            lab.model.on(rf"(?s)(m_[a-z0-9]{{20}}).*Review {re.escape(file)}", reply_to)
            task = ax(lab, "send", "reviews", f"Review {file}", "--agent", "sam")["id"]
            until(
                lambda task=task: ax(lab, "admin", "status", task)["task"]["state"] == "done",
                lambda: [session.screen() for session in sessions.values()],
            )
            answer = ax(lab, "messages", "wait", "--reply-to", task, "--agent", "sam")
            assert (answer["body"], answer["task"]["tries"]) == ("It is sound.", 1)
            taker = sessions.pop(answer["task"]["taken_by"])
            await_idle(taker)
            outputs(taker, Shell("ax queue leave a/reviews"))
            assert (len(lab.model.seen(OFFER)), len(lab.model.seen(OFFER, session=taker.id))) == (count, 1)
