"""A disk that keeps only what POSIX says it must. It imports nothing of ax.

A write or a truncation is safe once its file has been synced, and a change of names once its folder has.
Until then a power cut may keep or drop each one, whatever it does with the others, and may keep only some
sectors of a write. A rename is never split, and counts as a change to the folder that it leads to.
"""

import math
import os
import shutil
from dataclasses import dataclass, field
from typing import NamedTuple

SECTOR_BYTES = 512


@dataclass(eq=False)
class Node:
    """A file or a folder, whatever names it has. `path` is the first of them."""

    path: str
    is_folder: bool


class Write(NamedTuple):
    offset: int
    data: bytes


class Truncate(NamedTuple):
    size: int


class Names(NamedTuple):
    """Each entry is a folder, a name in it, and the node that has this name now, or None."""

    entries: list


class Change(NamedTuple):
    at: int
    node: Node  # A sync of this node makes the change safe.
    what: Write | Truncate | Names


class Sync(NamedTuple):
    began: int
    ended: int
    node: Node


class Odds(NamedTuple):
    """How likely a cut is to keep an unsynced change of names or of content, and to tear a write it keeps."""

    names: float
    content: float
    torn: float = 0


@dataclass
class History:
    """All that was done under one folder, in order. A change at a negative moment is safe from the start."""

    root: Node
    changes: list[Change] = field(default_factory=list)
    syncs: list[Sync] = field(default_factory=list)

    def image(self, cut, odds, rng):
        """Draw what a cut at this moment leaves: each path with its bytes, or with None for a folder."""
        safe_before = {}
        for sync in self.syncs:
            if sync.ended < cut:
                safe_before[sync.node] = max(sync.began, safe_before.get(sync.node, 0))
        contents, folders = {}, {}
        for at, node, what in self.changes:
            if at >= cut:
                break
            is_safe = at < safe_before.get(node, 0)
            if not is_safe and rng.random() >= (odds.names if node.is_folder else odds.content):
                continue
            match what:
                case Names(entries):
                    for folder, name, named in entries:
                        folders.setdefault(folder, {})[name] = named
                case Truncate(size):
                    _resize(contents.setdefault(node, bytearray()), size)
                case Write():
                    is_torn = not is_safe and rng.random() < odds.torn
                    _write(contents.setdefault(node, bytearray()), what, rng if is_torn else None)
        return dict(_walk(self.root, "", folders, contents))


def _resize(content, size):
    content[size:] = bytes(max(0, size - len(content)))


def _write(content, write, tearing):
    """A torn write makes its file as long as a whole one would, so the sectors that it lacks may be zeros."""
    start, end = write.offset, write.offset + len(write.data)
    _resize(content, max(len(content), end))
    if not tearing:
        content[start:end] = write.data
        return
    for sector in range(start // SECTOR_BYTES, math.ceil(end / SECTOR_BYTES)):
        if tearing.random() < 0.5:
            low, high = max(start, sector * SECTOR_BYTES), min(end, (sector + 1) * SECTOR_BYTES)
            content[low:high] = write.data[low - start : high - start]


def _walk(folder, path, folders, contents):
    for name, node in sorted(folders.get(folder, {}).items()):
        if node and node.is_folder:
            yield path + name, None
            yield from _walk(node, f"{path}{name}/", folders, contents)
        elif node:
            yield path + name, bytes(contents.get(node, b""))


def read_image(folder):
    """Return the image of a real folder, without its sockets."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in sorted(folder.rglob("*"))
        if not path.is_socket()
    }


def write_image(image, folder):
    """Make the folder hold just this image, as it would after a reboot: every file is older than the boot."""
    shutil.rmtree(folder)
    folder.mkdir()
    for name, content in image.items():
        if content is None:
            (folder / name).mkdir(mode=0o700)
        else:
            (folder / name).write_bytes(content)
            os.utime(folder / name, (0, 0))
