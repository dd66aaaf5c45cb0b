"""What a handoff carries as its data: the thread so far, and where the sender's work stands."""

from typing import Any

import msgspec

from ax.protocol import limits
from ax.protocol.requests.mail import Draft
from axd import contents
from axd.api import looking_back, workspaces
from axd.api.call import Call
from axd.api.views import Views
from axd.store import messages
from axd.store.writer import Transaction
from registry import repositories

_LATEST = 200
_MARGIN = 8 * limits.KIB


async def prepare(call: Call, draft: Draft) -> Draft:
    """The draft as the request that it stands for."""
    node, scope, named = call.node, await call.scope(), draft.handoff or ""
    folder = await workspaces.worktree(call)
    branch, commit = await node.offload(lambda: repositories.head(folder))
    if draft.data is not None:
        contents.check_data(draft.data)

    def job(tx: Transaction) -> Draft:
        head = Views(node, tx).find(named, scope)
        heads = messages.in_thread(tx, head.root, scope, 0, -1)
        room = limits.DATA_BYTES - _MARGIN - len((draft.data or "").encode())
        carried: list[dict[str, Any]] = []
        for one in reversed(heads[-_LATEST:]):  # the latest matter most, if not all fit
            [entry] = looking_back.entries(node, tx, scope, [one], full=True)
            part = {key: entry.get(key) for key in ("id", "from", "to", "sent_at", "subject", "body")}
            room -= len(msgspec.json.encode(part)) + 1
            if room < 0:
                break
            carried.append(part)
        data = {
            "workspace": str(folder),
            "branch": branch,
            "commit": commit,
            "thread": carried[::-1],
            "omitted": len(heads) - len(carried),
            "data": None if draft.data is None else msgspec.Raw(draft.data),
        }
        subject = draft.subject or f"Handoff: {head.subject or head.root}"[: limits.SUBJECT_CHARACTERS]
        return draft._replace(
            request=True,
            kind=draft.kind or "handoff",
            subject=subject,
            data=msgspec.json.encode(data).decode(),
        )

    return await node.store.run(job)
