"""`ax admin export`, `verify`, `backup`, `restore` and `prune`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
