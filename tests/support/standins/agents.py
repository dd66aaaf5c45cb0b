"""Stand-in sessions that run the real `ax`, and a sender to write to them."""

import contextlib
import itertools
import json
import re

from tests.support.machines import eventually
from tests.support.standins.claude import StandInClaude

_numbers = itertools.count()


def ids(text):
    return re.findall(r"m_[a-z0-9]{20}", text)


class Agent(StandInClaude):
    def __init__(self, machine, workspace, **options):
        super().__init__(machine.cwd, workspace, env=machine.env, **options)
        self.machine = machine
        self.name = None

    def ax(self, *arguments):
        done = self.run(["ax", *arguments, "--format", "json"])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["data"]

    def refusal(self, *arguments):
        """The code of the error that a command must end with."""
        done = self.run(["ax", *arguments, "--format", "json"])
        assert done.returncode == 1, done.stdout + done.stderr
        return json.loads(done.stderr)["error"]["code"]

    def set_up(self, name=None, *flags):
        self.name = name or f"standin{next(_numbers)}"
        return self.ax("agent", "setup", "--name", self.name, *flags)

    def obey(self, notice):
        """Run the command that a notice ends with, exactly as it stands."""
        done = self.run(["sh", "-c", notice.splitlines()[-1]])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def hook(self, event, **fields):
        """What the model is told."""
        given = json.dumps({"hook_event_name": event, "session_id": self.id, **fields})
        done = self.run(["ax-hook", "claude"], input=given)
        assert (done.returncode, done.stderr) == (0, "")
        if not done.stdout:
            return ""
        output = json.loads(done.stdout)
        return output["reason"] if event == "Stop" else output["hookSpecificOutput"]["additionalContext"]

    def stir(self):
        """After a wake, ax pauses until the session shows some change, as a real one does at once."""
        self.update(tmux=f"%{next(_numbers)}")

    def all_noticed(self, post):
        """The IDs in each notice so far. A later message's notice shows that no other is on its way."""
        self.stir()
        last = post.send(self.name)
        eventually(lambda: any(last in notice for notice in self.notices))
        named = [[one for one in ids(notice) if one != last] for notice in self.notices]
        return list(filter(None, named))


class Post:
    """A mailbox with no session, used from the test's own process, which is quicker than a command."""

    def __init__(self, client):
        self.client = client
        self.status = client.status

    def send(self, to, text="hello", **options):
        return self.client.send(to, text, **options)["id"]

    def await_reason(self, message, words):
        return eventually(lambda: words in ((found := self.status(message))["reason"] or "") and found)

    def await_notice(self, message, state):
        return eventually(
            lambda: ((found := self.status(message))["notice"] or {}).get("state") == state and found
        )


@contextlib.contextmanager
def post_on(machine):
    name = f"post{next(_numbers)}"
    machine.agent(name)
    with machine.client(name) as client:
        yield Post(client)
