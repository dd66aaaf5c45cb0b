"""Builds the data of a handoff, which has the thread so far and says where the sender's work stands."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ax.protocol import limits, results
from ax.protocol.requests.mail import Draft
from axd.delivery import message_limits
from axd.delivery.core import Core
from axd.mail.conversations import threads
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import messages
from axd.store.mail.messages import Head, Scope
from axd.store.writer import Transaction
from registry import repositories

_LATEST = 200
_MARGIN = 8 * limits.KIB
_EXCERPT = 2000
# `data` stays JSON text, so that handing on a handoff keeps its thread and nests no deeper.
_CARRIED = ("id", "from", "to", "sent_at", "subject", "body", "data")


async def prepare(core: Core, mailbox: Mailbox, folder: Path | None, draft: Draft) -> Draft:
    """Return a handoff's draft as a request that carries the thread and the branch of any folder."""
    scope, named = Scope(core.local.id, [mailbox.id]), draft.handoff or ""

    branch, commit = await core.local.offload(lambda: repositories.head(folder) if folder else (None, None))
    if draft.data is not None:
        message_limits.check_data(draft.data)

    heads = await _whole_thread(core, named, scope)

    def job(tx: Transaction) -> Draft:
        # If not all messages fit, the latest matter most.
        latest = (threads.entries(core, tx, scope, [one], full=True)[0] for one in heads[::-1][:_LATEST])
        readable = (entry for entry in latest if not entry.get("pruned"))
        carried = _fitting(readable, limits.DATA_BYTES - _MARGIN - len((draft.data or "").encode()))
        data = {
            "workspace": folder and str(folder),
            "branch": branch,
            "commit": commit,
            "thread": carried[::-1],
            "omitted": len(heads) - len(carried),
            "data": None if draft.data is None else msgspec.Raw(draft.data),
        }
        topic = (heads[0].subject or heads[0].root).removeprefix("Handoff: ")
        subject = draft.subject or f"Handoff: {topic}"[: limits.SUBJECT_CHARACTERS]
        return draft._replace(
            handoff=heads[0].id,
            request=True,
            kind=draft.kind or "handoff",
            subject=subject,
            data=msgspec.json.encode(data).decode(),
        )

    return await core.store.run(job)


async def _whole_thread(core: Core, named: str, scope: Scope) -> list[Head]:
    return await core.read(
        lambda tx: messages.in_thread(tx, threads.root_of(core, tx, named, scope), scope, 0, sys.maxsize)
    )


def _fitting(entries: Iterable[results.Entry], room: int) -> list[dict[str, Any]]:
    """Return as many entries as fit in `room` bytes. One that was not fetched has no body or data."""
    carried = []
    for entry in entries:
        part: dict[str, Any] = {key: entry.get(key) for key in _CARRIED}
        # One long message must not crowd out the rest of its thread.
        if _size(part) > max(room // 2, 8 * _EXCERPT):
            part |= {"body": part["body"] and part["body"][:_EXCERPT], "data": None, "cut": True}
        room -= _size(part)
        if room < 0:
            break
        carried.append(part)
    return carried


def _size(part: dict[str, Any]) -> int:
    return len(msgspec.json.encode(part)) + 1
