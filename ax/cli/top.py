"""`ax top`."""

from __future__ import annotations

import click

from ax.cli.frame import Run, command, owning
from ax.protocol.requests.owner import Oversee

_ROWS = 50


@command(example="ax top")
@owning
def top(run: Run) -> None:
    """Watch hosts, agents, the queue, traffic and the feed. With --format json, print them once."""
    if not run.as_json:
        raise click.UsageError("Give --format json.")
    run.show(run.call(Oversee(_ROWS)), lambda _, __: [])
