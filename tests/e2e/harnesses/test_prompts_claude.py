"""The owner on `laptop` answers the dialogs of the real Claude Code on `desk`."""

import json
import re

import pytest

from tests.support.lab.harnesses import ClaudeTerminal
from tests.support.lab.hosts import Lab, until
from tests.support.lab.model import Shell, Together, Tool

pytestmark = pytest.mark.slow


def ax(host, *arguments):
    """The `data` of a command, or the code of its error."""
    done = host.run(["ax", *arguments, "--format", "json"], check=False)
    return json.loads(done.stderr)["error"]["code"] if done.returncode else json.loads(done.stdout)["data"]


def own(tool, **arguments):
    return Tool(tool, server=None, **arguments)


class Scene:
    def __init__(self, lab):
        self.laptop, self.desk, self.model = lab, lab.another("desk"), lab.model
        for host, other in ((self.laptop, self.desk), (self.desk, self.laptop)):
            ax(host, "peer", "add", ax(other, "peer", "card")["card"], "--address", other.address)
        ax(self.desk, "install", "claude")
        ax(self.desk, "admin", "control", "on")
        self._seen = set()

    def start(self, *steps, **options):
        self.claude = ClaudeTerminal(self.desk, **options)
        self.claude.say(self.model.script(*steps))

    def feed(self):
        return ax(self.laptop, "admin", "feed")["items"]

    def next_prompts(self, count):
        def new():
            found = [one["prompt"] for one in self.feed() if one["prompt"] and one["id"] not in self._seen]
            return len(found) == count and found

        found = until(new, self.claude.screen)
        self._seen |= {one["id"] for one in found}
        return found

    def next_prompt(self):
        return self.next_prompts(1)[0]

    def answer(self, verb, prompt, *text):
        done = ax(self.laptop, "admin", verb, prompt["id"], *text)
        return done if isinstance(done, str) else done["decision"]

    def accept_at_the_terminal(self, made):
        """Accept the last dialog, whose command makes a file. A dialog drops a key that comes as it opens."""
        until(lambda: (self.desk.workspace / made).exists() or self.claude.press("Enter"), self.claude.screen)

    def comes_to_rest(self):
        """Wait until the feed is empty and no hook runs."""
        look = ["sh", "-c", "grep -ls 'ax-hoo[k]' /proc/[0-9]*/cmdline"]
        until(lambda: not self.feed() and not self.desk.run(look, check=False).stdout, self.claude.screen)


@pytest.fixture
def scene(empty_store):
    with Lab(empty_store) as lab:
        yield Scene(lab)


def test_a_permission_is_answered_once_from_either_place(scene):
    count, counted = Shell("echo x >> count"), scene.desk.workspace / "count"
    long = Shell("touch began; sleep 600")
    scene.start(count, count, count, own("Write", file_path="file", content="text\n"), long)
    claude = scene.claude

    first = scene.next_prompt()
    assert (first["tool"], first["input"]) == ("Bash", {"command": count.command})
    assert (first["folder"], first["answerable"]) == (str(scene.desk.workspace), True)
    claude.wait_for("Do you want to proceed")
    for host in (scene.desk, scene.laptop):
        ax(host, "daemon", "restart")
    until(lambda: [one["id"] for one in scene.feed()] == [first["id"]])
    assert scene.answer("approve", first) == "approve"

    second = scene.next_prompt()
    assert (scene.answer("approve", first), counted.read_text()) == ("prompt_gone", "x\n")
    claude.press("Enter")
    third = scene.next_prompt()
    assert scene.answer("approve", second) == "prompt_gone"
    assert scene.answer("deny", third, "Twice is enough.") == "deny"
    scene.model.wait_for("Twice is enough.")

    assert scene.answer("approve", scene.next_prompt()) == "approve"
    scene.next_prompt()
    assert (counted.read_text(), (scene.desk.workspace / "file").read_text()) == ("x\nx\n", "text\n")
    scene.accept_at_the_terminal("began")
    scene.comes_to_rest()


def test_no_dialog_is_hidden_and_no_hook_outlives_its_own(scene):
    reads = Together(own("Read", file_path="/etc/hostname"), own("Read", file_path="/etc/passwd"))
    scene.start(reads)
    claude = scene.claude
    both = scene.next_prompts(2)
    on_screen = claude.wait_for(r"Read\((.*)\)\s+╌")[1]
    shown, queued = sorted(both, key=lambda one: one["input"]["file_path"] != on_screen)
    assert scene.answer("approve", queued) == "approve"
    claude.press("Escape")
    scene.comes_to_rest()
    assert scene.answer("approve", shown) == "prompt_gone"

    # A subagent's dialog would not be shown while a hook waits, so it has to be answered at the terminal.
    subagents_turn = scene.model.script(Shell("touch below"))
    claude.say(scene.model.script(own("Agent", description="Work", prompt=subagents_turn)))
    claude.wait_for("from the general-purpose agent")
    assert [(one["cause"], one["prompt"]) for one in scene.feed()] == [("prompt", None)]
    scene.accept_at_the_terminal("below")
    claude.wait_for("finished")
    claude.wait_until("idle")

    claude.say(scene.model.script(Shell("touch never")))
    scene.next_prompt()
    claude.kill()
    scene.comes_to_rest()


def test_a_question_and_a_plan_take_a_reply_and_no_approval(scene):
    def question(text, multiple):
        options = [{"label": label, "description": label} for label in ("Red", "Green", "Blue")]
        return {"question": text, "header": text, "options": options, "multiSelect": multiple}

    def write_plan(path):
        return [
            own("Write", file_path=path[0], content="Paint it."),
            *[own("ExitPlanMode")] * 2,
            Shell("touch a"),
        ]

    questions = [question("One?", False), question("Many?", True), question("Else?", False)]
    scene.start(own("AskUserQuestion", questions=questions), own("EnterPlanMode"), bypass=True)
    asked = scene.next_prompt()
    assert (asked["kind"], asked["input"]) == ("question", {"questions": questions})
    assert scene.answer("approve", asked) == "not_answerable"
    assert scene.answer("reply", asked, "green; 1, 3; as you like") == "reply"
    scene.model.wait_for('"One?"="Green", "Many?"="Red, Blue", "Else?"="as you like"')

    path = re.search(r"/\S+/plans/\S+\.md", json.dumps(scene.model.wait_for("Entered plan mode").body))
    scene.claude.wait_until("idle")
    scene.claude.say(scene.model.script(*write_plan(path)))
    plan = scene.next_prompt()
    assert (plan["kind"], plan["input"]["plan"]) == ("plan", "Paint it.")
    assert scene.answer("approve", plan) == "not_answerable"
    assert scene.answer("reply", plan, "Sand it first.") == "reply"
    scene.model.wait_for("Sand it first.")
    assert scene.answer("reply", scene.next_prompt(), "accept") == "reply"
    scene.model.wait_for("approved your plan")
    # The session bypassed permissions before the plan, and the reply has not brought that back.
    assert scene.next_prompt()["input"] == {"command": "touch a"}
