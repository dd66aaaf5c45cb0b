"""The agent's guide. It stays under 4 KB, since every session that uses ax pays for it."""

from importlib import resources

_NOTES = {
    "claude": "Mail wakes you by itself, also after `/clear`. "
    "A subagent shares your mailbox: leave mail to the main agent.",
    "codex": "The sandbox lets only a plain `ax` command through: no `cd &&`, pipe, redirect or `$`. "
    "For awkward text use `--message-file` or the MCP tools. After `/new`, run setup again: "
    "the old thread keeps the mailbox for a minute.",
}


def text(harness: str | None = None, agent: str | None = None) -> str:
    guide = resources.files(__name__).joinpath("SKILL.md").read_text(encoding="utf-8")
    notes = [
        *(
            [_NOTES.get(harness, "Nothing wakes you here: run `ax messages wait`, or look at `ax todo`.")]
            if harness
            else []
        ),
        *([f"Your mailbox is `{agent}`: add `--agent {agent}` to each command."] if agent else []),
    ]
    return guide + "".join(f"\n{note}\n" for note in notes)
