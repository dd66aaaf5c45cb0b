"""Carries over what a restore does not undo: pauses, newer mailboxes, queues' settings and sessions.

These are taken from the store that is replaced, if that is the same host's.
"""

from ax.protocol.requests.archive import Carried
from axd.archive.restoring.previous_host import PreviousHost
from axd.store import copying, facts, schema
from axd.store.hosts import mailboxes, pauses, peers, waking
from axd.store.hosts.mailboxes import Mailbox
from axd.store.queues import queues
from axd.store.writer import Transaction
from registry import names


def carry(tx: Transaction, previous: PreviousHost) -> Carried:
    if previous.facts is not None:
        facts.PAUSED.drop(tx)
        facts.PAUSED.drop_of_all(tx)
        for name, value in previous.facts.items():
            if name.startswith((facts.PAUSED.name, facts.LAST_PAUSE_QUERY.name)):
                facts.Fact(name, str).put(tx, value)
    newer = [one for one in previous.mailboxes or () if not one.removed and not mailboxes.get(tx, one.id)]
    settings = previous.queues or {}
    newer = [one for one in newer if not one.is_queue or one.id in settings]
    renamed = _make_way(tx, {one.name for one in newer})
    _keep_guests_out(tx, previous, {one.name for one in newer}, renamed)
    for mailbox in newer:
        mailboxes.save(tx, mailbox)
        waking.set_fallback(tx, mailbox.id, (previous.fallbacks or {}).get(mailbox.id))
    active = mailboxes.active(tx)
    for queue in (settings[one.id] for one in active if one.id in settings):
        queues.save(tx, queue)
    _keep_sessions(tx, previous, active)
    return {
        "newer_mailboxes": None if previous.mailboxes is None else sorted(one.name for one in newer),
        "renamed": renamed,
        "pauses_kept": previous.facts is not None,
        "host_paused": pauses.is_paused(tx),
        "paused": [one.name for one in active if pauses.is_paused(tx, one.id)],
    }


def _make_way(tx: Transaction, wanted: set[str]) -> dict[str, str]:
    """Rename the backup's mailboxes whose names newer ones have, and return each old name with its new one.

    The name stays with the newer mailbox, because peers offer its mail again by that name, and the older one
    may be another team's, or another project's.
    """
    active, renamed = mailboxes.active(tx), dict[str, str]()
    for mailbox in active:
        if mailbox.name in wanted:
            taken = {*wanted, *(one.name for one in active), *renamed.values()}
            renamed[mailbox.name] = names.unused(mailbox.name, taken)
            mailboxes.save(tx, mailbox._replace(name=renamed[mailbox.name]))
    return renamed


def _keep_guests_out(
    tx: Transaction, previous: PreviousHost, newer: set[str], renamed: dict[str, str]
) -> None:
    """Keep a guest's allowance from covering a newer mailbox that only shares a name with an allowed one."""
    present = {one.id: one for one in previous.peers or () if not one.removed}
    for peer in peers.paired(tx):
        now = present.get(peer.id)
        allow = {
            name for name in peer.allow if name not in newer or (now and (not now.guest or name in now.allow))
        }
        allow |= {renamed[name] for name in peer.allow if name in renamed}
        peers.save(tx, peer._replace(allow=tuple(sorted(allow))))


def _keep_sessions(tx: Transaction, previous: PreviousHost, active: list[Mailbox]) -> None:
    """Replace every mailbox's attachment, pane and launch.

    Otherwise a session that changed mailbox after the backup would be attached to both.
    """
    ids = {one.id for one in active}
    for table, rows in (
        (schema.attachments, previous.attachments),
        (schema.panes, previous.panes),
        (schema.launches, previous.launches),
    ):
        if rows is not None:
            kept = [{"mailbox": one, **row._asdict()} for one, row in rows.items() if one in ids]
            copying.refill(tx, table, kept)
