"""Keeps the search index up, off the delivery path: when mail pauses, or when a search needs it."""

import trio

from axd.base.batches import fitting
from axd.delivery.core import Node
from axd.store import facts
from axd.store.mail import messages, search_index
from axd.store.writer import Transaction

_QUIET_SECONDS = 3
# Each batch keeps the writer from everyone else, so it is small.
_BATCH = 200
_BATCH_BYTES = 512 * 1024


async def run(node: Node) -> None:
    with node.signals.watch(("stored", "")) as watch:
        while True:
            await trio.sleep(_QUIET_SECONDS)
            behind = True
            while behind and not (busy := watch.take()):
                behind = await node.store.insist(_advance)
            if not busy:
                await watch.wait()


async def catch_up(node: Node) -> int:
    """Index all that is stored by now, and return the last message's number."""
    last = await node.store.run(messages.last_seq)
    while await node.store.run(lambda tx: _advance(tx) and watermark(tx) < last):
        pass
    return last


async def catch_up_for(node: Node, seconds: float) -> tuple[int, int]:
    """How far the index has then come, and how far it has to."""
    deadline = trio.current_time() + seconds
    while await node.store.run(_advance) and trio.current_time() < deadline:
        pass
    return await node.store.run(lambda tx: (watermark(tx), messages.last_seq(tx)))


def start_over(tx: Transaction) -> None:
    """The only sure way to take words out: deleting an entry writes each of them again, as a marker."""
    search_index.clear(tx)
    facts.INDEXED_UP_TO.put(tx, 0)
    tx.announce(("stored", ""))


def watermark(tx: Transaction) -> int:
    return facts.INDEXED_UP_TO.get(tx) or 0


def _advance(tx: Transaction) -> bool:
    """Index one batch. False if there was none."""
    following = search_index.unindexed(tx, watermark(tx), _BATCH)
    if not following:
        return False
    seqs = [seq for seq, _ in following[: fitting((size for _, size in following), _BATCH_BYTES)]]
    signed, texts = messages.records(tx, seqs), []
    for seq, head in messages.by_seqs(tx, seqs).items():
        if signed[seq] == b"":  # pruned
            continue
        body = ""
        if message := messages.readable(signed[seq]):  # Without a record, its header is still indexed.
            body = "\n".join(
                [message.body, message.data or "", *message.refs, *(file.name for file in message.files)]
            )
        texts.append((seq, "\n".join(filter(None, (head.subject, head.sender_name, head.kind))), body))
    search_index.add(tx, texts)
    facts.INDEXED_UP_TO.put(tx, seqs[-1])
    return True
