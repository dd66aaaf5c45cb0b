"""Sends messages and replies: it stores their files, commits them, and waits briefly for refusals."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

import trio

from ax.protocol import limits, results
from ax.protocol.errors import AxError, file_error, too_large
from ax.protocol.requests.mail import Draft, Send
from axd.base.local_host import LocalHost
from axd.delivery.core import Core
from axd.delivery.failure_reports import awaiting
from axd.mail import recipients, waiting
from axd.mail.composing import Answered, Composer
from axd.mail.refusals import refusal
from axd.mail.views import Views
from axd.sessions import placement
from axd.sessions.attaching import SessionTracker
from axd.store.hosts.mailboxes import Mailbox
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import File, Reason

_WAIT_SECONDS = 2

_Shown = TypeVar("_Shown", results.Sent, results.Preview)


def check_batch(drafts: Sequence[Draft]) -> None:
    if len(drafts) > limits.DRAFTS or len({draft.id for draft in drafts}) < len(drafts):
        raise too_large("The batch repeats an ID, or it", f"{limits.DRAFTS} messages")


async def survey(local: LocalHost, tracker: SessionTracker, drafts: Sequence[Draft]) -> placement.Survey:
    """Learn what it takes to place the drafts that are addressed to this host's sessions or workspaces."""
    written = {text for draft in drafts for text in (draft.to, *draft.cc) if text is not None}
    if any(text.startswith("@") for text in written):
        await tracker.hide_ended()
    return await placement.survey(local, tracker, recipients.local_targets(local, written))


async def send(
    core: Core,
    sender: Mailbox | None,
    request: Send,
    found: placement.Survey,
    answered: Mapping[str, Answered],
    until_next_request: contextlib.ExitStack,
    allowed: Sequence[str] | None = None,
) -> Sequence[results.Sent | results.Preview]:
    """Store all of the drafts or none, as a mailbox or, with no `sender`, as the owner.

    With `allowed`, every recipient has to be among those addresses.
    """
    ids = [draft.id for draft in request.drafts]
    label = None if sender else request.label
    drafts = [(draft, await _manifest(core.local, draft)) for draft in request.drafts]

    def composer(tx: Transaction) -> Composer:
        return Composer(core, tx, sender, label, found, answered, allowed)

    def preview(tx: Transaction) -> list[results.Preview]:
        previewer = composer(tx)
        return [previewer.preview(draft, files, thorough=request.dry_run) for draft, files in drafts]

    if request.dry_run:
        return _with_files(await core.store.run(preview), drafts)
    with core.blobs.pinned(core.local.id, (one for _, files in drafts for one in files)):
        if any(files for _, files in drafts):
            await core.store.run(preview)  # A send that is refused must leave no file behind.
            await core.local.offload(lambda: _keep_files(core, drafts))
        if request.awaits and sender is not None:
            until_next_request.enter_context(waiting.reserving_replies(core, sender.id, ids[0]))
        with awaiting(core, ids if request.settle else []):
            sent = await core.store.run(lambda tx: composer(tx).store(drafts))
            sent = [await _await_answers(core, one) for one in sent] if request.settle else sent
    return _with_files(sent, drafts)


def _with_files(shown: list[_Shown], drafts: list[tuple[Draft, tuple[File, ...]]]) -> list[_Shown]:
    for one, (_, files) in zip(shown, drafts, strict=True):
        if files:
            one["attachments"] = [
                {"name": it.name, "size": it.size, "sha256": it.sha256.hex()} for it in files
            ]
    return shown


async def _manifest(local: LocalHost, draft: Draft) -> tuple[File, ...]:
    """Return the name, size and hash of each of the draft's files."""

    def describe(name: str, data: bytes) -> File:
        return File(name=name, size=len(data), sha256=hashlib.sha256(data).digest())

    return await local.offload(lambda: tuple(describe(*file) for file in draft.files)) if draft.files else ()


def _keep_files(core: Core, drafts: list[tuple[Draft, tuple[File, ...]]]) -> None:
    try:
        for draft, files in drafts:
            for file, (_, content) in zip(files, draft.files, strict=True):
                core.blobs.put(core.local.id, file, content)
    except OSError as error:
        raise file_error("store attachments in", core.local.home.files, error) from error


async def _await_answers(core: Core, sent: results.Sent) -> results.Sent:
    """Give connected hosts a moment to answer, so that a mistyped name fails at once."""
    if all(one["state"] in ("delivered", "fetched") for one in sent["recipients"]):
        return sent

    def expected(row: Delivery, shown: results.Recipient) -> bool:
        """Say whether news of this delivery is worth waiting for.

        If the peer is away, wait only until a route has the message. After that it can arrive even if this
        host sleeps. A daemon that has just started does not know yet who is away.
        """
        if row.state != "waiting" or (row.reason is not None and row.reason.code != "files"):
            return False
        near = row.host in core.reach.links or row.host in present
        may_leave = core.reach.routes.taking(row.host) or core.reach.may_soon_connect(row.host)
        return near or (not shown["holders"] and bool(may_leave))

    def read(tx: Transaction) -> tuple[results.Sent, list[Delivery], bool]:
        head = messages.by_ids(tx, core.local.id, [sent["id"]])[sent["id"]]
        rows = deliveries.of(tx, head.seq)
        latest = Views(core, tx).sent(head, rows, duplicate=sent["duplicate"])
        return latest, rows, any(map(expected, rows, latest["recipients"]))

    deadline, present = trio.current_time() + _WAIT_SECONDS, set[str]()
    with core.signals.watch(("message", sent["id"]), ("peers", "")) as watch:
        latest, rows, unsettled = core.reader.look(read)
        away = {row.host for row in rows} - {core.local.id, *core.reach.links}
        awaited = set(filter(core.reach.may_soon_connect, away))
        if away:
            with trio.move_on_at(deadline):
                present |= await core.reach.routes.present(away)
            latest, rows, unsettled = core.reader.look(read)
        while unsettled and trio.current_time() < deadline:
            with trio.move_on_at(deadline):
                await watch.wait()
                present |= await core.reach.routes.present(awaited - present)  # A route may be up by now.
            latest, rows, unsettled = core.reader.look(read)
    _raise_failures(latest, rows)
    return {**latest, "accepted": rows[0].state == "fetched"} if "accepted" in sent else latest


def _raise_failures(sent: results.Sent, rows: list[Delivery]) -> None:
    failed = [(one, row) for one, row in zip(sent["recipients"], rows, strict=True) if row.state == "failed"]
    if not failed:
        return
    one, row = failed[0]
    if len(failed) == len(rows):
        raise refusal(row.reason or Reason(code="failed", text=""), one["to"], one["choices"], sent["id"])
    refused = ", ".join(one["to"] for one, _ in failed)
    raise AxError(
        "partly_failed",
        f"Stored as {sent['id']}, but refused for {refused}: {(one['reason'] or '')[:200]!r}",
        "Do not send it again to the others.",
        next=f"ax messages status {sent['id']}",
        stored=True,
        id=sent["id"],
        recipients=sent["recipients"],
    )
