"""Gives the agent's guide. It stays under 4.5 KB, since every session that uses ax pays for it."""

from importlib import resources

from ax.protocol import harnesses


def text(harness: str | None = None, agent: str | None = None) -> str:
    guide = resources.files(__name__).joinpath("SKILL.md").read_text(encoding="utf-8")
    notes = [
        *([_note(harnesses.canonical(harness))] if harness else []),
        *([f"Your mailbox is `{agent}`: add `--agent {agent}` to each command."] if agent else []),
    ]
    return guide + "".join(f"\n{note}\n" for note in notes)


def _note(harness: str) -> str:
    if harness not in harnesses.VARIABLES:
        return "Nothing wakes you here: run `ax messages wait`, or look at `ax todo`."
    from ax.install import installer

    return installer(harness).GUIDE_NOTE
