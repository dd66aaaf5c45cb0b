"""Deadlines, and the wall clock that they follow."""

import math

import trio

from axd.delivery import transitions
from axd.delivery.core import Node
from axd.delivery.states import Event
from axd.store.mail import deliveries
from axd.store.writer import Transaction

_BATCH = 500
# No portable event says that the machine slept, so while there are peers the two clocks are compared.
_CLOCK_CHECK_SECONDS = 15
_JUMP_SECONDS = 5
_LONGEST_GRACE_SECONDS = 30


def distrust_deadlines(node: Node) -> None:
    """After a start or a sleep, receipts may be waiting with any peer or route."""
    node.untried.update(node.hosts, node.routes.carried, node.hubs.keys)


def tried(node: Node, host: str) -> None:
    """This peer or route has had its chance to hand over late receipts."""
    if host in node.untried:
        node.untried.remove(host)
        node.signals.fire([("deadline", "")])


async def run(node: Node) -> None:
    skew = _skew(node)
    grace_ends = trio.current_time() + _LONGEST_GRACE_SECONDS
    due = True
    with node.signals.watch(("deadline", ""), ("peers", "")) as watch:
        while True:
            previous, skew = skew, _skew(node)
            if abs(skew - previous) > _JUMP_SECONDS:
                distrust_deadlines(node)
                grace_ends = trio.current_time() + _LONGEST_GRACE_SECONDS
                node.network.retry_now()
            if node.untried and trio.current_time() >= grace_ends:
                node.untried.clear()
                due = True
            if due or node.now() >= node.next_deadline:
                await node.store.insist(lambda tx: _sweep(node, tx))
            due = False
            pause = max(0, node.next_deadline - node.now() + 1) / 1000
            with trio.move_on_after(min(pause, _CLOCK_CHECK_SECONDS if node.hosts else math.inf)):
                due = ("deadline", "") in await watch.wait()


def _skew(node: Node) -> float:
    return node.now() / 1000 - trio.current_time()


def _sweep(node: Node, tx: Transaction) -> None:
    """Expire what is due, and note the next deadline."""
    spared = list(node.untried) if node.untried.issubset(node.hosts) else node.hosts
    following = deliveries.soonest(tx, spared, 1)
    if following and (following[0].expires_at or 0) <= tx.now:
        rows = deliveries.soonest(tx, spared, _BATCH)
        transitions.advance(
            node, tx, (row for row in rows if (row.expires_at or 0) <= tx.now), Event.DEADLINE
        )
    # Set here, in step with the jobs that compare new deadlines against it. After a batch it is in
    # the past, which brings on the next sweep.
    node.next_deadline = (following[0].expires_at or 0) if following else math.inf
