"""Works out the changes that meet a harness's needs. Nothing is written before `Plan.apply`."""

import contextlib
import importlib
import json
import os
import shutil
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from ax.install import settings_entries, settings_files, undo_record
from ax.install.changes import (
    Change,
    InstallError,
    home_folder,
    missing_folders,
    read,
    remove_if_empty,
    write,
)
from ax.install.needs import Part, Programs, Wanted
from ax.install.settings_entries import State
from ax.install.undo_record import FileRecord, UndoRecord
from ax.protocol import harnesses

HARNESSES = tuple(harnesses.VARIABLES)

_INBOUND_NOTE = (
    "With --accept-inbound, sessions that bypass permissions take messages from any of your processes "
    "unasked, and not only from ax."
)


class Installer(Protocol):
    """Each module in `harnesses` has this shape."""

    GUIDE_NOTE: str
    """The agent's guide ends with this note for the harness."""

    def wanted(self, env: Mapping[str, str], programs: Programs) -> Wanted: ...


class Obstacle(NamedTuple):
    """Says why an install does not work although it is complete."""

    cause: str
    fix: str


@dataclass(frozen=True)
class Plan:
    harness: str
    changes: list[Change]
    """These changes to the user's files are shown to them. There are none if there is nothing to do."""
    notes: list[str]
    _writes: list[Change]
    _spare_folders: list[Path]

    def apply(self) -> None:
        write(self._writes)
        remove_if_empty(self._spare_folders)


def plan(
    harness: str, *, remove: bool = False, accept_inbound: bool = False, skill: str, env: Mapping[str, str]
) -> Plan:
    harness = _canonical(harness)
    wanted = _wanted(harness, env, skill)
    if accept_inbound:
        _add_inbound(wanted)
    ax_home = Path(env.get("AX_HOME") or home_folder(env) / ".ax").expanduser().absolute()
    path = undo_record.location(ax_home, harness, wanted.config)
    recorded = read(path)
    earlier = None if recorded is None else undo_record.parse(path, recorded)

    # The undo record is written first and deleted last, so that it covers whatever a crash leaves behind.
    if remove:
        changes = _removal(wanted, earlier)
        writes = [*changes, Change(path, recorded, None)]
        folders = [path.parent, *map(Path, earlier.folders)] if earlier else []
        return Plan(harness, changes, wanted.removal_notes if changes else [], _real(writes), folders)
    changes, new = _installation(wanted, earlier or UndoRecord())
    made = {str(folder) for file in (path, *(c.path for c in changes)) for folder in missing_folders(file)}
    new.folders = sorted({*new.folders, *made})
    notes = list(wanted.notes) if changes else []
    notes += [f"Warning: {one.cause} {one.fix}" for one in _obstacles(wanted)]
    if not shutil.which("ax", path=env.get("PATH", "")):
        notes.append(f"Agents run `ax` by name: add {os.path.dirname(_programs(env).ax)} to PATH.")
    return Plan(harness, changes, notes, _real([Change(path, recorded, new.dump()), *changes]), [])


def installed(harness: str, env: Mapping[str, str], skill: str | None = None) -> dict[Part, State]:
    """Return the state of each part, such as mcp or hooks. Without `skill`, any skill's text is current."""
    return _states(_wanted(_canonical(harness), env, skill or ""), any_skill=skill is None)


def obstacles(harness: str, env: Mapping[str, str]) -> list[Obstacle]:
    return list(_obstacles(_wanted(_canonical(harness), env, "")))


def installer(harness: str) -> Installer:
    return importlib.import_module(f"ax.install.harnesses.{harness}")


def _wanted(harness: str, env: Mapping[str, str], skill: str) -> Wanted:
    """Return all that the harness needs. Every harness takes the skill at the same place."""
    wanted = installer(harness).wanted(env, _programs(env))
    wanted.files = {wanted.config / "skills" / "ax" / "SKILL.md": ("skill", skill), **wanted.files}
    return wanted


def _add_inbound(wanted: Wanted) -> None:
    if not wanted.inbound:
        raise InstallError("--accept-inbound is only for Claude Code", "leave it out", code="usage")
    for path, entry in wanted.inbound.items():
        wanted.settings[path].append(entry)
    wanted.notes.append(_INBOUND_NOTE)


