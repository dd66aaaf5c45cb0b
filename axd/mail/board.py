"""The board: notes that a team's agents leave for each other in one repository. It wakes nobody."""

from pathlib import Path

from ax.protocol import limits, results
from ax.protocol.errors import AxError, too_large
from ax.protocol.requests.conversations import Board, Post
from axd.agents import workspaces
from axd.agents.acting import Call
from axd.base import paging
from axd.base.timestamps import timestamp
from axd.store.mail import posts
from axd.store.writer import Transaction
from registry import repositories


async def post(call: Call, request: Post) -> results.Post:
    mailbox = await call.mailbox()
    if not request.text.strip():
        raise AxError("invalid_text", "The post is empty.", "Give its text.")
    if len(request.text.encode()) > limits.POST_BYTES:
        raise too_large("The post", "16 KiB", "Shorten it, or send a message.")
    worktree, repository = await _board(call)
    branch, _ = await call.node.offload(lambda: repositories.head(worktree))

    def job(tx: Transaction) -> posts.Post:
        return posts.add(
            tx,
            posts.Post(
                None, repository, mailbox.team, mailbox.name, str(worktree), branch, tx.now, request.text
            ),
        )

    return _shown(await call.node.store.run(job))


async def board(call: Call, request: Board) -> results.Page[results.Post]:
    team, (_, repository) = (await call.mailbox()).team, await _board(call)
    before, probe = paging.seq(request.paging), paging.probe(request.paging)
    found = await call.node.store.run(lambda tx: posts.newest(tx, repository, team, before, probe))
    return paging.page(request.paging, found, lambda some: [_shown(one) for one in some])


async def _board(call: Call) -> tuple[Path, str]:
    worktree = await workspaces.worktree(call)
    repository = await call.node.offload(lambda: repositories.common_folder(worktree))
    if repository is None:
        raise AxError(
            "not_a_repository",
            f"{worktree} is not in a Git repository, so it has no board.",
            "Send a message instead.",
        )
    return worktree, str(repository)


def _shown(one: posts.Post) -> results.Post:
    return {
        "id": one.seq or 0,
        "author": one.author,
        "worktree": one.worktree,
        "branch": one.branch,
        "at": timestamp(one.at),
        "text": one.text,
    }
