"""Holds `Client`, which defines every method of the Python API."""

# The daemon builds each result under its type, and the wire forgets it. The signatures here restate it.
# mypy: warn-return-any=False

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypedDict, Unpack

from ax.calls import mail, queues
from ax.calls.connection import Connection, this_caller
from ax.client.pool import Pool
from ax.client.taken import Taken
from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id, new_id_beside
from ax.protocol.paths import Home
from ax.protocol.requests import Caller, Paging
from ax.protocol.requests import agents as agent_requests
from ax.protocol.requests import conversations as talk
from ax.protocol.requests import mail as requests
from ax.protocol.requests import queues as queue_requests
from ax.protocol.results import (
    Attention,
    Direction,
    Entry,
    Header,
    ListedTask,
    Mailbox,
    MarkState,
    Message,
    NamedQueue,
    Owed,
    Page,
    Post,
    QueueCounts,
    Sent,
    Session,
    Status,
    Todo,
)

StrPath = str | os.PathLike[str]

# The daemon does nothing else while it signs a batch, so a larger one would starve its links.
_BATCH = 256
_BATCH_CHARACTERS = limits.MIB


class Options(TypedDict, total=False):
    """`send` and `reply` take these beside the text. Each means what the flag of that name does."""

    subject: str
    ttl: float
    key: str
    cc: str | Sequence[str]
    request: bool
    wait: bool
    timeout: float
    attention: Attention
    kind: str
    data: Any
    refs: StrPath | Sequence[StrPath]
    attach: StrPath | Sequence[StrPath]


