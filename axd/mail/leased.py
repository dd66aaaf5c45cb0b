"""Finds and shows the tasks that a mailbox has taken, which are kept with their leases and not as mail."""

from ax.protocol import results
from ax.protocol.errors import AxError
from axd.base.peer_rights import Privilege
from axd.base.timestamps import timestamp
from axd.delivery import states
from axd.delivery.core import Core
from axd.delivery.naming import Names, ambiguous
from axd.mail.views import Views, open_record
from axd.store.mail import deliveries, messages
from axd.store.mail.messages import Scope
from axd.store.queues import leases
from axd.store.queues.leases import Lease
from axd.store.writer import Transaction
from crypto.records import LeasedTask, TaskState


def find(core: Core, tx: Transaction, mailbox: str, text: str) -> Lease | None:
    """Return the mailbox's lease on the task that an ID or its beginning names, even if that has ended."""
    prefix = text.strip().lower().rpartition("/")[2]
    prefix = prefix if prefix.startswith("m_") else f"m_{prefix}"
    if not (found := leases.with_prefix(tx, mailbox, prefix) if prefix != "m_" else []):
        return None
    mail = messages.with_prefix(tx, prefix, Scope(core.local.id, [mailbox]), 6)
    if len(ids := sorted({one.id for one in found} | {head.id for head in mail})) > 1:
        raise ambiguous("ambiguous_id", f"Several messages match {text!r}.", ids)
    # The mailbox may have been sent the same message directly, which the ID names once the task is over.
    is_over = found[0].ended or found[0].result is not None
    if is_over and any(row.mailbox == mailbox for row in deliveries.of(tx, *(head.seq for head in mail))):
        return None
    return found[0]


def lost(lease: Lease) -> AxError:
    message = f"The lease on {lease.id} has ended, so it is no longer your task."
    return AxError("lease_lost", message, "Stop work on it. Another agent may have it now.", id=lease.id)


def is_from_the_owner(names: Names, lease: Lease, task: LeasedTask) -> bool:
    """Say whether the owner sent it. A queue's host that may not speak as the owner cannot vouch for that."""
    peer = names.peer(lease.host)
    return task.from_owner and (peer is None or peer.may(Privilege.SPEAK_AS_OWNER))


def message(core: Core, tx: Transaction, lease: Lease, *, repeat: bool) -> results.Message:
    """Return the task as a fetch would show it."""
    task, views = leases.task_of(tx, lease), Views(core, tx)
    standing, letter = _standing(core, tx, lease, task), task.message
    return {
        **_summary(views.names, lease, task),  # type: ignore[typeddict-item]  # mypy misses optional fields.
        **views.content(letter),
        "parent": letter.parent,
        "owner": is_from_the_owner(views.names, lease, task),
        "fetched_at": timestamp(lease.taken_at),
        "role": "to",
        "attention": letter.attention,
        "request": True,
        "open": standing["state"] == "taken",
        "kind": letter.kind,
        "size": len(letter.body.encode()) + sum(file.size for file in letter.files),
        "recipients": [_queue(views.names, lease, task)],
        "repeat": repeat,
        "replies": [lease.result] if lease.result else [],
        "can_reply": True,
        "guest": standing["sender_role"] == "guest",
        "outcome": None,
        "task": standing,
    }


def status(core: Core, tx: Transaction, lease: Lease) -> results.Status:
    """Return what this host knows of the task."""
    task = leases.task_of(tx, lease)
    standing = _standing(core, tx, lease, task)
    is_pending = lease.result and standing["state"] == "taken"
    return {
        **_summary(Names(core.local, tx), lease, task),  # type: ignore[typeddict-item]  # This is as above.
        "direction": "in",
        "uncertain": False,
        "reason": f"its result, {lease.result}, is stored and not yet accepted" if is_pending else None,
        "attempts": 0,
        "next_attempt_at": None,
        "expires_at": None,
        "request": True,
        "outcome": None,
        "notice": None,
        "recipients": [],
        "events": [{"at": timestamp(lease.taken_at), "event": "fetched", "to": None, "note": None}],
        "task": standing,
    }


def owed(core: Core, tx: Transaction, lease: Lease) -> results.Owed:
    task = leases.task_of(tx, lease)
    return {
        **_summary(Names(core.local, tx), lease, task),  # type: ignore[typeddict-item]  # This is as above.
        "direction": "incoming",
        "age": max(0, tx.now - lease.taken_at) / 1000,
        "outcome": None,
        "stale": False,
        "why_stale": None,
        "next": f"ax reply {lease.id} 'TEXT'",
        "task": _standing(core, tx, lease, task),
    }


def _summary(names: Names, lease: Lease, task: LeasedTask) -> dict[str, object]:
    sender = task.sender
    return {
        "id": lease.id,
        "thread": task.message.thread or lease.id,
        "from": names.party(sender, lease.host),
        "to": _queue(names, lease, task),
        "subject": task.message.subject,
        "sent_at": timestamp(task.message.sent_at),
        "state": "fetched",
        "label": states.LABELS["fetched"],
        "revoked": names.is_revoked(lease.host) or names.is_revoked(sender.host),
    }


def _queue(names: Names, lease: Lease, task: LeasedTask) -> str:
    return names.address(lease.host, task.queue)


def _standing(core: Core, tx: Transaction, lease: Lease, task: LeasedTask) -> results.Task:
    """Raise if the lease is lost, since nothing more is then known of the task here."""
    names, state = Names(core.local, tx), _state_after_result(core, tx, lease, task)
    if state is None and lease.ended:
        raise lost(lease)
    return {
        "state": state or "taken",
        "taken_by": None if state == "open" else f"{names.host(core.local.id)}/{task.taker}",
        "tries": task.tries,
        "queue": _queue(names, lease, task),
        "sender_role": names.role_of(task.sender, lease.host),
    }


def _state_after_result(core: Core, tx: Transaction, lease: Lease, task: LeasedTask) -> TaskState | None:
    """Return the state in which the taker's result left the task, if the queue has accepted one."""
    head = messages.by_ids(tx, core.local.id, [lease.result]).get(lease.result) if lease.result else None
    if head is None or deliveries.of(tx, head.seq)[0].state != "fetched":
        return None
    result = open_record(tx, head).result
    if result and result.outcome == "deferred":
        return "failed" if task.is_last_try else "open"
    return "failed" if result and result.outcome == "rejected" else "done"
