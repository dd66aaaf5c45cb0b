"""The steps of a prune."""

from ax.protocol.errors import AxError
from ax.protocol.requests.archive import (
    Compact,
    Compacted,
    Files,
    Prune,
    PruneFiles,
    PruneStep,
    Reindex,
    Step,
)
from axd.agents.acting import Call
from axd.archive import prune
from axd.mail import search

_STEP_SECONDS = 0.25


async def prune_messages(call: Call, request: Prune) -> PruneStep:
    await call.require_owner()
    node, before = call.node, _before(call, request.older_than)
    return await node.store.run(
        lambda tx: prune.step(node, tx, before, request.after, dry_run=request.dry_run)
    )


async def prune_files(call: Call, request: PruneFiles) -> Files:
    await call.require_owner()
    return await prune.drop_files(call.node, _before(call, request.older_than), dry_run=request.dry_run)


async def compact(call: Call, request: Compact) -> Compacted:
    await call.require_owner()
    return await prune.compact(call.node, at_any_size=request.at_any_size)


async def reindex(call: Call, request: Reindex) -> Step:
    await call.require_owner()
    done, total = await search.catch_up_for(call.node, _STEP_SECONDS)
    return {"done": done, "total": total}


def _before(call: Call, older_than: float) -> int:
    if not older_than >= 0:
        raise AxError("usage", "--older-than must be a duration, such as 90d.")
    return round(max(0, call.node.now() - 1000 * older_than))
