"""Records a real machine: what its processes ask of the disk, and what it has promised by each moment."""

import contextlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from tests.programs.power import disk, tracing
from tests.support import needs
from tests.support.forks import Forks
from tests.support.machines import Forked

INDEX = "store.db-shm"


@dataclass
class Promise:
    """`check` is given the host that starts after any cut from `made` to `ended`, and raises if it is broken.

    `needs` names the kinds of sync that the work from `begun` to `made` cannot do without.
    """

    name: str
    check: Callable
    needs: tuple[str, ...]
    begun: int
    made: int
    ended: float = math.inf


class Recording:
    """In this block the machine's commands are traced, with the daemons and jobs that they start.

    The disk is the machine's whole folder, and what that has at the start is safe, but for `unsynced_names`.
    """

    def __init__(self, machine, unsynced_names=()):
        self.machine = machine
        self.promises = []
        self._trace = machine.cwd.with_suffix(".trace")
        self._unsynced_names = set(map(str, unsynced_names))
        self._glimpses = []

    def __enter__(self):
        prefix = tracing.command(needs.program("strace"), self._trace)
        assert self.machine.pid is None, "a daemon that runs already would not be traced"
        self._start = disk.read_image(self.machine.cwd)
        self._trace.touch()
        self._commands = Forks("ax.cli.main", prefix=prefix)
        self.machine.forked = Forked(self._commands, None)
        return self

    def __exit__(self, failure, *_):
        with contextlib.closing(self._commands):
            self.machine.ax("daemon", "stop")
        self.end = self._now()
        if not failure:
            trace = self._trace.read_text()[: self.end].rpartition("\n")[0]
            self.history = tracing.history(
                trace, self.machine.cwd, self._start, self._unsynced_names, self._glimpses
            )
            self._check_nothing_was_missed()

    def promise(self, name, check, *, needs):
        """Note that ax has just acknowledged something."""
        begun = self.promises[-1].made if self.promises else 0
        self.promises.append(made := Promise(name, check, needs, begun, self._now()))
        # The kernel may write SQLite's index back at any time, so a cut may leave any state that it has had.
        with contextlib.suppress(FileNotFoundError):
            content = (self.machine.home / INDEX).read_bytes()
            self._glimpses.append((self._now(), self.machine.home / INDEX, content))
        return made

    def release(self, promise):
        """Note that ax is about to be asked to undo what it promised."""
        promise.ended = self._now()

    def _now(self):
        """strace writes a call down before its caller goes on, so all that led to an answer is there."""
        return self._trace.stat().st_size

    def _check_nothing_was_missed(self):
        replayed = self.history.image(self.end, disk.Odds(names=1, content=1), random.Random(0))
        real = disk.read_image(self.machine.cwd)
        differing = {name for name, _ in replayed.items() ^ real.items() if not name.endswith(INDEX)}
        assert not differing, f"{differing} were changed by calls that the trace does not follow"
