"""Defines `ax completion`."""

import click
from click.shell_completion import get_completion_class

from ax.cli.command import Run, command


@command(example='eval "$(ax completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(run: Run, shell: str) -> None:
    """Print the script that makes a shell complete ax's commands."""
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(click.get_current_context().find_root().command, {}, "ax", "_AX_COMPLETE").source()
    run.show({"script": script}, lambda _, __: script.splitlines())
