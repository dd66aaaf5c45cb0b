"""Help, version and completion, none of which needs a daemon."""

import re
import shlex
from pathlib import Path

import click
import pytest

from ax.cli.main import root
from ax.protocol import VERSION
from tests.support import needs


def walk(command, path):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), f"{path} {name}")


COMMANDS = dict(walk(root, "ax"))


@pytest.fixture
def shell(machines):
    machine = machines.new("a", fresh=True)
    yield machine
    assert not machine.home.exists()


@pytest.mark.parametrize("path", COMMANDS)
def test_no_help_lacks_an_example_that_parses(path):
    command = COMMANDS[path]
    examples = command.get_help(click.Context(command, info_name=path)).partition("Example")[2]
    assert command.help
    assert path in examples
    if not isinstance(command, click.Group):
        typed = examples.partition(path)[2].partition("\n")[0].removesuffix(')"')
        words = shlex.split(typed)
        end = next((place for place, word in enumerate(words) if word in ("|", ">", "&")), None)
        command.make_context(path, words[:end])


@pytest.mark.parametrize("path", [path for path in COMMANDS if not isinstance(COMMANDS[path], click.Group)])
def test_no_command_lacks_the_format_flag_or_has_a_flag_without_help(path):
    flags = [one for one in COMMANDS[path].params if isinstance(one, click.Option)]
    assert any("--format" in flag.opts for flag in flags)
    assert [flag.opts for flag in flags if not (flag.help or flag.hidden)] == []


@pytest.mark.parametrize("program", ["ax", "axd"])
def test_version_and_help_start_nothing(shell, program):
    assert shell.sh(f"{program} --version").stdout == f"{program} {VERSION}\n"
    assert "Example" in shell.sh(f"{program} -h").stdout


def test_a_mistyped_command_gets_a_suggestion(shell):
    assert "messages" in shell.fails("mesages", status=2)["message"]


@pytest.mark.parametrize(("typed", "completed"), [("mess", "messages"), ("send --subj", "--subject")])
def test_bash_completes_commands_and_flags(shell, typed, completed):
    script = f"""eval "$(ax completion bash)"; COMP_WORDS=(ax {typed}); COMP_CWORD={len(typed.split())}
        _ax_completion ax; echo "${{COMPREPLY[@]}}" """
    assert shell.sh(shlex.join([needs.program("bash"), "-c", script])).stdout == f"{completed}\n"


@pytest.mark.parametrize("name", ["zsh", "fish"])
def test_other_shells_get_their_own_script(shell, name):
    assert f"_AX_COMPLETE={name}_complete" in shell.run("completion", name).stdout


def test_no_message_suggests_a_command_that_does_not_exist():
    source = "".join(path.read_text() for path in Path(__file__).parents[3].glob("ax*/**/*.py"))
    suggested = set(re.findall(r"""(?:`|next=f?"|Next: |command\(f?")(ax(?: [a-z]+){1,2})""", source))
    leaves = [path for path, command in COMMANDS.items() if not isinstance(command, click.Group)]
    assert "ax agent setup" in suggested
    assert [one for one in suggested if one not in COMMANDS and one.rpartition(" ")[0] not in leaves] == []
