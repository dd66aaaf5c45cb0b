"""Begins a new epoch for a store that has gone back in time, which is how peers learn that it has."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ax.protocol.ids import new_id
from axd.delivery.states import Event, Stage, after
from axd.store import copying, facts
from axd.store.hosts import credentials, tokens
from axd.store.mail import messages
from axd.store.writer import Transaction

# These are applied directly, since `transitions` would report all mail that ever expired once more.
_ON_RESTORE = {one.value: new.value for one in Stage if (new := after(one, Event.RESTORED)) is not one}


class Epoch(NamedTuple):
    name: str
    began: int


def begin(tx: Transaction, others: Iterable[str]) -> Epoch:
    """Begin an epoch that sorts after the store's own and after the `others`, whatever the clock says."""
    stamps = (re.match(r"r_(\d{13})", one) for one in (facts.EPOCH.get(tx) or "", *others))
    began = max([tx.now, *(int(stamp[1]) + 1 for stamp in stamps if stamp)])
    name = new_id(f"r_{began:013}", 12)
    facts.EPOCH.put(tx, name)
    facts.RESTORED_AT.put(tx, began)
    facts.LISTING_OUTDATED.put(tx, True)
    facts.CONTROL.drop(tx)  # The store may have forgotten that control was taken away.
    tokens.revoke_all(tx)  # The store may have forgotten that one was used or revoked.
    credentials.revoke(tx, None)
    facts.MAY_HAVE_LEFT.put(tx, messages.last_seq(tx))
    return Epoch(name, began)


def record_doubts(tx: Transaction) -> int:
    """Put the restore into the history of each delivery that may have left since, and count those.

    This reads every delivery, so it is only for a store that no daemon is serving.
    """
    return copying.move_deliveries(tx, Event.RESTORED.value, _ON_RESTORE)
