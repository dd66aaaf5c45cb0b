"""Gathers what waits for a person on this host. Reading it changes nothing."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ax.protocol import limits
from axd.agents.local_agents import Running
from axd.base.size_budget import fitting
from axd.delivery.settling import owner_questions
from axd.sessions import launch_watch
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, history, messages
from axd.store.mail.messages import Head
from axd.store.writer import Transaction
from crypto.keys import Name
from crypto.records import Line, MessageId, Text, Time

CAUSES = ("prompt", "held", "escalation", "question", "answer", "note", "braked")
ANSWERABLE = ("escalation", "question", "answer", "note")

# These keep an answer to a peer within one frame. What is left out shows as older items are answered.
_ITEMS = 500
_TEXT_CHARACTERS = 4096
_ALL_CHARACTERS = 128 * 1024

_NO_SESSION = "It has shown no session, and may be at a trust or login dialog. Attach to it to answer that."


class ShownPrompt(Struct, frozen=True):
    id: Annotated[str, Meta(pattern=r"\Ap_[a-z2-7]{20}\Z")]
    kind: Name
    tool: Line
    input: Annotated[str, Meta(max_length=limits.PROMPT_BYTES)] | None
    """This is a JSON object as text, or None if it is too large to show."""
    folder: Text
    answerable: bool

    def __post_init__(self) -> None:
        """Refuse what a client could not parse, since a peer may send anything."""
        try:
            msgspec.json.decode(self.input or "{}", type=dict)
        except RecursionError:
            raise ValueError("a prompt's input is nested too deeply") from None
        except msgspec.DecodeError:  # msgspec would let its own error through, unlike a plain one.
            raise ValueError("a prompt's input is not a JSON object") from None


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """This is one thing that waits for a person, with the place of the agent that it concerns."""

    cause: Name
    harness: Line
    workspace: Text
    mailbox: Name | None = None
    session: Line | None = None
    pane: Line | None = None
    id: MessageId | None = None
    thread: MessageId | None = None
    since: Time | None = None
    subject: Line | None = None
    text: Text | None = None
    """These are an agent's own words in a question or an escalation, and otherwise ax's or the harness's."""
    cut: bool = False
    dropped: bool = False  # The harness holds the notice no longer, so it has to be given again.
    told: Name | None = None
    """This is "answer" or "note". Their `cause` is "question", since ax 0.2 hides an unknown cause."""
    prompt: ShownPrompt | None = None
    tmux_socket: Line | None = None  # The person has to attach to this server, which ax has started.

    @property
    def shown_cause(self) -> str:
        return self.told or self.cause


def gather(tx: Transaction, running: tuple[Running, ...]) -> tuple[tuple[Item, ...], bool]:
    """Return what waits for the owner, and True if a limit may have cut the list short."""
    sessions = {entry.id: one for one in running for entry in one.mailboxes}
    places = {one.id: _place(one, sessions.get(one.id)) for one in mailboxes.active(tx)}
    items = [_prompt(one) for one in running if one.session.status == "waiting"]
    items += [
        replace(places[launch.mailbox], since=launch.at, text=_NO_SESSION, tmux_socket=pane.socket)
        for launch, pane in launch_watch.at_dialog(tx)
    ]
    items += [item for mailbox, place in places.items() for item in _stuck_notices(tx, mailbox, place)]
    escalations = history.escalations(tx, _ITEMS)
    asked = deliveries.open_for(tx, owner_questions.OWNER.id, limit=_ITEMS)
    unread = deliveries.unread(tx, owner_questions.OWNER.id, limit=_ITEMS)
    told = [row for row in unread if not row.open][: _ITEMS - len(asked)]
    asked = [row for row in asked if row.sender in places] + told
    heads = messages.by_seqs(tx, [one.message for _, one in escalations] + [row.message for row in asked])
    items += [
        _about(places[mailbox], "escalation", heads[one.message], one.at, one.note or "")
        for mailbox, one in escalations
        if mailbox in places
    ]
    shown = fitting((min(heads[row.message].size, _TEXT_CHARACTERS) for row in asked), _ALL_CHARACTERS)
    items += [written(tx, heads[row.message], places.get(row.sender or "")) for row in asked[:shown]]
    room = fitting((len(one.text or "") for one in items), 2 * _ALL_CHARACTERS)
    more = room < len(items) or shown < len(asked) or _ITEMS in (len(asked), len(unread), len(escalations))
    return tuple(items[:room]), more


def written(tx: Transaction, head: Head, place: Item | None = None) -> Item:
    """Return the item for a question, an answer or a note. The last two outlast their mailbox."""
    if place is None:
        mailbox = mailboxes.get(tx, head.sender or "")
        place = _place(mailbox or owner_questions.OWNER._replace(name=head.sender_name), None)
    item = _about(place, "question", head, head.stored_at, _body(tx, head.seq))
    return item if head.request else replace(item, told="answer" if head.parent else "note")


def _place(mailbox: Mailbox, running: Running | None) -> Item:
    """Return an item that says only where a mailbox's agent is. The caller replaces its cause."""
    return Item(
        cause=CAUSES[0],
        harness=mailbox.harness,
        workspace=mailbox.workspace,
        mailbox=mailbox.name,
        session=running.session.id if running else None,
        pane=running.pane if running else None,
    )


def _prompt(running: Running) -> Item:
    return Item(
        cause="prompt",
        harness=running.harness,
        workspace=running.workspace,
        mailbox=running.mailboxes[0].name if running.mailboxes else None,
        session=running.session.id,
        pane=running.pane,
        text=running.waiting_for,
    )


def _about(place: Item, cause: str, head: Head, since: int, text: str) -> Item:
    return replace(
        place,
        cause=cause,
        id=head.id,
        thread=head.root,
        since=since,
        subject=head.subject,
        text=text[:_TEXT_CHARACTERS],
        cut=len(text) > _TEXT_CHARACTERS,
    )


def _body(tx: Transaction, seq: int) -> str:
    message = messages.readable(messages.records(tx, [seq])[seq])
    return message.body if message else ""  # A damaged question is still listed.


def _stuck_notices(tx: Transaction, mailbox: str, place: Item) -> Iterator[Item]:
    """Yield the mailbox's notices that a harness holds or has dropped, or that the loop brake has stopped."""
    for row in deliveries.with_notice(tx, mailbox, ("held", "dropped", "owed"), 1):
        if row.reason and (row.notice != "owed" or row.reason.code == "braked"):
            yield replace(
                place,
                cause="braked" if row.notice == "owed" else "held",
                id=row.id,
                since=row.noticed_at or row.changed_at,
                text=row.reason.text,
                dropped=row.notice == "dropped",
            )
