"""The demo's `claude`: a stand-in that ax finds, wakes and steers as it does Claude Code, with no model.

It runs the real `ax` and `ax-hook`. The tools that its transcript names are never run.
"""

import contextlib
import json
import math
import os
import queue
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from scripts.demo_web import roles
from tests.support.standins.claude import _Program

_THINKING_SECONDS = 1.0


class _Aborted(Exception):
    """The owner has ended the turn."""


class Session(_Program):
    def __init__(self, sockets: str, resumed: str | None) -> None:
        self._id = resumed or str(uuid.uuid4())
        self._turn = ""
        self._notices = queue.SimpleQueue[str]()
        self._abort = threading.Event()
        config = Path.home() / ".claude"
        self._transcript = config / "projects" / Path.cwd().name / f"{self._id}.jsonl"
        self._transcript.parent.mkdir(parents=True, exist_ok=True)
        self._note(cwd=os.getcwd())
        super().__init__(config, tempfile.mkdtemp(dir=sockets))
        self._become("idle")
        self.ax("agent", "setup", "--name", os.environ["AX_AGENT"])
        self._hook("SessionStart")

    @contextlib.contextmanager
    def turn(self, prompt: str) -> Iterator[None]:
        """Be busy for the length of the block, which the owner's abort cuts short."""
        self._turn = str(uuid.uuid4())
        self._abort.clear()
        self._become("busy")
        self._note_message("user", prompt)
        try:
            yield
        except _Aborted:
            self._note_message("user", "[Request interrupted by user]")
        self._become("idle")

    def say(self, text: str) -> None:
        self._note_message("assistant", [{"type": "text", "text": text}])

    def use(self, tool: str, seconds: float, **given: Any) -> None:
        """Seem to run a tool. As with a model, mail that has come meanwhile is heard of afterwards."""
        self._end_call(self._begin_call(tool, given))
        self._abort.wait(seconds)
        told = self._hook("PostToolUse")
        if self._abort.is_set() or told.get("continue") is False:
            raise _Aborted
        if told:
            self._answer_mail()

    def request(self, tool: str, **given: Any) -> dict[str, Any]:
        """Stand at a dialog until the owner settles it, and return the decision."""
        call = self._begin_call(tool, given)
        self._become("waiting", "permission prompt")
        told = self._hook("PermissionRequest", tool_name=tool, tool_input=given)
        self._become("busy")
        self._note(attachment={"type": "hook_permission_decision", "toolUseID": call})
        self._end_call(call)
        if not told or told["hookSpecificOutput"]["decision"].get("interrupt"):
            raise _Aborted
        return told["hookSpecificOutput"]["decision"]

    def rest(self, seconds: float = math.inf, *, until_answered: str | None = None) -> None:
        """Be idle, and take a turn for each notice, for so long or until that question is answered."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                notice = self._notices.get(timeout=min(left, threading.TIMEOUT_MAX))
            except queue.Empty:
                return
            with self.turn(notice):
                if until_answered in self._answer_mail():
                    return

    def ax(self, *arguments: str) -> Any:
        status, out, err = self.run(["ax", *arguments, "--format", "json"], "", {}, None)
        if status:  # The owner may have revoked a recipient's host, and the agent lives on.
            self.say(f"ax refused that: {json.loads(err)['error']['message']}")
            return {}
        return json.loads(out)["data"]

    def _answer_mail(self) -> set[str]:
        """Answer the owner and every request. Return the IDs of the messages that were replied to."""
        self._end_call(self._begin_call("Bash", {"command": "ax messages fetch --all"}))
        messages = self.ax("messages", "fetch", "--all").get("items", [])
        for message in messages:
            if message["owner"] or message["request"]:
                time.sleep(_THINKING_SECONDS)
                self.say(text := roles.reply_to(message))
                if message["can_reply"]:
                    self.ax("reply", message["id"], text)
                else:
                    self.ax("ask", text, "--fyi", "--again")
        return {message["parent"] for message in messages if message["parent"]}

    def _receive(self, frame: dict[str, Any]) -> str:
        if frame["priority"] == "now":
            self._abort.set()
            if self._record["status"] == "waiting":
                self._become("busy")  # This closes the dialog, which ends its hook.
        else:
            self._notices.put("\n".join(frame["message"]["content"].split("\n")[1:-1]))
        return ""

    def _hook(self, event: str, **fields: Any) -> dict[str, Any]:
        fields |= {"hook_event_name": event, "session_id": self._id, "prompt_id": self._turn}
        fields |= {"cwd": os.getcwd(), "transcript_path": str(self._transcript), "permission_mode": "default"}
        _, out, _ = self.run(["ax-hook", "claude"], json.dumps(fields), {}, None)
        return json.loads(out or "{}")

    def _become(self, status: str, waiting_for: str | None = None) -> None:
        fields = {"status": status, "waitingFor": waiting_for, "statusUpdatedAt": time.time() * 1000}
        self.update({"sessionId": self._id, **fields})

    def _begin_call(self, tool: str, given: dict[str, Any]) -> str:
        call = f"toolu_{uuid.uuid4().hex}"
        self._note_message("assistant", [{"type": "tool_use", "id": call, "name": tool, "input": given}])
        return call

    def _end_call(self, call: str) -> None:
        self._note_message("user", [{"type": "tool_result", "tool_use_id": call}])

    def _note_message(self, author: str, content: object) -> None:
        self._note(type=author, promptId=self._turn, message={"content": content})

    def _note(self, **entry: object) -> None:
        with self._transcript.open("a") as file:
            print(json.dumps({"timestamp": datetime.now(UTC).isoformat(), **entry}), file=file)


def main(sockets: str, *flags: str) -> None:
    resumed = next((one.partition("=")[2] for one in flags if one.startswith("--resume=")), None)
    session = Session(sockets, resumed)
    if role := roles.ROLES.get(os.environ["AX_AGENT"]):
        role(session)
    session.rest()


if __name__ == "__main__":
    main(*sys.argv[1:])
