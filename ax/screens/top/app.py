"""Keeps `ax top` drawn, and handles its keys for mail. Those for orders are in `orders.py`."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar, cast

from textual import on
from textual.binding import Binding, BindingType
from textual.widgets import OptionList

from ax import text
from ax.calls import mail
from ax.calls.connection import Connection
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.overview import Opened, Overview, Waiting
from ax.protocol.requests.control import Wake
from ax.protocol.requests.mail import Cancel, Draft, Retry, Send
from ax.protocol.requests.owner import ClearFeed, Pause, ReadFeed
from ax.protocol.results import Sent, Status
from ax.screens import destinations
from ax.screens.asking import Confirmation
from ax.screens.compose import Composer
from ax.screens.top import rows, threads
from ax.screens.top.background import Done
from ax.screens.top.connection import OverviewFollower
from ax.screens.top.orders import OrderKeys
from ax.screens.top.pages import Dashboard, Details, Page, ThreadPage
from ax.screens.top.pane import Pane
from ax.screens.top.queue_page import QueuePage
from ax.screens.top.queue_watching import QueueWatcher
from ax.screens.top.rows import Row
from ax.screens.top.threads import Thread
from ax.text import control, owner

_MAILBOX = re.compile(r"[^/@]+/[a-z0-9][a-z0-9._-]*")
_KEYS = """\
Tab, 1 to 6    Go to a pane
Arrows, j, k   Select a row
z              Give the pane the whole screen, or take that back
Enter          Read a thread, which is no fetch, a queue, or all about a row
f              In a queue, show its finished tasks too, or hide them
PgDn, PgUp     In a thread, scroll the message
a              Answer a feed item or a message, or open an agent's prompt
n              On a prompt, deny it
{}\
d              Read an answer or a note whole, and clear it
s              Send to the selected agent, or else choose one
S              Choose an agent and send
c              Cancel a message from this host
t              Try an expired message again
p, r           Pause or resume an agent, or under Hosts a whole host
P, R           Pause or resume every host
w              Wake an agent of this host
l              Look at what an agent is doing
x              End an agent's running turn
X              Close a session that ax started
A              Read the audit log of every host
Ctrl-S         Send what was written
Esc            Go back. What was written is kept until you quit
q, Ctrl-C      Quit. It asks before it drops what was written

