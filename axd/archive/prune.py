"""Prunes old mail in three steps: it empties messages, deletes their files, and compacts the store.

The first step leaves facts for the others, so that another run finishes one that was cut short.
"""

import functools
import shutil
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import trio

from ax.protocol import limits
from ax.protocol.errors import AxError, file_error
from ax.protocol.requests.archive import Compact, Compacted, Files, Prune, PruneFiles, PruneStep
from axd.base.local_host import LocalHost
from axd.base.size_budget import fitting
from axd.delivery.core import Core
from axd.mail.conversations import search
from axd.store import disk_use, facts
from axd.store.blobs import name_of
from axd.store.mail import messages, pruning
from axd.store.mail.pruning import Candidate
from axd.store.queues import leases
from axd.store.writer import Store, StoreError, Transaction
from crypto.records import Message

T = TypeVar("T")

_BATCH = 100
_BATCH_BYTES = 2 * limits.MIB
# Every request waits while the store is rewritten, for 10 to 20 ms a MiB. So a larger store is rewritten only
# when asked, and otherwise keeps its free pages for new mail.
COMPACT_BYTES = 8 * limits.MIB
_CHECKPOINT_TRIES = 8
_CHECKPOINT_PAUSE_SECONDS = 0.03


async def step(core: Core, request: Prune) -> PruneStep:
    """Prune one batch of messages. The client repeats this until it has been through them all."""
    before = _cutoff(core.local, request.older_than)
    if not (request.after or request.dry_run):
        await forget_tasks(core, before)

    def job(tx: Transaction) -> PruneStep:
        seqs = pruning.following(tx, request.after, _BATCH)
        return _step(core.local, tx, seqs, before, dry_run=request.dry_run)

    return await with_room(core, job)


async def first_of(core: Core, seqs: Sequence[int], before: int) -> PruneStep:
    """Prune the first batch of these messages, as far as they are finished and unchanged since `before`."""
    return await with_room(core, lambda tx: _step(core.local, tx, seqs[:_BATCH], before, dry_run=False))


async def with_room(core: Core, job: Callable[[Transaction], T]) -> T:
    """Run a job even on a full disk, if emptying the write-ahead log makes room for it."""
    try:
        return await core.store.run(job)
    except StoreError as error:
        if error.code != "disk_full" or not await empty_log(core):
            raise
    return await core.store.run(job)


async def forget_tasks(core: Core, before: int) -> None:
    while await core.store.run(lambda tx: _forget_tasks(tx, before)):
        pass


def _forget_tasks(tx: Transaction, before: int) -> int:
    """Delete some of the tasks that this host's takers have finished with, and return how many."""
    if count := leases.forget_ended(tx, before + 1, _BATCH):
        facts.PRUNED_SPACE_KEPT.put(tx, True)
    return count


def _cutoff(local: LocalHost, older_than: float) -> int:
    if not older_than >= 0:
        raise AxError("usage", "--older-than must be a duration, such as 90d.")
    return round(max(0, local.now() - 1000 * older_than))


def _step(local: LocalHost, tx: Transaction, seqs: Sequence[int], before: int, *, dry_run: bool) -> PruneStep:
    found = pruning.candidates(tx, seqs, before)
    some = found[: fitting((one.stored or 0 for one in found), _BATCH_BYTES)]
    finished = _finished(local, tx, some)
    if finished and not dry_run:
        pruning.empty(tx, [one.seq for one in finished])
        facts.PRUNED_WORDS_INDEXED.put(tx, True)
        facts.PRUNED_SPACE_KEPT.put(tx, True)
        for message in filter(None, finished.values()):
            for name in _files(message):
                facts.LOOSE_FILE.of(name).put(tx, True)
    total = messages.last_seq(tx)
    return {
        "done": some[-1].seq if len(some) < len(found) else max(seqs, default=total),
        "total": total,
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
        seqs = pruning.following(tx, after, 10 * _BATCH)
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
    await unindex(core)
    obstacle = await give_back(core, at_any_size=request.at_any_size)
    copies = await core.local.offload(lambda: disk_use.older_copies(core.local.home))
    return {"not_compacted": obstacle, "copies": copies}


async def unindex(core: Core) -> bool:
    """Empty the search index if it has words of pruned mail, and say whether it had."""
    if not await core.store.run(facts.PRUNED_WORDS_INDEXED.get):
        return False
    nothing_to_index = await core.read(pruning.all_pruned_up_to)

    def job(tx: Transaction) -> None:
        search.start_over(tx)
        facts.INDEXED_UP_TO.put(tx, nothing_to_index)
        facts.PRUNED_WORDS_INDEXED.drop(tx)
        facts.PRUNED_SPACE_KEPT.put(tx, True)

    await with_room(core, job)
    return True


async def give_back(core: Core, *, at_any_size: bool) -> Literal["too_large", "no_room", "in_use"] | None:
    """Rewrite the store without the space of pruned mail, or return what prevents that."""
    if not await core.store.run(facts.PRUNED_SPACE_KEPT.get):
        return None
    try:
        if not await empty_log(core):
            return "in_use"
        size = await core.store.run(pruning.bytes_in_use)
        if size > COMPACT_BYTES and not at_any_size:
            return "too_large"
        # A rewrite needs room for a temporary copy, and then for the log.
        if shutil.disk_usage(core.local.home.root).free < 2 * size:
            return "no_room"
        await core.store.maintain(pruning.rewrite)
        if not await empty_log(core):
            return "in_use"
    except StoreError as error:
        # The disk for temporary files may be full, though the store's has room.
        if error.code != "disk_full":
            raise
        return "no_room"
    await core.store.run(facts.PRUNED_SPACE_KEPT.drop)
    return None


async def empty_log(core: Core) -> bool:
    """Empty the write-ahead log, or return False if a long reader needs it. Jobs run between the tries."""
    for _ in range(_CHECKPOINT_TRIES):
        if await core.store.maintain(pruning.empty_log):
            return True
        await trio.sleep(_CHECKPOINT_PAUSE_SECONDS)
    return False
