"""Keeps the full-text index, which has the words of messages but not their text.

Messages are indexed some time after they are stored, so the index may lack the newest.
"""

import re
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, column, exists, func, select, table, true

from axd.store.mail.messages import HEADS, Head, Scope, within
from axd.store.schema import deliveries, messages
from axd.store.writer import Transaction

_search = table("search", column("rowid"), column("subject"), column("body"), column("search"))

# These scripts put no spaces between words. So each character is indexed as a word, and searched as a phrase.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff])")
_MOST_WORDS = 64


def add(tx: Transaction, texts: Iterable[tuple[int, str, str]]) -> None:
    values = [
        {"rowid": seq, "subject": _spaced(header), "body": _spaced(body)} for seq, header, body in texts
    ]
    if values:
        tx.db.execute(_search.insert(), values)


def clear(tx: Transaction) -> None:
    tx.db.execute(_search.insert(), {"search": "delete-all"})


def unindexed(tx: Transaction, after: int, limit: int) -> list[tuple[int, int]]:
    """Return the number and record size of each message after `after`, oldest first."""
    stored = func.coalesce(func.length(messages.c.record), 0)
    query = select(messages.c.seq, stored).where(messages.c.seq > after).order_by(messages.c.seq)
    return [(seq, size) for seq, size in tx.db.execute(query.limit(limit))]


def find(db: Connection, text: str, scope: Scope, before: int | None, limit: int) -> list[Head]:
    """Return the matches, newest first. Mail that the scope has not fetched matches by its header alone."""
    # Each word is quoted so that none is taken for an operator, and any text can be searched for.
    words = " ".join('"{}"'.format(_spaced(word).replace('"', '""')) for word in text.split()[:_MOST_WORDS])
    if not words:
        return []
    m, d = messages.c, deliveries.c
    fetched = exists().where(
        d.message == m.seq, d.mailbox.concat("").in_(scope.mailboxes), d.state == "fetched"
    )
    own = m.sender.concat("").in_(scope.mailboxes) & (m.origin == scope.host)
    query = (
        HEADS.select_from(_search.join(messages, m.seq == _search.c.rowid))
        .where(_search.c.search.op("MATCH")(bindparam("words")), within(scope))
        .where(func.length(m.record).is_distinct_from(0))  # A pruned message may still be in the index.
        .where(true() if before is None else _search.c.rowid < before)
        .order_by(_search.c.rowid.desc())
        .limit(limit)
    )
    # As one statement, this would search the index again for each unread message whose body matches.
    anywhere = db.execute(query.where(own | fetched), {"words": words}).all()
    in_header = db.execute(query, {"words": f"subject : ({words})"}).all()
    return sorted({Head(*row) for row in (*anywhere, *in_header)}, reverse=True)[:limit]


def _spaced(text: str) -> str:
    text = text.replace("\0", " ")
    return text if text.isascii() else _UNSPACED.sub(r" \1 ", text)
