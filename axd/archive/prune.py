"""Prunes old mail in three steps: it empties messages, deletes their files, and compacts the store.

The first step leaves facts for the others, so that another run finishes one that was cut short.
"""

import functools
import shutil
import sqlite3
from pathlib import Path
from typing import Literal

import trio

from ax.protocol import limits
from ax.protocol.errors import AxError, file_error
from ax.protocol.requests.archive import Compact, Compacted, Files, Prune, PruneFiles, PruneStep
from axd.archive.restoring.swap import ASIDE
from axd.base.local_host import LocalHost
from axd.base.size_budget import fitting
from axd.delivery.core import Core
from axd.mail.conversations import search
from axd.store import facts
from axd.store.blobs import name_of
from axd.store.mail import messages, pruning
from axd.store.mail.pruning import Candidate
from axd.store.queues import leases
from axd.store.writer import Store, StoreError, Transaction
from crypto.records import Message

_BATCH = 250
_BATCH_BYTES = 2 * limits.MIB
# Every request waits while the store is rewritten, so a larger one is rewritten only when asked.
COMPACT_BYTES = 256 * limits.MIB


async def step(core: Core, request: Prune) -> PruneStep:
    """Prune one batch of messages. The client repeats this until it has been through them all."""
    before = _cutoff(core.local, request.older_than)
    if not (request.after or request.dry_run):
        while await core.store.run(lambda tx: _forget_tasks(tx, before)):
            pass
    return await core.store.run(lambda tx: _step(core.local, tx, request, before))


def _forget_tasks(tx: Transaction, before: int) -> int:
    """Delete some of the tasks that this host's takers have finished with, and return how many."""
    if count := leases.forget_ended(tx, before + 1, _BATCH):
        facts.PRUNED_SPACE_KEPT.put(tx, True)
    return count


def _cutoff(local: LocalHost, older_than: float) -> int:
    if not older_than >= 0:
        raise AxError("usage", "--older-than must be a duration, such as 90d.")
    return round(max(0, local.now() - 1000 * older_than))


def _step(local: LocalHost, tx: Transaction, request: Prune, before: int) -> PruneStep:
    seqs = pruning.following(tx, request.after, _BATCH)
    found = pruning.candidates(tx, seqs, before)
    some = found[: fitting((one.stored or 0 for one in found), _BATCH_BYTES)]
    finished = _finished(local, tx, some)
    if finished and not request.dry_run:
        pruning.empty(tx, [one.seq for one in finished])
        facts.PRUNED_WORDS_INDEXED.put(tx, True)
        facts.PRUNED_SPACE_KEPT.put(tx, True)
        for message in filter(None, finished.values()):
            for name in _files(message):
                facts.LOOSE_FILE.of(name).put(tx, True)
    return {
        "done": some[-1].seq if len(some) < len(found) else max(seqs, default=request.after),
        "total": messages.last_seq(tx),
        "messages": len(finished),
        "bytes": sum(one.stored or 0 for one in finished),
        "kept": len(some) - len(finished),
    }


def _finished(local: LocalHost, tx: Transaction, some: list[Candidate]) -> dict[Candidate, Message | None]:
    """Return those that can be pruned, each with its message if that can be read."""
    settled = [one for one in some if not one.unfinished]
    signed = messages.records(tx, (one.seq for one in settled))
    read = {one: messages.readable(signed[one.seq]) for one in settled}
    # A recipient for whom the message was deferred has no delivery yet, and will need the record.
    return {
        one: message
        for one, message in read.items()
        if message is None or sum(to.host == local.id for to in message.to) <= one.recipients
    }


def _files(message: Message) -> list[str]:
    return [name_of(message.by, file) for file in message.files]


