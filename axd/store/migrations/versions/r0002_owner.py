"""The owner's feed."""

from alembic import op

revision = "0002"
down_revision = "0001"

_CHANGES = """
CREATE INDEX outcomes_escalated ON outcomes (message) WHERE state = 'escalated'
"""


def upgrade() -> None:
    for statement in _CHANGES.split(";"):
        op.execute(statement)
