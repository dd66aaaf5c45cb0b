"""Defines what a client can ask. Each subject has a module, so that a command loads only what it needs.

Requests travel as arrays and are named by their class. So a field is only ever appended, with a
default, and then a client older than the daemon keeps working.
"""

from typing import NamedTuple


class Caller(NamedTuple):
    """A client says this of itself. The daemon adds the process at the socket's other end."""

    cwd: str | None
    env: dict[str, str]
    workspace: str | None = None
    agent: str | None = None
    session: str | None = None  # A caller outside a harness chooses this ID freely.
    harness_session: str | None = None  # The harness gave this ID to its hook or MCP server.
    as_owner: bool = False
    wants_attention: bool = False
    secret: str | None = None
    """`ax web` passes on its caller's. With one, even an empty one, the process itself counts for nothing."""


class Paging(NamedTuple):
    limit: int | None = None
    after: str | None = None