def _settings(wanted: Wanted, path: Path) -> str | None:
    text = read(path)
    document = settings_files.load(path, text)
    if path not in wanted.commented:
        document.refuse_comments()
    if path not in wanted.trailing_commas:
        document.refuse_trailing_commas()
    return text


def _obstacles(wanted: Wanted) -> Iterator[Obstacle]:
    for path, keys, off, loss in wanted.switches:
        value, name = None, ".".join(keys)
        with contextlib.suppress(InstallError):  # ax only looks at this file, so a fault in it is no matter.
            value = settings_files.load(path, read(path)).get(keys)
        if value is off:
            fix = f"Set it to {json.dumps(not off)}"
        elif isinstance(off, str) and isinstance(value, list) and off in value:
            fix = f"Take {json.dumps(off, ensure_ascii=False)} out of that list"
        else:
            continue
        yield Obstacle(
            f"{name} in {path} turns ax's hooks off, so {loss}.", f"{fix}, and restart its sessions."
        )


def _installation(wanted: Wanted, earlier: UndoRecord) -> tuple[list[Change], UndoRecord]:
    changes = []
    new = UndoRecord(dict(earlier.files), earlier.folders)
    for path, wanted_entries in wanted.settings.items():
        before = _settings(wanted, path)
        record = earlier.files.get(path.name) or settings_entries.presume(path, before, wanted_entries)
        after, new.files[path.name] = settings_entries.add(
            path, before, wanted_entries, record, wanted.blanks.get(path)
        )
        changes.append(Change(path, before, after))
    for path, (part, after) in wanted.files.items():
        before, secret = read(path), part == "token"
        if path.name not in new.files:
            new.files[path.name] = FileRecord(None if before == after or secret else before, digest="")
        changes.append(Change(path, before, after, secret))
    return _real(changes), new


def _removal(wanted: Wanted, earlier: UndoRecord | None) -> list[Change]:
    changes = []
    records = earlier.files if earlier else {}
    for path, wanted_entries in wanted.settings.items():
        before = _settings(wanted, path)
        record = records.get(path.name) or settings_entries.presume(path, before, wanted_entries)
        changes.append(Change(path, before, settings_entries.remove(path, before, record)))
    for path, (part, text) in wanted.files.items():
        before, secret = read(path), part == "token"
        if path.name in records:
            changes.append(Change(path, before, records[path.name].original, secret))
        elif before == text:
            changes.append(Change(path, before, None, secret))
    return _real(changes)


def _states(wanted: Wanted, *, any_skill: bool = False) -> dict[Part, State]:
    found: dict[Part, set[State]] = {}
    for path, wanted_entries in wanted.settings.items():
        document = settings_files.load(path, _settings(wanted, path))
        for entry in wanted_entries:
            found.setdefault(entry.part, set()).add(settings_entries.state(document, entry))
    for path, (part, wanted_text) in wanted.files.items():
        text = read(path)
        current = text == wanted_text or (any_skill and part == "skill")
        found[part] = {"missing" if text is None else "current" if current else "outdated"}
    return {part: states.pop() if len(states) == 1 else "outdated" for part, states in found.items()}


def _real(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change.before != change.after]


def _canonical(harness: str) -> str:
    name = harnesses.canonical(harness)
    if name not in HARNESSES:
        raise InstallError(
            f"ax cannot be installed in {harness!r}", f"choose one of: {', '.join(HARNESSES)}", code="usage"
        )
    return name


def _programs(env: Mapping[str, str]) -> Programs:
    """Find this installation's own scripts, rather than another ax that comes first on PATH."""
    path = os.pathsep.join(filter(None, [sysconfig.get_path("scripts"), env.get("PATH")]))
    ax, hook = shutil.which("ax", path=path), shutil.which("ax-hook", path=path)
    if not (ax and hook):
        raise InstallError("cannot find the ax and ax-hook programs", "run `uv tool install ax-relay`")
    return Programs(os.path.abspath(ax), os.path.abspath(hook))
