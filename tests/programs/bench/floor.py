"""The least that a message can cost: a signature, its check, and a synced insert at each end."""

import contextlib
import os
import tempfile
import time

from nacl.signing import SigningKey
from sqlalchemy import Column, Integer, LargeBinary, MetaData, Table, create_engine

LABEL = "one thread that signs, verifies and inserts"
_BATCH = 256
_messages = Table(
    "messages", MetaData(), Column("seq", Integer, primary_key=True), Column("record", LargeBinary)
)


def rate(count, size):
    """Messages a second, on one thread."""
    signer, body = SigningKey.generate(), os.urandom(size)
    with (
        tempfile.TemporaryDirectory() as folder,
        _store(f"{folder}/sender.db") as sender,
        _store(f"{folder}/receiver.db") as receiver,
    ):
        start = time.monotonic()
        for done in range(0, count, _BATCH):
            rows = [{"record": bytes(signer.sign(body))} for _ in range(min(_BATCH, count - done))]
            sender.execute(_messages.insert(), rows)
            sender.commit()
            for row in rows:
                signer.verify_key.verify(row["record"])
            receiver.execute(_messages.insert(), rows)
            receiver.commit()
        return count / (time.monotonic() - start)


@contextlib.contextmanager
def _store(path):
    engine = create_engine(f"sqlite:///{path}")
    with engine.connect() as db:
        db.exec_driver_sql("PRAGMA journal_mode = WAL")
        db.exec_driver_sql("PRAGMA synchronous = FULL")
        _messages.create(db)
        db.commit()
        yield db
    engine.dispose()
