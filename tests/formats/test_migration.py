"""The way from one schema to the next, tried with a revision that exists only here."""

import contextlib
import gzip
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from ax.protocol.errors import AxError
from axd.store import migrations, opening
from axd.store.schema import REVISION

NEXT = f"""
from alembic import op

revision, down_revision = "9999", "{REVISION}"

def upgrade():
    op.execute("ALTER TABLE messages ADD COLUMN novelty TEXT")
    op.execute("DELETE FROM events")
"""


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "store.db"
    path.write_bytes(gzip.decompress((Path(__file__).parent / "v1/home/store.db.gz").read_bytes()))
    with opening.open_store(str(path), must_exist=True):
        return path


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes this ax one with a further revision, which ends with the given line."""
    copy = shutil.copytree(Path(migrations.__file__).parent, tmp_path / "migrations")
    plain = subprocess.run

    def run(command, **options):
        assert command[2:4] == ["-m", migrations.__name__]
        return plain([*command[:2], copy / "__main__.py", *command[4:]], **options)

    def make(last_line):
        (copy / "versions" / "r9999_next.py").write_text(f"{NEXT}    {last_line}\n")
        monkeypatch.setattr(opening, "REVISION", "9999")
        monkeypatch.setattr(subprocess, "run", run)

    return make


def test_a_store_is_not_migrated_without_a_backup(store, release):
    before = dump(store)
    release("pass")
    with opening.open_store(str(store), must_exist=True) as db:
        assert db.exec_driver_sql("SELECT novelty FROM messages").all()
    assert dump(f"{store}.before-9999") == before


@pytest.mark.parametrize("ending", ['op.execute("SELECT nonsense")', "import os; os.kill(os.getpid(), 9)"])
def test_a_migration_that_fails_or_is_killed_changes_nothing(store, release, ending):
    before = dump(store)
    release(ending)
    with pytest.raises(AxError) as caught, opening.open_store(str(store), must_exist=True):
        pass
    assert caught.value.code == "store_failed"
    assert dump(store) == before


def test_a_backup_that_cannot_be_written_stops_the_migration(store, release):
    before = dump(store)
    release("pass")
    Path(f"{store}.before-9999").mkdir()
    with pytest.raises(AxError), opening.open_store(str(store), must_exist=True):
        pass
    assert dump(store) == before
