"""A daily allowance for what a peer leaves in the store outside its quota of unfetched mail.

Refused, repeated and cancelled messages, tombstones and outcomes all take room, and no fetch frees it.
A total would in the end stop an honest peer too, since IDs are remembered for good.
"""

from axd.node import Node
from axd.store import facts
from axd.store.writer import StoreError, Transaction

ROW_BYTES = 512  # a row, its index entries and its receipt, apart from any text

_DAY_MS = 24 * 3600 * 1000


def check(node: Node, tx: Transaction, host: str) -> None:
    """Raises what the intake answers with "try later", so that the peer keeps all that it offered."""
    if _spent(tx, host) >= node.config.quota_waste:
        message = "Too much from the sending host was refused, repeated or cancelled today (`quota_waste`)."
        raise StoreError("too_much_waste", message)


def charge(tx: Transaction, host: str, size: int) -> None:
    if size:
        facts.put(tx, f"waste {host}", f"{tx.now // _DAY_MS} {_spent(tx, host) + size}")


def _spent(tx: Transaction, host: str) -> int:
    day, size = map(int, (facts.get(tx, f"waste {host}") or "0 0").split())
    return size if day == tx.now // _DAY_MS else 0
