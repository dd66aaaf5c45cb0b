"""Prunes in the background, as `prune_after` in `config.toml` asks. What may go is decided in `prune`."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator

import trio

from ax.protocol import limits
from ax.protocol.errors import AxError
from ax.protocol.requests.archive import PruneFiles, Reindex
from ax_platform import system
from axd import auditing
from axd.archive import prune
from axd.base.timestamps import timestamp
from axd.delivery.core import Core
from axd.mail.conversations import search
from axd.store import disk_use, facts
from axd.store.facts import PruneTimes
from axd.store.hosts.audit import Asker
from axd.store.mail import messages, pruning
from axd.store.writer import Transaction

log = logging.getLogger(__name__)

_DAY_MS = 24 * 3600 * 1000
# Mail outstays `prune_after` by about this share of it, and so do its words in the search index.
_SLACK = 1 / 4
_SETTLE_SECONDS = 10
_RETRY_SECONDS = 600
_REST_SECONDS = 0.02  # Requests have the store to themselves for this long after each batch.
_WINDOW = 20_000  # One read looks through this many messages.
_LONGEST_LOG = 32 * limits.MIB


async def run(core: Core, age: float) -> None:
    """Prune mail that has been finished for `age` seconds, soon after the start and then at intervals."""
    slack = round(1000 * age * _SLACK)
    interval = min(slack, _DAY_MS)
    last: int | None = None
    # trio's clock stops while the machine sleeps, so new mail and a wake also prompt a look at the time.
    with core.signals.watch(("stored", ""), ("network", "")) as watch:
        while True:
            await trio.sleep(_SETTLE_SECONDS)
            if last is None or not last <= core.local.now() < last + interval:
                try:
                    times = await prune.with_room(core, lambda tx: _advance(tx, interval))
                    await _prune(core, max(0, times.trusted - round(1000 * age)))
                    await _tidy(core, age, unindex=times.trusted - times.unindexed >= slack)
                except (AxError, OSError) as error:
                    log.warning("pruning failed, and is tried again in 10 minutes: %s", error)
                    await trio.sleep(_RETRY_SECONDS)
                    continue
                last = times.seen
            with trio.move_on_after(max(0, last + interval - core.local.now()) / 1000):
                await watch.wait()


def _advance(tx: Transaction, interval: int) -> PruneTimes:
    """Note the time, and work out how far it can be trusted.

    A clock that has jumped ahead looks just like a long sleep. So ages count up to when this prune was due,
    and a later reading counts only once it has stood for a whole interval.
    """
    times = facts.PRUNE_TIMES.get(tx) or PruneTimes(seen=tx.now, trusted=tx.now, unindexed=0)
    if tx.now >= times.seen + interval:
        times = times._replace(seen=tx.now, trusted=times.seen + interval)
    times = PruneTimes(*(min(one, tx.now) for one in times))  # The clock may have been set back.
    facts.PRUNE_TIMES.put(tx, times)
    return times


async def _prune(core: Core, before: int) -> None:
    await prune.forget_tasks(core, before)
    last = await core.store.run(messages.last_seq)
    if first := await _next_due(core, 0, last, before):
        log.info("pruning mail that was finished by %s", timestamp(before))
        act = auditing.Act("prune", f"older than {core.local.config.prune_after}")
        asker = Asker(core.local.id, "prune_after")
        await auditing.recorded(core, asker, act, lambda: _empty(core, first, last, before))


async def _next_due(core: Core, after: int, last: int, before: int) -> list[int]:
    """Return the next messages that look ready. The rows of pruned mail stay, so a thread passes them by."""
    for start in range(after, last, _WINDOW):
        look = functools.partial(pruning.finished, after=start, up_to=start + _WINDOW, before=before)
        if due := await core.read(look):
            return due
    return []


async def _empty(core: Core, due: list[int], last: int, before: int) -> None:
    count = size = 0
    while due:
        await _short_log(core)
        async with _turn(core):
            step = await prune.first_of(core, due, before)
        count, size, done = count + step["messages"], size + step["bytes"], step["done"]
        await trio.sleep(_REST_SECONDS)
        due = [seq for seq in due if seq > done] or await _next_due(core, done, last, before)
    log.info("pruned %d messages, of %d bytes", count, size)


async def _tidy(core: Core, age: float, *, unindex: bool) -> None:
    """Delete files and words, and free the space. This also finishes a prune that was cut short."""
    async with _turn(core):
        freed = await prune.drop_files(core, PruneFiles(age))
        if freed["files"]:
            log.info("pruned %d files, of %d bytes", freed["files"], freed["bytes"])
        # The index can only be emptied whole, and a search waits until it is built again.
        emptied = unindex and await prune.unindex(core)
        await prune.give_back(core, at_any_size=False)
    if emptied:
        last = await core.store.run(_note_unindexed)
        indexed = 0
        while indexed < last:
            await trio.sleep(_REST_SECONDS)
            indexed = (await search.reindex(core, Reindex()))["done"]


def _note_unindexed(tx: Transaction) -> int:
    """Return the number of the last message that has to be indexed again."""
    if times := facts.PRUNE_TIMES.get(tx):
        facts.PRUNE_TIMES.put(tx, times._replace(unindexed=times.trusted))
    return messages.last_seq(tx)


async def _short_log(core: Core) -> None:
    """Wait while an export keeps the write-ahead log from being reused, or pruning would fill the disk."""
    while disk_use.log_bytes(core.local.home) > _LONGEST_LOG:
        if await prune.empty_log(core):
            return
        await trio.sleep(_SETTLE_SECONDS)


@contextlib.asynccontextmanager
async def _turn(core: Core) -> AsyncIterator[None]:
    """Take the lock of `launch.archive_turn`, for which a backup, a restore or a prune by hand waits."""
    with system.opened(core.local.home.root) as folder:
        while not system.lock(folder, wait=False):  # noqa: ASYNC110  No event says that a lock is free.
            await trio.sleep(_SETTLE_SECONDS)
        yield
