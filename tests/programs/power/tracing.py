"""Turns the output of strace into the history of one folder. A moment is an offset in that output."""

import os
import re

from tests.programs.power.disk import Change, History, Names, Node, Sync, Truncate, Write

# Each call that changes a file or a name, with the call that has the same effect if its paths are absolute.
_CALLS = {
    **{name: name for name in ("openat", "lseek", "write", "pwrite64", "ftruncate", "fsync")},
    **{name + at: name for name in ("mkdir", "link", "rename", "unlink") for at in ("", "at")},
    "renameat2": "rename",
    "rmdir": "unlink",
    "fdatasync": "fsync",
}
_SAFE = -1  # What was done at this moment needs no sync.
_CALL = re.compile(r"(\w+)\((.*)\) += (\d+)")
_DESCRIPTOR = re.compile(r"(\w+)<([\\x0-9a-f]*)>")


def command(strace, output):
    """Return a prefix that traces a program and all that it starts.

    Each sync is slowed, so that an answer which does not wait for it is heard before it ends.
    """
    return [
        *(
            strace,
            "--daemonize",
            "--follow-forks",
            "--seccomp-bpf",
            "--decode-fds=path",
            f"--output={output}",
        ),
        *("--strings-in-hex=all", f"--string-limit={1 << 24}", "--signal=none"),
        f"--trace={','.join(f'?{name}' for name in _CALLS)}",  # Not every processor has every call.
        "--inject=fsync,fdatasync:delay_enter=20ms",
    ]


def _calls(trace):
    """Yield the calls that succeeded, as they ended. strace splits one if another thread's comes between."""
    unfinished, moment = {}, 0
    for line in trace.splitlines():
        began, ended = moment, moment + len(line)  # The start of a line is written as its call begins.
        moment = ended + 1
        thread, text = line.split(maxsplit=1)
        if text.endswith(" <unfinished ...>"):
            unfinished[thread] = began, text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<..."):
            began, start = unfinished.pop(thread)
            text = start + text.partition("resumed>")[2]
        if found := _CALL.match(text):
            yield began, ended, found[1], found[2].split(", "), int(found[3])


def _bytes(text):
    return bytes.fromhex(text.strip('"').replace("\\x", ""))


def _descriptor(text):
    """Return a descriptor's number, and its path. That of a deleted file is empty."""
    found = _DESCRIPTOR.fullmatch(text)
    return (found[1], os.fsdecode(_bytes(found[2]))) if found else (None, "")


def _paths(arguments):
    """Return the paths among a call's arguments, each joined to the folder that is given before it."""
    return [
        os.path.normpath(os.path.join(_descriptor(before)[1], os.fsdecode(_bytes(argument))))
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if argument.startswith('"')
    ]


def history(trace, root, start, unsynced_names, glimpses):
    """Return what the trace did under `root`, which had the image `start`.

    strace cannot see writes to a mapped file, so `glimpses` has a moment, a path and its bytes for those.
    """
    follower = _Follower(str(root), start, unsynced_names)
    glimpses = list(glimpses)
    for began, ended, name, arguments, result in _calls(trace):
        while glimpses and glimpses[0][0] <= ended:
            moment, path, content = glimpses.pop(0)
            follower.now = moment - 1
            follower.overwrite(str(path), content)
        follower.began, follower.now = began, ended
        getattr(follower, _CALLS[name])(arguments, result)
    return follower.history


class _Follower:
    """Keeps the names and offsets that the processes saw, to tell which node each call was about."""

    def __init__(self, root, start, unsynced_names):
        self.history = History(Node(root, is_folder=True))
        self.began = self.now = _SAFE
        self._nodes = {root: self.history.root}
        self._sizes = {}
        self._offsets = {}  # These are by node and descriptor. None stands for appending.
        for name, content in start.items():
            path = f"{root}/{name}"
            self.now = 0 if path in unsynced_names else _SAFE
            self._create(path, is_folder=content is None)
            self.now = _SAFE
            if content:
                self.overwrite(path, content)

    def overwrite(self, path, content):
        self._write(self._nodes[path], 0, content)

    def openat(self, arguments, result):
        [path], flags = _paths(arguments), arguments[2]
        if "O_CREAT" in flags and path not in self._nodes:
            self._create(path, is_folder=False)
        if node := self._nodes.get(path):
            self._offsets[node, str(result)] = None if "O_APPEND" in flags else 0
            if "O_TRUNC" in flags:
                self._truncate(node, 0)

    def lseek(self, arguments, result):
        if self._offsets.get(opened := self._opened(arguments[0])) is not None:
            self._offsets[opened] = result

    def write(self, arguments, result):
        node, _ = opened = self._opened(arguments[0])
        if node:
            offset = self._offsets[opened]
            self._write(
                node, self._sizes.get(node, 0) if offset is None else offset, _bytes(arguments[1])[:result]
            )
            self._offsets[opened] = None if offset is None else offset + result

    def pwrite64(self, arguments, result):
        if node := self._opened(arguments[0])[0]:
            self._write(node, int(arguments[3]), _bytes(arguments[1])[:result])

    def ftruncate(self, arguments, _):
        if node := self._opened(arguments[0])[0]:
            self._truncate(node, int(arguments[1]))

    def fsync(self, arguments, _):
        if node := self._opened(arguments[0])[0]:
            self.history.syncs.append(Sync(self.began, self.now, node))

    def mkdir(self, arguments, _):
        self._create(*_paths(arguments), is_folder=True)

    def link(self, arguments, _):
        source, target = _paths(arguments)
        if source in self._nodes:
            self._name({target: self._nodes[source]})

    def rename(self, arguments, _):
        source, target = _paths(arguments)
        if source in self._nodes:
            self._name({target: self._nodes[source], source: None})
            for path in [path for path in self._nodes if path.startswith(f"{source}/")]:
                self._nodes[target + path.removeprefix(source)] = self._nodes.pop(path)

    def unlink(self, arguments, _):
        if (path := _paths(arguments)[0]) in self._nodes:
            self._name({path: None})

    def _opened(self, argument):
        number, path = _descriptor(argument)
        return self._nodes.get(path), number

    def _create(self, path, *, is_folder):
        if os.path.dirname(path) in self._nodes:
            self._name({path: Node(path, is_folder)})

    def _name(self, named):
        entries = [
            (self._nodes[os.path.dirname(path)], os.path.basename(path), named[path]) for path in named
        ]
        self._change(entries[0][0], Names(entries))
        self._nodes = {path: node for path, node in (self._nodes | named).items() if node}

    def _write(self, node, offset, data):
        self._sizes[node] = max(self._sizes.get(node, 0), offset + len(data))
        self._change(node, Write(offset, data))

    def _truncate(self, node, size):
        self._sizes[node] = size
        self._change(node, Truncate(size))

    def _change(self, node, what):
        self.history.changes.append(Change(self.now, node, what))
