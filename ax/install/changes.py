"""Reads and replaces the user's files, all or none, so that links, mounts and modes survive."""

import contextlib
import difflib
import errno
import os
import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ax.daemon import ownership
from ax.protocol.errors import AxError, ErrorCode
from ax_platform import system


class InstallError(Exception):
    """`edits` is text that shows the user what to change by hand."""

    def __init__(
        self, message: str, hint: str, *, code: ErrorCode = "install_failed", edits: str = ""
    ) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.hint = hint
        self.edits = edits


class ChangedMeanwhile(InstallError):
    """Another program wrote a file after ax had read it. Nothing has been changed."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was changed meanwhile", "run the command again")


@dataclass(frozen=True)
class Change:
    """Holds one file's text before and after. None means that there is no file."""

    path: Path
    before: str | None
    after: str | None
    secret: bool = False
    """A secret's text is never shown, and its file is for the user alone."""
    blank: str | None = None
    """This text is left in place of a deleted file that a link or a mount still needs."""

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
        # A pipe would block, and a link to /dev/null would have that replaced.
        if not stat.S_ISREG(path.stat().st_mode):
            raise InstallError(f"{path} is not a regular file", "move it away; nothing was changed")
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InstallError(
            f"cannot read {path}: line {line} is not UTF-8", "save it as UTF-8; nothing was changed"
        ) from error
    except OSError as error:
        if isinstance(error, PermissionError):
            _refuse_foreign(path)
        raise InstallError(
            f"cannot read {path}: {error.strerror}", "repair the file; nothing was changed"
        ) from error


def why_read_only(path: Path) -> str | None:
    """Return a clause that says why ax may not write the file, or None if it may.

    Raise if the cause is a wrong owner, which is to be mended and not worked around.
    """
    target = path.resolve()
    nearest = next(one for one in (target, *target.parents) if os.path.exists(one))
    # The mode is looked at too, because root has access to a package store that it must not change.
    if nearest.stat().st_mode & 0o222 and not os.statvfs(nearest).f_flag & os.ST_RDONLY:
        if os.access(nearest, os.W_OK):
            return None
        if not path.is_symlink():
            _refuse_foreign(nearest)
    return "is read-only" if target == path else f"leads to {target}, which is read-only"


def missing_folders(path: Path) -> list[Path]:
    return [folder for folder in path.parents if not os.path.lexists(folder)]


def write(changes: Sequence[Change]) -> None:
    """Make the changes in order, or none. All are written aside first, since a full disk may stop an undo."""
    made = [folder for change in changes for folder in missing_folders(change.path)]
    staged: dict[Path, Path] = {}
    try:
        for change in changes:
            if change.after is not None and not _is_fixed(change.path):
                _stage(change.path, change.after, staged, private=change.secret)
        for change in changes:
            if read(change.path) != change.before:
                raise ChangedMeanwhile(change.path)
        with contextlib.ExitStack() as undo:
            for change in changes:
                mode = 0o600 if change.before is None else stat.S_IMODE(change.path.stat().st_mode)
                undo.callback(_restore, change, mode)
                _commit(change, staged.get(change.path))
            undo.pop_all()
        # A link to a deleted file goes last, since the file could not be restored without it.
        for change in changes:
            if change.after is None and not change.path.exists():
                with contextlib.suppress(OSError):
                    change.path.unlink()
    except (OSError, UnicodeEncodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InstallError(
            f"cannot write {change.path}: {cause}", "repair that, and run it again; nothing was changed"
        ) from error
    finally:
        for leftover in staged.values():
            leftover.unlink(missing_ok=True)
        remove_if_empty(made)


def remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _refuse_foreign(path: Path) -> None:
    try:
        ownership.refuse_foreign_place(path)
    except AxError as error:
        raise InstallError(error.message, error.hint or "", code=error.code) from error


def _is_fixed(path: Path) -> bool:
    """Say whether the file must stay, as it has other names, another owner or a read-only folder."""
    target = path.resolve()
    if not target.exists():
        return False
    status = target.stat()
    return status.st_nlink > 1 or status.st_uid != system.user_id() or not os.access(target.parent, os.W_OK)


def _commit(change: Change, staged: Path | None) -> None:
    """Replace or delete the file, so that no reader sees half of it. Where it must stay, write into it."""
    # A link to a dotfiles repository stays a link.
    target = change.path.resolve()
    text = change.blank if change.after is None else change.after
    try:
        if staged:
            staged.replace(target)
            return
        if text is None or (change.after is None and not change.path.is_symlink() and not _is_fixed(target)):
            target.unlink()
            return
    except OSError as error:
        if error.errno != errno.EBUSY or text is None:  # A file that is a mount point is busy.
            raise
    if change.secret:
        system.make_private(target)
    _overwrite(target, text)


def _restore(change: Change, mode: int) -> None:
    target = change.path.resolve()
    try:
        if change.before is None:
            target.unlink(missing_ok=True)
        elif not target.exists() or target.read_bytes() != change.before.encode():
            target.touch(mode)
            _overwrite(target, change.before)
    except OSError as error:
        raise InstallError(
            f"cannot finish, nor put {change.path} back as it was: {error.strerror}",
            "repair that, check the file, and run the command again",
        ) from error


def _overwrite(target: Path, text: str) -> None:
    # The file is cut only afterwards, so that it keeps the disk space that its old text would need again.
    with open(target, "r+b") as file:
        file.write(text.encode())
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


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
