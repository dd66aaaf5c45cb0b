"""Send and reply."""

import hashlib
from collections.abc import Sequence

import trio

from ax.protocol import limits, results
from ax.protocol.errors import AxError, file_error, too_large
from ax.protocol.requests.mail import CheckPaths, Draft, Send
from axd.agents.acting import Call
from axd.delivery.core import Node
from axd.delivery.reports import awaiting
from axd.mail import handoff, recipients, waiting
from axd.mail.composing import Composer, refusal
from axd.mail.views import Views
from axd.owner import answers
from axd.sessions import placement
from axd.store.mail import deliveries, messages
from axd.store.mail.deliveries import Delivery
from axd.store.writer import Transaction
from crypto.records import File, Reason

_SETTLE_SECONDS = 2


async def send(call: Call, request: Send) -> Sequence[results.Sent | results.Preview]:
    node = call.node
    if len(request.drafts) > limits.DRAFTS or len({draft.id for draft in request.drafts}) < len(
        request.drafts
    ):
        raise too_large("The batch repeats an ID, or it", f"{limits.DRAFTS} messages")
    if not request.drafts:
        return []
    if request.owner:
        await call.require_owner()
    sender = None if request.owner else await call.mailbox()
    label = request.label if request.owner else None
    written = {text for draft in request.drafts for text in (draft.to, *draft.cc) if text is not None}
    found = await placement.survey(node, recipients.local_targets(node, written))
    answered = {
        draft.answers: await answers.find(node, draft.to or "", draft.answers)
        for draft in request.drafts
        if draft.answers is not None and request.owner
    }
    drafts = [
        (draft if draft.handoff is None else await handoff.prepare(call, draft), await _manifest(node, draft))
        for draft in request.drafts
    ]

    def preview(tx: Transaction) -> list[results.Preview]:
        composer = Composer(node, tx, sender, label, found, answered)
        return [composer.preview(draft, files, thorough=request.dry_run) for draft, files in drafts]

    if request.dry_run:
        return await node.store.run(preview)
    with node.blobs.pinned(node.id, (one for _, files in drafts for one in files)):
        if any(files for _, files in drafts):
            await node.store.run(preview)  # so that a send which is refused leaves no file behind
            await node.offload(lambda: _keep_files(node, drafts))
        if request.awaits and sender is not None:
            call.client.carried.enter_context(waiting.claimed(node, sender.id, request.drafts[0].id))
        with awaiting(node, [draft.id for draft in request.drafts if request.settle]):
            sent = await node.store.run(
                lambda tx: Composer(node, tx, sender, label, found, answered).store(drafts)
            )
            return [await _settle(node, one) for one in sent] if request.settle else sent


async def check_paths(call: Call, request: CheckPaths) -> list[str]:
    return await call.check_paths(list(request.paths))


async def _manifest(node: Node, draft: Draft) -> tuple[File, ...]:
    def describe() -> tuple[File, ...]:
        return tuple(
            File(name=name, size=len(data), sha256=hashlib.sha256(data).digest())
            for name, data in draft.files
        )

    return await node.offload(describe) if draft.files else ()


def _keep_files(node: Node, drafts: list[tuple[Draft, tuple[File, ...]]]) -> None:
    try:
        for draft, files in drafts:
            for file, (_, content) in zip(files, draft.files, strict=True):
                node.blobs.put(node.id, file, content)
    except OSError as error:
        raise file_error("store attachments in", node.home.files, error) from error


async def _settle(node: Node, sent: results.Sent) -> results.Sent:
    """Give connected hosts a moment to answer, so that a mistyped name fails at once."""
    if all(one["state"] in ("delivered", "fetched") for one in sent["recipients"]):
        return sent

    def expected(row: Delivery, shown: results.Recipient) -> bool:
        """Of a host that is away, only the hand-over: then its sender knows that this host may sleep."""
        deferred = row.reason is not None and row.reason.code != "files"
        near = row.host in node.links or row.host in present
        return row.state == "waiting" and not deferred and (near or _awaits_handover(node, row, shown))

    def read(tx: Transaction) -> tuple[results.Sent, list[Delivery], bool]:
        head = messages.by_ids(tx, node.id, [sent["id"]])[sent["id"]]
        rows = deliveries.of(tx, head.seq)
        latest = Views(node, tx).sent(head, rows, duplicate=sent["duplicate"])
        return latest, rows, any(map(expected, rows, latest["recipients"]))

    deadline, present = trio.current_time() + _SETTLE_SECONDS, set[str]()
    with node.signals.watch(("message", sent["id"]), ("peers", "")) as watch:
        latest, rows, unsettled = await node.store.run(read)
        if away := {row.host for row in rows} - {node.id, *node.links}:
            with trio.move_on_at(deadline):
                present |= await node.routes.present(away)
            latest, rows, unsettled = await node.store.run(read)
        while unsettled and trio.current_time() < deadline:
            with trio.move_on_at(deadline):
                await watch.wait()
            latest, rows, unsettled = await node.store.run(read)
    _raise_failures(latest, rows)
    return latest


def _awaits_handover(node: Node, row: Delivery, shown: results.Recipient) -> bool:
    return not shown["holders"] and bool(node.routes.taking(row.host))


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