class Client:
    """A client acts as one mailbox, and threads may share it. Durations are seconds.

    Results are the `data` of the commands' JSON output. Failures raise `AxError`.
    """

    def __init__(
        self, workspace: StrPath | None = None, agent: str | None = None, home: StrPath | None = None
    ) -> None:
        self._pool = Pool(Home(home), this_caller(workspace, agent))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the daemon. Calls under way in other threads raise `interrupted`, and fetch nothing."""
        self._pool.close()

    def setup(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        tags: Sequence[str] | None = None,
        team: str | None = None,
        watch_pid: int | None = None,
        takeover: bool = False,
        private: bool = False,
        reissue: bool = False,
    ) -> Mailbox:
        """Create or find a mailbox, and act as it from now on."""
        request = agent_requests.Setup(
            name, None, takeover, description, tags, team, watch_pid, private, reissue
        )
        with self._lent() as connection:
            caller = connection.caller
            mailbox: Mailbox = connection.call(request, repeatable=not private)
        if "handle" in mailbox or not (caller.agent or "").startswith("h_"):
            self._act_as(caller._replace(agent=mailbox.get("handle", mailbox["name"])))
        return mailbox

    def whoami(self) -> Mailbox:
        return self._call(agent_requests.WhoAmI())

    def agents(
        self,
        host: str | None = None,
        *,
        match: str | None = None,
        tags: Sequence[str] = (),
        all_hosts: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> Page[Mailbox]:
        return self._call(agent_requests.ListAgents(host, Paging(limit, after), match, tags, all_hosts))

    def sessions(
        self, host: str | None = None, *, limit: int | None = None, after: str | None = None
    ) -> Page[Session]:
        return self._call(agent_requests.ListSessions(host, Paging(limit, after)))

    def show(self, address: str) -> Mailbox:
        return self._call(agent_requests.ShowAgent(address))

    def detach(self) -> Mailbox:
        return self._call(agent_requests.Detach())

    def send(self, to: str, text: str = "", **options: Unpack[Options]) -> Sent:
        return self._send(text, options, to=to)

    def reply(self, id: str, text: str = "", *, keep_open: bool = False, **options: Unpack[Options]) -> Sent:
        return self._send(text, options, reply_to=id, keep_open=keep_open)

    def ask(self, text: str, *, fyi: bool = False, **options: Unpack[Options]) -> Sent:
        """Put a question to the owner or, with `fyi`, leave a note that needs no answer."""
        return self._send(text, options, to_owner=True, fyi=fyi)

    def send_many(self, messages: Iterable[tuple[str, str]]) -> list[Sent]:
        """Send `(to, text)` pairs in order, and return once all are committed here.

        They are stored in batches. If one is refused, the error's `details["sent"]` has the
        results of those that were stored before its batch.
        """
        sent: list[Sent] = []
        with self._lent() as connection:
            for batch in _batches(messages):
                try:
                    sent += mail.send(connection, requests.Send(batch, settle=False))
                except AxError as error:
                    error.details["sent"] = sent
                    error.stored = True if sent and error.stored is False else error.stored
                    raise
        return sent

    def inbox(self, *, all: bool = False, limit: int | None = None, after: str | None = None) -> Page[Header]:
        return self._call(requests.Inbox(all, Paging(limit, after)))

    def sent(self, *, limit: int | None = None, after: str | None = None) -> Page[Status]:
        return self._call(requests.Sent(Paging(limit, after)))

    def fetch(self, id: str, *, save_to: StrPath | None = None) -> Message:
        with self._lent(fetches=True) as connection:
            return mail.fetch(connection, [id], save_to=save_to)["items"][0]

    def wait(
        self,
        timeout: float | None = None,
        *,
        min_attention: Attention = "fyi",
        wake_on_cc: bool = False,
        reply_to: str | None = None,
        save_to: StrPath | None = None,
    ) -> Message:
        """Block for one message and fetch it. When time runs out, the error's code is `timeout`."""
        with self._lent(fetches=True) as connection:
            return mail.wait(connection, requests.Wait(timeout, min_attention, wake_on_cc, reply_to), save_to)

    def peek(
        self,
        timeout: float | None = None,
        *,
        min_attention: Attention = "fyi",
        wake_on_cc: bool = False,
        reply_to: str | None = None,
    ) -> Header:
        """Block as `wait` does, but return the header and leave the message unfetched."""
        with self._lent() as connection:
            return mail.wait(connection, requests.Wait(timeout, min_attention, wake_on_cc, reply_to, True))

    def status(self, id: str) -> Status:
        return self._call(requests.Status(id))

    def cancel(self, id: str) -> Status:
        return self._call(requests.Cancel(id))

    def retry(self, id: str) -> Status:
        return self._call(requests.Retry(id), repeatable=False)

    def handoff(self, to: str, text: str, *, thread: str, **options: Unpack[Options]) -> Sent:
        return self._send(text, options, to=to, handoff=thread)

    def mark(self, id: str, state: MarkState, note: str | None = None) -> Status:
        return self._call(talk.Mark(id, state, note))

    def resolve(self, id: str) -> Status:
        return self._call(talk.Resolve(id))

    def pending(
        self,
        direction: Direction | None = None,
        *,
        stale: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> Page[Owed]:
        return self._call(talk.Pending(direction, stale, Paging(limit, after)))

    def todo(self) -> Todo:
        return self._call(talk.Todo())

    def thread(
        self, id: str, *, full: bool = False, limit: int | None = None, after: str | None = None
    ) -> Page[Entry]:
        with self._lent() as connection:
            return mail.thread(connection, id, full, Paging(limit, after))

    def search(self, text: str, *, limit: int | None = None, after: str | None = None) -> Page[Entry]:
        return self._call(talk.Search(text, Paging(limit, after)))

    def post(self, text: str) -> Post:
        return self._call(talk.Post(text), repeatable=False)

    def board(self, *, limit: int | None = None, after: str | None = None) -> Page[Post]:
        return self._call(talk.Board(Paging(limit, after)))

    def create_queue(
        self,
        name: str,
        *,
        lease: float | None = None,
        tries: int | None = None,
        team: str | None = None,
        takers: str | Sequence[str] = (),
        as_owner: bool = False,
    ) -> NamedQueue:
        """Make a queue on this host, or replace its settings. Inside a coding agent this needs `as_owner`."""
        hosts = [takers] if isinstance(takers, str) else takers
        return self._call(queue_requests.CreateQueue(name, lease, tries, team, hosts), as_owner=as_owner)

    def remove_queue(self, name: str, *, as_owner: bool = False) -> NamedQueue:
        return self._call(queue_requests.RemoveQueue(name), repeatable=False, as_owner=as_owner)

    def queues(self, *, limit: int | None = None, after: str | None = None) -> Page[QueueCounts]:
        return self._call(queue_requests.ListQueues(Paging(limit, after)))

    def tasks(
        self, queue: str, *, all: bool = False, limit: int | None = None, after: str | None = None
    ) -> Page[ListedTask]:
        return self._call(queue_requests.ListTasks(queue, all, Paging(limit, after)))

    def join(self, queue: str) -> NamedQueue:
        return self._call(queue_requests.JoinQueue(queue))

    def leave(self, queue: str) -> NamedQueue:
        return self._call(queue_requests.LeaveQueue(queue))

    def take(self, queue: str, timeout: float | None = None, *, save_to: StrPath | None = None) -> Taken:
        """Lease the oldest open task, or block until there is one. In `with`, an exception gives it back.

        The lease is renewed until the task is answered or this client is closed.
        """
        with self._lent(fetches=True) as connection:
            task = queues.take(connection, queue, timeout, save_to=save_to, client=self._pool.name_taker())
        return Taken(task, self._pool)

    def _lent(self, *, fetches: bool = False) -> AbstractContextManager[Connection]:
        return self._pool.lent(fetches=fetches)

    def _act_as(self, caller: Caller) -> None:
        self._pool.caller = caller

    def _call(self, request: tuple[Any, ...], *, repeatable: bool = True, as_owner: bool = False) -> Any:
        with self._lent() as connection:
            if as_owner:
                connection.caller = connection.caller._replace(as_owner=True)
            return connection.call(request, repeatable=repeatable)

    def _send(self, text: str, options: Options, **destination: Any) -> Sent:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"{min(unknown)!r} is not one of: {', '.join(Options.__annotations__)}")
        fields: dict[str, Any] = {**options, **destination}
        waits, timeout = fields.pop("wait", False), fields.pop("timeout", None)
        fields["request"] = waits or fields.get("request", False)
        if fields.get("data") is not None:
            fields["data"] = json.dumps(fields["data"], ensure_ascii=False, separators=(",", ":"))
        for name in ("cc", "refs", "attach"):
            if isinstance(fields.get(name), str | os.PathLike):
                fields[name] = [fields[name]]
        with self._lent(fetches=waits) as connection:
            draft = mail.draft(connection, text, **fields)
            [sent] = mail.send(connection, requests.Send([draft], awaits=waits))
            return mail.await_reply(connection, sent, timeout) if waits else sent


def _batches(messages: Iterable[tuple[str, str]]) -> Iterator[list[requests.Draft]]:
    batch: list[requests.Draft] = []
    size = 0
    for to, text in messages:
        batch.append(requests.Draft(new_id_beside(batch[0].id) if batch else new_id("m"), text, to))
        size += len(text)
        if len(batch) == _BATCH or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
