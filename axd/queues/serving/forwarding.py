"""Passes each accepted result on to the task's first sender, as the queue's reply."""

import functools

import trio

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.ids import new_id
from ax.protocol.requests.mail import Draft
from ax.text.tasks import on_host
from axd.delivery import outcomes
from axd.delivery.core import Core
from axd.delivery.naming import Names
from axd.mail.composing import Composer
from axd.sessions import placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts import mailboxes
from axd.store.mail import deliveries, messages
from axd.store.queues import grants
from axd.store.queues.grants import Grant
from axd.store.writer import Transaction
from crypto.records import File, Message

_AT_ONCE = 32


async def run(core: Core, tracker: SessionTracker) -> None:
    with core.signals.watch(("result", "")) as watch:
        while True:
            await drain(core, tracker)
            await watch.wait()


async def drain(core: Core, tracker: SessionTracker) -> None:
    """Return once no accepted result waits. Two of these may run at once."""
    nowhere = await placement.survey(core.local, tracker, ())
    while waiting := await core.store.insist(_accepted):
        async with trio.open_nursery() as nursery:  # These then share one commit.
            for grant, result in waiting:
                nursery.start_soon(_forward, core, nowhere, grant, result)


def _accepted(tx: Transaction) -> list[tuple[Grant, Message | None]]:
    found = grants.answered(tx, _AT_ONCE)
    signed = messages.records(tx, [one.result for one in found if one.result]) if found else {}
    return [(one, messages.readable(signed[one.result or 0])) for one in found]


async def _forward(core: Core, survey: placement.Survey, grant: Grant, result: Message | None) -> None:
    with core.blobs.pinned(core.local.id, result.files if result else ()):
        files = await core.local.offload(lambda: _copy_files(core, result)) if result and result.files else ()
        await core.store.insist(functools.partial(_reply, core, survey, grant, result, files))


def _copy_files(core: Core, result: Message) -> tuple[File, ...]:
    """Store the files as this host's own, since a peer asks for those of a message by its origin."""
    files = tuple(one for one in result.files if not one.size or core.blobs.is_intact(result.by, one))
    for file in files if result.by != core.local.id else ():
        core.blobs.put(core.local.id, file, core.blobs.read(result.by, file))
    return files


def _reply(
    core: Core,
    survey: placement.Survey,
    grant: Grant,
    result: Message | None,
    files: tuple[File, ...],
    tx: Transaction,
) -> None:
    if grants.get(tx, grant.token) != grant:
        return
    grants.drop(tx, grant.token)
    [task] = deliveries.with_keys(tx, [(grant.message, grant.position)])
    if result is None:
        outcomes.mark(core.local, tx, task, "closed", "It was done, but its result is damaged here.")
        return
    subject = result.subject if files == result.files else "Some files of this result were lost"
    if task.source == "owner" and (taker := task.taken_by):  # Every view of the feed shows the subject.
        who = Names(core.local, tx).party(taker, task.host) + on_host(taker.role)
        subject = ": ".join(filter(None, (f"Done by {who}", subject)))[: limits.SUBJECT_CHARACTERS]
    draft = Draft(
        new_id("m"),
        result.body,
        reply_to=f"{task.origin}/{task.id}",
        subject=subject,
        ttl=limits.LONGEST_LIFETIME_SECONDS,  # Nobody is there to retry it.
        attention=result.attention,
        kind=result.kind,
        data=result.data,
        refs=result.refs,
    )
    try:
        composer = Composer(core, tx, mailboxes.get(tx, grant.queue), None, survey, {})
        composer.done = task.as_task()
        composer.store([(draft, files)])
    except AxError:  # The sender has no mailbox, or no longer. Its status shows the note.
        outcomes.mark(core.local, tx, task, "handled", result.body[: limits.NOTE_CHARACTERS])
