"""Stores the contents of messages' files on disk, by origin and hash.

The origin is part of the name, so that a peer cannot get another host's file by naming its hash.
"""

import contextlib
import hashlib
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio

from ax_platform import system
from crypto.records import File

_PARTIAL_KEPT_SECONDS = 7 * 24 * 3600


def name_of(origin: str, file: File) -> str:
    return f"{origin}/{file.sha256.hex()}"


class Blobs:
    """Reads and writes the stored files. Every method that touches the disk blocks."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._pinned: Counter[str] = Counter()
        self._watches: list[set[str]] = []
        self._unsynced: set[Path] = set()
        self.receiving = defaultdict[str, trio.Lock](trio.Lock)
        """Each peer has a lock, since two routes may bring the same chunk, which is charged only once."""

    @contextlib.contextmanager
    def pinned(self, origin: str, files: Iterable[File]) -> Iterator[None]:
        """Protect these files from a prune during the block.

        The block must last from when the files are written or found until their message is committed.
        """
        names = Counter(name_of(origin, file) for file in files)
        self._pinned += names
        for watch in self._watches:
            watch.update(names)
        try:
            yield
        finally:
            self._pinned -= names

    @contextlib.contextmanager
    def pinned_meanwhile(self) -> Iterator[set[str]]:
        """Yield a set that grows to name every file that is pinned at any time during the block."""
        watch = set(self._pinned)
        self._watches.append(watch)
        try:
            yield watch
        finally:
            self._watches = [other for other in self._watches if other is not watch]

    def size(self, name: str) -> int | None:
        try:
            return (self._folder / name).stat().st_size
        except FileNotFoundError:
            return None

    def drop(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def put(self, origin: str, file: File, content: bytes) -> None:
        path = self._prepare(origin, file)
        descriptor, scratch = tempfile.mkstemp(dir=path.parent, suffix=".part")
        try:
            with open(descriptor, "wb") as stream:
                stream.write(content)
            _publish(Path(scratch), path)
        finally:
            Path(scratch).unlink(missing_ok=True)

    def read(self, origin: str, file: File, offset: int = 0, length: int = -1) -> bytes:
        if not file.size:
            return b""
        with self._path(origin, file).open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def is_intact(self, origin: str, file: File) -> bool:
        return _matches(self._path(origin, file), file)

    def lacks_from(self, origin: str, file: File) -> int | None:
        """Return the offset at which the file's transfer should resume, or None if the file is whole."""
        path = self._path(origin, file)
        if not file.size or (
            path.exists() and path.stat().st_size == file.size and path not in self._unsynced
        ):
            return None
        partial = path.with_suffix(".part")
        size = partial.stat().st_size if partial.exists() else 0
        return size if size < file.size else 0

    def append(self, origin: str, file: File, offset: int, chunk: bytes) -> None:
        """Add a chunk to a partial file, unless it is at the wrong offset.

        The file counts as whole only once its hash matches, so a wrong or torn chunk costs only a new
        transfer.
        """
        path = self._prepare(origin, file)
        partial = path.with_suffix(".part")
        if offset != self.lacks_from(origin, file):
            return
        with partial.open("ab" if offset else "wb") as stream:
            stream.write(chunk)
        if offset + len(chunk) >= file.size:
            if _matches(partial, file):
                # No receipt may rest on the file until its name is synced, which may be slow or may fail.
                self._unsynced.add(path)
                _publish(partial, path)
                self._unsynced.remove(path)
            else:
                partial.unlink()

    def settle(self) -> None:
        """Sync the names that a killed daemon may have left unsynced, and drop abandoned partial files."""
        for folder in (*self._folder.glob("*"), self._folder, self._folder.parent):
            with contextlib.suppress(OSError):  # One bad folder must not keep the daemon from starting.
                system.sync(folder)
        for partial in self._folder.glob("*/*.part"):
            if partial.stat().st_mtime < time.time() - _PARTIAL_KEPT_SECONDS:
                partial.unlink()

    def _path(self, origin: str, file: File) -> Path:
        return self._folder / name_of(origin, file)

    def _prepare(self, origin: str, file: File) -> Path:
        path = self._path(origin, file)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _matches(path: Path, file: File) -> bool:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest() == file.sha256


def _publish(scratch: Path, path: Path) -> None:
    system.sync(scratch)
    scratch.replace(path)
    for folder in path.parents[:3]:  # Any of these folders may be new.
        system.sync(folder)
