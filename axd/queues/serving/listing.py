"""Answers `ax queue list` for this host's queues."""

from typing import get_args

from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.delivery.settling import tasks
from axd.queues import queries
from axd.queues.serving import access
from axd.queues.serving.offering import Offers
from axd.store.hosts import mailboxes
from axd.store.hosts.mailboxes import Mailbox
from axd.store.hosts.peers import Peer
from axd.store.mail import messages
from axd.store.queues import queues
from axd.store.writer import Transaction
from crypto.records import TaskState

_COUNTED: tuple[TaskState, ...] = ("open", "taken", "done", "failed")
# These keep an answer within the decoder's limit on items.
_MOST_QUEUES = 200
_AGENTS_NAMED = 20


async def counts(
    core: Core, offers: Offers, peer: Peer | None, asked: queries.Count
) -> list[queries.Counted]:
    def find(tx: Transaction) -> list[tuple[Mailbox, bool]]:
        every = mailboxes.in_workspace(tx, mailboxes.NO_FOLDER)
        seen = [one for one in every if access.is_visible(one, peer, asked.teams)][:_MOST_QUEUES]
        return [(one, access.may_look_inside(core.local, queues.get(tx, one.id), peer)) for one in seen]

    def count(tx: Transaction) -> list[dict[str, int]]:
        return [{state: queues.count(tx, one.id, state) for state in _COUNTED} for one, _ in found]

    found, counted = await core.store.run(find), []
    for (queue, looks_inside), numbers in zip(found, await core.read(count) if found else [], strict=True):
        joined = offers.joined(queue.id)
        named = tuple(joined[:_AGENTS_NAMED]) if looks_inside else ()
        counted.append(queries.Counted(name=queue.name, agents=len(joined), joined=named, **numbers))
    return counted


async def list_tasks(core: Core, peer: Peer | None, asked: queries.ListTasks) -> list[queries.Listed]:
    def job(tx: Transaction) -> list[queries.Listed]:
        queue, names = access.visible(tx, asked.queue, peer, asked.teams), Names(core.local, tx)
        if not access.may_look_inside(core.local, queues.get(tx, queue.id), peer):
            raise access.not_a_taker()
        states = get_args(TaskState) if asked.everything else tasks.UNFINISHED
        rows = queues.tasks(tx, queue.id, states, asked.after, asked.limit)
        heads = messages.by_seqs(tx, (row.message for row in rows))
        return [
            queries.Listed(
                seq=row.arrival,
                id=row.id,
                sender=access.sender_of(names, heads[row.message]),
                subject=heads[row.message].subject,
                sent_at=heads[row.message].sent_at,
                task=row.as_task(),
            )
            for row in rows
        ]

    return await core.store.run(job)
