"""Each real harness that runs a hook edits one file with its own tool, and all are told of the others."""

import pytest

from tests.e2e.harnesses.test_claude_and_codex import install, outputs, set_up
from tests.support.lab.harnesses import ClaudeTerminal, CodexTerminal
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell, Stall, Tool
from tests.support.lab.other_harnesses import CopilotTerminal, GeminiTerminal, QwenTerminal

pytestmark = pytest.mark.slow

TOLD = 'has also edited "notes.txt", in this worktree.'


def test_every_harness_is_told_of_a_collision_and_has_its_edit_told(empty_store):
    with Lab(empty_store) as lab:
        lab.run(["git", "init"])
        file = lab.workspace / "notes.txt"
        for harness in ("claude", "codex"):
            install(lab, harness)
        claude, codex = ClaudeTerminal(lab, allow=["Write"]), CodexTerminal(lab)
        set_up(claude, "ann"), set_up(codex, "bob")

        [shown] = outputs(claude, Tool("Write", server=None, file_path=str(file), content="one\n"))
        assert TOLD not in shown
        patch = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-one\n+two\n*** End Patch"
        [shown] = outputs(codex, Shell(f"apply_patch <<'EOF'\n{patch}\nEOF"))
        assert f"/ann {TOLD}" in shown and file.read_text() == "two\n"
        outputs(claude, Shell("ax todo"))
        assert len(lab.model.seen(f"/bob {TOLD}", session=claude.id)) == 1

        writing = Tool("write_file", server=None, file_path=str(file), content="three\n")
        creating = Tool("create", server=None, path=str(file), file_text="three\n")
        for kind, flag, step in (
            (QwenTerminal, "--yolo", writing),
            (GeminiTerminal, "--yolo", writing),
            (CopilotTerminal, "--allow-all-tools", creating),
        ):
            file.unlink()
            install(lab, kind.harness)
            other = kind(lab, flag)
            other.say(lab.model.script(step, end := Stall()))
            until(end.reached.is_set, other.screen)
            assert lab.model.seen(f"/bob {TOLD}", session=other.name), lab.model.requests[-1].text
            end.release()
            outputs(codex, Shell("true"))
            assert lab.model.seen(f"/{kind.harness}:", session=codex.id)
            other.kill()
