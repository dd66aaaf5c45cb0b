"""Says what each of the demo's agents does. Together they work on a web shop."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scripts.demo_web.session import Session

# After it is answered, an agent rests for this long before it needs the owner again.
_PAUSE_SECONDS = 25

_TOTAL_BEFORE = """\
for (const item of cart) {
  sum += item.price;
}"""
_TOTAL_AFTER = _TOTAL_BEFORE.replace("item.price", "item.price * item.n")


def reply_to(message: dict[str, Any]) -> str:
    if not message["owner"]:
        return "Looked at it: **no objections**. Go ahead."
    quoted = textwrap.shorten(message["body"], 80, placeholder=" ...")
    return f"> {quoted}\n\nUnderstood. I am a scripted agent, so this answer is all that I will do about it."


def api(me: Session) -> None:
    """Ask to run a command."""
    chores = (
        ("Migrate staging for paging.", "alembic upgrade head && pytest tests/orders -x", "Migrate and test"),
        ("Publish the branch.", "git push --force-with-lease origin orders-paging", "Push the rebase"),
        ("Clear the old fixtures.", "rm -r tests/fixtures/v1", "Remove fixtures that no test reads"),
    )
    for task, command, description in itertools.cycle(chores):
        with me.turn(task):
            me.use("Read", 0, file_path="orders/views.py")
            me.say("The code is ready. The next step needs your permission.")
            _report(me, me.request("Bash", command=command, description=description), f"I ran `{command}`.")
        me.rest(_PAUSE_SECONDS)


def frontend(me: Session) -> None:
    """Ask to edit a file."""
    edits = (
        ("The cart's total ignores quantities.", "src/cart.js", _TOTAL_BEFORE, _TOTAL_AFTER),
        ("Name the pay button.", "src/checkout.html", "<button>OK</button>", "<button>Pay now</button>"),
    )
    for task, path, old, new in itertools.cycle(edits):
        with me.turn(task):
            me.use("Read", 0.5, file_path=path)
            me.say("I have found the cause, and a small change mends it.")
            decision = me.request("Edit", file_path=path, old_string=old, new_string=new)
            if _report(me, decision, f"I changed `{path}`."):
                me.ax("send", "laptop/reviewer", f"Please review `{path}`.", "--subject", task, "--request")
        me.rest(_PAUSE_SECONDS)


def planner(me: Session) -> None:
    """Put a multiple-choice question."""
    choices = {
        "How should GET /orders be paged?": {
            "By cursor": "Stays right while orders come in",
            "By page number": "Lets people jump to a page",
        },
        "When does 2.4 ship?": {"Today": "Without the new cart", "On Monday": "With the new cart"},
    }
    for question, offered in itertools.cycle(choices.items()):
        with me.turn("Plan release 2.4."):
            me.use("Read", 1, file_path="ROADMAP.md")
            options = [{"label": label, "description": text} for label, text in offered.items()]
            asked = {"question": question, "header": "Release 2.4", "options": options, "multiSelect": False}
            decision = me.request("AskUserQuestion", questions=[asked])
            chosen = decision.get("updatedInput", {}).get("answers", {}).get(question)
            _report(me, decision, f"The plan now says: {chosen}.")
        me.rest(_PAUSE_SECONDS)


def schema(me: Session) -> None:
    """Ask the owner a question by mail."""
    questions = {
        "Drop a column?": "Does anything still read `orders.legacy_id`? I find **no query** that does.",
        "Index on orders": "May I build the index on `orders.created_at` now? It takes about *four minutes*.",
    }
    for subject, text in itertools.cycle(questions.items()):
        asked = {}
        with me.turn("Tidy the orders table."):
            me.say("Only the owner knows this, so I will ask.")
            asked = me.ax("ask", text, "--subject", subject)
        if asked:
            me.rest(until_answered=asked["id"])
        me.rest(_PAUSE_SECONDS)


def tests(me: Session) -> None:
    """Work until the owner aborts the turn."""
    while True:
        with me.turn("Find out why test_checkout fails now and then."):
            for seed in itertools.count(1):
                me.use("Bash", 4, command=f"pytest tests/test_checkout.py --seed {seed}")
                me.say(f"Seed {seed} passes. I will try the next.")
        me.rest(2 * _PAUSE_SECONDS)


def _report(me: Session, decision: dict[str, Any], done: str) -> bool:
    """Say what came of a decision, and return whether the agent was let go on."""
    is_allowed = decision["behavior"] == "allow"
    me.say(done if is_allowed else f"{decision['message']} I will leave it as it is.")
    return is_allowed


ROLES: dict[str, Callable[[Session], None]] = {
    role.__name__: role for role in (api, frontend, planner, schema, tests)
}
"""An agent that has no role only answers its mail."""