async def drop_files(core: Core, request: PruneFiles) -> Files:
    """Delete the files of pruned mail that no other message has."""
    before, dry_run = _cutoff(core.local, request.older_than), request.dry_run
    loose, freed = await _loose(core.store), Files(files=0, bytes=0)
    if not loose and not dry_run:
        return freed
    with core.blobs.pinned_meanwhile() as pinned:
        going, kept = await _survey(core, before if dry_run else None)
        try:
            for name in (loose | going) - kept:
                await trio.lowlevel.checkpoint()
                # This runs on the event loop, so that nothing can pin the file before it is deleted.
                if name not in pinned and (size := core.blobs.size(name)) is not None:
                    freed["files"] += 1
                    freed["bytes"] += size
                    if not dry_run:
                        core.blobs.drop(name)
        except OSError as error:
            raise file_error("delete", error.filename, error) from error
    settled = [] if dry_run else list(loose - pinned)
    for start in range(0, len(settled), _BATCH):
        batch = settled[start : start + _BATCH]
        await core.store.run(functools.partial(facts.LOOSE_FILE.drop_of, subjects=batch))
    return freed


async def _loose(store: Store) -> set[str]:
    names: list[str] = []

    def job(tx: Transaction) -> list[str]:
        return facts.LOOSE_FILE.subjects(tx, names[-1] if names else "", _BATCH)

    while more := await store.run(job):
        names.extend(more)
    return set(names)


async def _survey(core: Core, before: int | None) -> tuple[set[str], set[str]]:
    """Return the files of mail that a prune up to `before` would take, and those of all other mail."""
    going: set[str] = set()
    kept: set[str] = set()

    def job(tx: Transaction, after: int) -> int | None:
        seqs = pruning.following(tx, after, 4 * _BATCH)
        found = pruning.with_files(tx, seqs)[:_BATCH]
        some = [seq for seq, _ in found[: fitting((stored for _, stored in found), _BATCH_BYTES)]]
        finished = {} if before is None else _finished(core.local, tx, pruning.candidates(tx, some, before))
        taken = {one.seq for one in finished}
        for seq, signed in messages.records(tx, some).items():
            if message := messages.readable(signed):
                (going if seq in taken else kept).update(_files(message))
        return max(some or seqs, default=None)

    after: int | None = 0
    while after is not None:
        after = await core.store.run(functools.partial(job, after=after))
    return going, kept


async def compact(core: Core, request: Compact) -> Compacted:
    """Take pruned mail out of the search index, and give its space back if nothing stands in the way."""

    def unindex(tx: Transaction) -> bool:
        if facts.PRUNED_WORDS_INDEXED.get(tx):
            search.start_over(tx)
            facts.PRUNED_WORDS_INDEXED.drop(tx)
        return facts.PRUNED_SPACE_KEPT.get(tx) is not None

    root = core.local.home.root
    obstacle = None
    if await core.store.run(unindex):
        try:
            obstacle = await core.store.maintain(lambda db: _give_back(db, root, request.at_any_size))
        except StoreError as error:
            # The disk for temporary files may be full, though the store's has room.
            if error.code != "disk_full":
                raise
            obstacle = "no_room"
        if obstacle is None:
            await core.store.run(facts.PRUNED_SPACE_KEPT.drop)
    return {"not_compacted": obstacle, "copies": await core.local.offload(lambda: _copies(Path(root)))}


def _copies(root: Path) -> list[str]:
    """Return the stores that a migration or a restore has kept, which still hold what was pruned."""
    return sorted(str(path) for name in ("store.db.before-????", f"{ASIDE}*") for path in root.glob(name))


def _give_back(
    db: sqlite3.Connection, folder: str, at_any_size: bool
) -> Literal["too_large", "no_room", "in_use"] | None:
    """Rewrite the store without its free space, or return what prevents that."""
    if not pruning.empty_log(db):
        return "in_use"
    size = pruning.bytes_in_use(db)
    if size > COMPACT_BYTES and not at_any_size:
        return "too_large"
    # A rewrite needs room for a temporary copy, and then for the log.
    if shutil.disk_usage(folder).free < 2 * size:
        return "no_room"
    pruning.rewrite(db)
    return None if pruning.empty_log(db) else "in_use"
