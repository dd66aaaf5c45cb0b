"""Lists the mailboxes and sessions that a person can write to."""

from typing import NamedTuple

from ax.calls.connection import Connection
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests import Paging
from ax.protocol.requests.agents import ListAgents, ListSessions, WhoAmI
from ax.protocol.requests.hosts import RequireOwner
from ax.protocol.results import Session
from ax.text import agents, row


class Destination(NamedTuple):
    address: str
    detail: str


class Choices(NamedTuple):
    destinations: list[Destination]
    problems: str


def find(connection: Connection, *, owner: bool) -> Choices:
    # The caller is checked first, so that nobody writes a message which cannot be sent.
    me = connection.call(RequireOwner() if owner else WhoAmI())
    if owner:  # The owner reaches every team, whichever workspace this is run in.
        connection.caller = connection.caller._replace(cwd=None, agent=None)
    everything = Paging(limits.LARGEST_PAGE)
    mailboxes = connection.call(ListAgents(paging=everything, all_hosts=True))
    sessions = connection.call(ListSessions(paging=everything))
    team = me and me["team"]
    others = [
        one for one in mailboxes["items"] if not me or (one["id"] != me["id"] and one["team"] in (None, team))
    ]
    destinations = [Destination(one["address"], agents.summary(one)) for one in others]
    destinations += [
        Destination(one["address"], _about(one)) for one in sessions["items"] if not one["mailbox"]
    ]
    # A host that could not be asked is in both lists.
    errors = [*mailboxes["errors"], *(one for one in sessions["errors"] if one["harness"])]
    problems = " ".join(problem["message"] for problem in errors)
    if not destinations:
        raise AxError(
            "unknown_recipient",
            f"There is nobody to send to. {problems}".strip(),
            "Start an agent, or pair a host.",
            next="ax agent sessions",
        )
    return Choices(destinations, problems)


def _about(session: Session) -> str:
    folder = session["workspace"]
    return row("no mailbox yet", session["status"], folder not in session["address"] and folder)
