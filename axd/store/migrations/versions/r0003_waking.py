"""Ways to wake an agent that the owner opts into."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
