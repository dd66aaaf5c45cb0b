"""Gathers the figures that `ax web` shows to Prometheus. They hold no text of any message."""

from typing import get_args

from ax.protocol.requests.access import Metrics
from ax.protocol.results import State
from axd.delivery.core import Core
from axd.store.hosts import peers
from axd.store.mail import census
from axd.store.writer import Transaction
from axd.waking.notifier import Notifier


async def read(core: Core, notifier: Notifier) -> Metrics:
    def count(tx: Transaction) -> tuple[dict[str, int], float]:
        oldest = census.oldest_waiting(tx)
        return census.by_state(tx), max(0, tx.now - oldest) / 1000 if oldest else 0

    by_state, oldest_age = await core.read(count)
    paired, commits = await core.store.run(peers.paired), core.store.commit_times
    return {
        "deliveries": dict.fromkeys(get_args(State), 0) | by_state,
        "oldest_waiting_seconds": oldest_age,
        "links": {peer.alias: peer.id in core.reach.links for peer in paired},
        "wakes": dict(notifier.wakes),
        "commits": commits.buckets(),
        "commit_seconds": commits.total,
    }
