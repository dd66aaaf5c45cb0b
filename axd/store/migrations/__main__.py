"""`python -m axd.store.migrations STORE` applies every missing revision, in one transaction."""

import sys
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy.exc import DBAPIError

from axd.store.opening import connect


def upgrade(path: str) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with connect(path) as db:
        config.attributes["connection"] = db
        db.exec_driver_sql("BEGIN IMMEDIATE")
        command.upgrade(config, "head")
        db.commit()


if __name__ == "__main__":
    try:
        upgrade(sys.argv[1])
    except DBAPIError as error:
        sys.exit(str(error.orig))