! marks a stalled agent, and ? a host or harness that could not be asked."""
_PERSONS_KEYS = """\
y              On a prompt, approve it once
o, O           Reopen the selected agent's last session, or start a new agent
"""


class Top(OrderKeys, QueueWatcher):
    TITLE = "ax top"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "answer", "Answer"),
        Binding("d", "clear", show=False),
        Binding("s", "send", "Send"),
        Binding("S", "choose", show=False),
        Binding("c", "cancel", "Cancel"),
        Binding("t", "retry", show=False),
        Binding("p", "pause(True)", "Pause"),
        Binding("r", "pause(False)", "Resume"),
        Binding("w", "wake", show=False),
        Binding("question_mark", "keys", "Keys"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, like: Connection, length: int) -> None:
        """Make connections with the home and caller of `like`. `length` bounds the outbox and traffic."""
        super().__init__(like)
        self.seen: Overview | None = None
        self._trouble: str | None = None
        self._overviews = OverviewFollower(like, length)
        self._perhaps_stored: dict[Draft, str] = {}

    def get_default_screen(self) -> Dashboard:
        return self.dashboard

    def on_mount(self) -> None:
        self.run_worker(self._follow, thread=True)
        self.set_interval(1, self._draw)  # Ages and countdowns change every second.

    def on_unmount(self) -> None:
        self._overviews.end()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if isinstance(event.option_list, Pane) and isinstance(self.screen, Dashboard | QueuePage):
            if (chosen := event.option_list.selected) and (chosen.message or chosen.task):
                self.action_thread()
            elif chosen and chosen.queue:
                self.open_queue(chosen.queue)
            elif chosen and chosen.waiting and chosen.waiting["prompt"]:
                self.action_answer()
            elif chosen:
                self.push_screen(Details(rows.details(chosen), chosen))

    def action_keys(self) -> None:
        keys = _KEYS.format(_PERSONS_KEYS if self.is_person else "")
        self.push_screen(Details(keys.split("\n")))

    def action_thread(self) -> None:
        chosen, page = self._selected(), self.screen
        item = chosen.message or chosen.waiting
        if (wanted := item["id"] if item else chosen.task) is None:
            return

        def show(thread: Thread) -> None:
            if self.screen is page:  # The person may have opened an editor meanwhile.
                first = next((key for key, one in thread.items.items() if one["id"] == wanted), "")
                self.push_screen(ThreadPage(thread, first, self._reread))

        def missing(error: AxError) -> None:
            host = chosen.waiting["host"] if chosen.waiting else chosen.task and "its queue's host"
            if host and error.code == "unknown_message":
                self._say([f"Its thread is on {host}. There: ax admin thread {wanted}"])
            else:
                self._complain(error)

        self._in_background(lambda connection: threads.read(connection, Thread(wanted)), show, missing)

    def action_answer(self) -> None:
        chosen = self._selected()
        if (item := chosen.waiting or self._prompt_of(chosen)) and item["prompt"]:
            self.open_prompt(item, item["prompt"])
        elif item and item["cause"] in ("question", "escalation", "answer", "note"):
            self._write(
                item["address"], item["id"], _subject(item["subject"], text.fenced(item["text"] or ""))
            )
        elif item:
            self._say(["A message does not settle this.", owner.waiting(item)[-1].strip()], "warning")
        elif message := chosen.message:
            # What the owner or ax wrote is followed up with its recipient.
            to = next(filter(_MAILBOX.fullmatch, (message["from"], *message["to"].split(","))), None)
            opened = "content" in message
            quoted = threads.text(cast(Opened, message)) if opened else text.fenced(message["preview"] or "")
            if to is None:
                self._say(["That message is neither from nor to a mailbox. To write anew: S"], "warning")
            else:
                self._write(to, message["id"], _subject(message["subject"], quoted))
        else:
            self._select_first("a feed item or a message")

    def action_clear(self) -> None:
        chosen, front = self._selected(), self.screen
        if (item := chosen.waiting) is None or item["cause"] not in ("answer", "note"):
            self._select_first("an answer or a note")
            return

        def show(page: Any) -> None:
            if self.screen is front:
                for one in page["items"]:
                    mail.parse_data(one)
                self.push_screen(Details(owner.read(page, str), chosen))
                read = ClearFeed([(one["host"], one["id"]) for one in page["items"] if one["clears"]])
                self._change(read, lambda problems: [one["message"] for one in problems] or ["Cleared."])

        self._in_background(lambda link: link.call(ReadFeed([item["id"] or ""])), show, self._complain)

    def action_send(self) -> None:
        agent = self._selected().agent
        if agent is None:
            self.action_choose()
        else:
            self._write(agent["address"])

    def action_choose(self) -> None:
        composer = self._write(None)
        self._in_background(  # `call_later` does nothing if the screen has been left by then.
            lambda connection: destinations.find(connection, owner=True),
            lambda choices: composer.call_later(composer.offer, choices),
            lambda error: composer.call_later(composer.fail, error),
        )

    def action_cancel(self) -> None:
        if (message := self._selected().message) is None:
            self._select_first("a message")
            return
        if message["direction"] == "in":
            self._say([f"Only its sender's host can cancel it. There: ax admin cancel {message['id']}"])
            return

        def confirmed(yes: bool | None) -> None:
            if yes:
                self._change(Cancel(message["id"], owner=True), _state_line)

        lines = [f"Cancel {message['id']}?", f"From {message['from']} to {message['to']}"]
        lines += _subject(message["subject"], text.fenced(message["preview"] or ""))
        self.push_screen(Confirmation(lines, "y Cancel it    n Keep it"), confirmed)

    def action_retry(self) -> None:
        if message := self._selected().message:
            self._change(Retry(message["id"], owner=True), _state_line)
        else:
            self._select_first("an expired message")

    def action_pause(self, paused: bool) -> None:
        chosen = self._selected()
        address = chosen.agent["address"] if chosen.agent and chosen.agent["mailbox"] else None
        if address or chosen.host:
            self._change(Pause(paused, address, chosen.host), lambda done: owner.paused(done, str)[:1])
        else:
            self._select_first("a host, or an agent that has a mailbox")

    def action_wake(self) -> None:
        agent = self._selected().agent
        if agent is None or agent["mailbox"] is None:
            self._select_first("an agent that has a mailbox")
        elif self.seen and agent["host"] != self.seen["host"]:
            self._say([f"Only its own host wakes it. On {agent['host']}: ax admin wake {agent['mailbox']}"])
        else:
            self._change(Wake(agent["mailbox"]), lambda done: control.woken(done, str))

    def _follow(self) -> None:
        for news in self._overviews:
            self.post_message(Done(self.take, news))

    def take(self, news: Overview | str) -> None:
        if isinstance(news, str):
            self._trouble = news
        else:
            self.seen, self._trouble = news, None
            self.is_person = self._overviews.is_person
        self._draw()

    @on(Page.Uncovered)
    def _draw(self) -> None:
        pages = [screen for screen in self.screen_stack if isinstance(screen, Page) and screen.is_mounted]
        if pages and self.is_running:
            pages[-1].draw(self.seen, self._trouble)

    def _prompt_of(self, chosen: Row) -> Waiting | None:
        """Return the first of the selected agent's prompts."""
        feed = self.seen["feed"] if self.seen else []
        address = chosen.agent and chosen.agent["address"]
        return next((one for one in feed if one["cause"] == "prompt" and one["address"] == address), None)

    def _reread(self, page: ThreadPage) -> None:
        def take(thread: Thread) -> None:
            page.take(thread)
            self._draw()

        def failed(error: AxError) -> None:
            page.take(page.thread)
            self._complain(error)

        known = page.thread._replace(items=dict(page.thread.items))
        self._in_background(lambda connection: threads.read(connection, known), take, failed)

    def _write(self, to: str | None, answers: str | None = None, quoted: Iterable[str] = ()) -> Composer:
        def send(address: str, body: str) -> None:
            # After a send that may have been stored, the same words go under the same ID, and arrive once.
            words = Draft("", body, address, answers=answers)
            draft = words._replace(id=self._perhaps_stored.get(words) or new_id("m"))

            def sent(results: list[Sent]) -> None:
                self._perhaps_stored.pop(words, None)
                if self._asks_to_quit:  # Only the screen in front can be dismissed.
                    self.screen.dismiss(False)
                composer.dismiss("")
                self._say(_state_line(results[0]))

            def failed(error: AxError) -> None:
                if error.stored is None:
                    self._perhaps_stored[words] = draft.id
                    error = AxError(
                        error.code, error.message, "Ctrl-S with the same text cannot send it twice."
                    )
                elif error.stored:
                    self._perhaps_stored.pop(words, None)
                composer.fail(error)

            composer.freeze()
            self._in_background(
                lambda connection: mail.send(connection, Send([draft], owner=True)), sent, failed
            )

        def left(body: str | None) -> None:
            self._unsent[to, answers] = body or ""

        composer = Composer(send, to=to, quoted=list(quoted), text=self._unsent.pop((to, answers), ""))
        self.push_screen(composer, left)
        return composer


def _subject(subject: str | None, body: list[str]) -> list[str]:
    return [f"Subject: {subject}", *body] if subject else body


def _state_line(result: Sent | Status) -> list[str]:
    return [f"To {result['to']}: {result['label']}" + (f" ({result['reason']})" if result["reason"] else "")]
