"""What a client can ask, by subject, so that a command loads only what it needs.

Requests travel as arrays and are named by their class. So a field is only ever appended, with a
default, and then a client older than the daemon keeps working.
"""

from typing import NamedTuple


class Caller(NamedTuple):
    """What a client says of itself. The daemon adds the process at the socket's other end."""

    cwd: str | None
    env: dict[str, str]
    workspace: str | None = None
    agent: str | None = None
    session: str | None = None  # chosen freely, outside a harness
    harness_session: str | None = None  # as a harness told its hook or MCP server
    as_owner: bool = False
    wants_attention: bool = False


class Paging(NamedTuple):
    limit: int | None = None
    after: str | None = None
