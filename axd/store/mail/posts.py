"""Stores the posts on the boards of this host's repositories."""

from typing import NamedTuple

from sqlalchemy import select

from axd.store.schema import posts
from axd.store.writer import Transaction


class Post(NamedTuple):
    seq: int | None
    repository: str
    team: str
    author: str
    worktree: str
    branch: str | None
    at: int
    text: str


def add(tx: Transaction, post: Post) -> Post:
    return post._replace(seq=tx.db.execute(posts.insert(), post._asdict()).lastrowid)


def newest(tx: Transaction, repository: str, team: str, before: int | None, limit: int) -> list[Post]:
    query = select(posts).where(posts.c.repository == repository, posts.c.team == team)
    query = query if before is None else query.where(posts.c.seq < before)
    return [Post._make(row) for row in tx.db.execute(query.order_by(posts.c.seq.desc()).limit(limit))]
