"""`ax admin wake` and `ax admin run`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
