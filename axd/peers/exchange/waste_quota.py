"""Keeps a daily allowance for what a peer leaves in the store outside its quota of unfetched mail.

Refused, repeated and cancelled messages, tombstones and outcomes all take room, and no fetch frees it. A file
counts as it arrives, and is refunded when its message is accepted. The allowance is daily because IDs are
remembered for good, so a lifetime total would in the end stop an honest peer too.
"""

from axd.base.local_host import LocalHost
from axd.store import facts
from axd.store.writer import Transaction

ROW_BYTES = 512  # This covers a row, its index entries and its receipt, apart from any text.

_DAY_MS = 24 * 3600 * 1000


class Spent(Exception):
    """Today's allowance is used up. The intake defers what was offered, so that the peer keeps it."""


def check(local: LocalHost, tx: Transaction, host: str) -> None:
    if _spent(tx, host) >= local.config.quota_waste:
        text = "Too much from the sending host was refused, repeated or cancelled today (`quota_waste`)."
        raise Spent(text)


def charge(tx: Transaction, host: str, size: int) -> None:
    """Count these bytes against today's allowance. A negative size is a refund."""
    if size:
        facts.WASTE.of(host).put(tx, facts.Waste(tx.now // _DAY_MS, max(0, _spent(tx, host) + size)))


def _spent(tx: Transaction, host: str) -> int:
    last = facts.WASTE.of(host).get(tx)
    return last.size if last and last.day == tx.now // _DAY_MS else 0
