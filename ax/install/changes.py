"""Reads and replaces the user's files, so that links and modes survive and no reader sees half a file."""

import contextlib
import difflib
import os
import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


class InstallError(Exception):
    def __init__(self, message: str, hint: str, *, code: str = "install_failed") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint


@dataclass(frozen=True)
class Change:
    """Holds one file's text before and after. None means that there is no file."""

    path: Path
    before: str | None
    after: str | None
    secret: bool = False
    """A secret's text is never shown, and its file is for the user alone."""

    @property
    def diff(self) -> str:
        before, after = self.before or "", self.after or ""
        if self.secret:
            before, after = before and "(the old secret, not shown)", after and "(a secret, not shown)"
        lines = difflib.unified_diff(
            before.splitlines(),
            after.splitlines(),
            os.devnull if self.before is None else str(self.path),
            os.devnull if self.after is None else str(self.path),
            n=1,  # Neighbouring settings may be secrets.
            lineterm="",
        )
        return "".join(f"{line}\n" for line in lines)


def home_folder(env: Mapping[str, str]) -> Path:
    if not env.get("HOME"):
        raise InstallError("HOME is not set", "set HOME to the folder that holds the harness's settings")
    return Path(env["HOME"]).absolute()


def config_folder(env: Mapping[str, str], variable: str, default: str) -> Path:
    """Return the folder that `variable` names, or else `default` in HOME."""
    return Path(env[variable]).absolute() if env.get(variable) else home_folder(env) / default


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise InstallError(f"cannot read {path}: {error}", "repair the file; nothing was changed") from error


def missing_folders(path: Path) -> list[Path]:
    return [folder for folder in path.parents if not os.path.lexists(folder)]


def write(changes: Sequence[Change]) -> None:
    """Make the changes, in order. All are written aside first, so that a full disk changes nothing."""
    made = [folder for change in changes for folder in missing_folders(change.path)]
    staged: dict[Path, Path] = {}
    try:
        for change in changes:
            if change.after is not None:
                _stage(change.path, change.after, staged, private=change.secret)
        for change in changes:
            if read(change.path) != change.before:
                raise InstallError(f"{change.path} was changed meanwhile", "run the command again")
        for change in changes:
            # A link to a dotfiles repository stays a link.
            target = change.path.resolve()
            if change.after is None:
                target.unlink()
            else:
                staged.pop(change.path).replace(target)
    except (OSError, UnicodeEncodeError) as error:
        raise InstallError(f"cannot write {change.path}: {error}", "repair that, and run it again") from error
    finally:
        for leftover in staged.values():
            leftover.unlink(missing_ok=True)
        remove_if_empty(made)


def remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _stage(path: Path, text: str, staged: dict[Path, Path], *, private: bool) -> None:
    for folder in reversed(missing_folders(path)):
        folder.mkdir(mode=0o700)
    target = path.resolve()
    descriptor, name = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
    staged[path] = Path(name)
    with open(descriptor, "wb") as file:
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(descriptor, 0o600 if private else stat.S_IMODE(target.stat().st_mode))
        file.write(text.encode())
        file.flush()
        os.fsync(descriptor)
