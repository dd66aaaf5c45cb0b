"""The real daemon, which sends itself SIGKILL just before or just after a commit that writes.

usage: python -I crashing.py before|after N FILE [ARGUMENTS OF axd]

Commits count once FILE exists. It is removed just before the kill, which shows that the kill happened.
"""

import os
import signal
import sys

import axd.main
from axd.store.writer import Store


def disarm(armed):
    """Remove the file, and say whether it was there. Of the daemon and its test, only one is told so."""
    try:
        os.unlink(armed)
    except FileNotFoundError:
        return False
    return True


class Tripwire:
    """Stands between the store and its SQLite connection."""

    def __init__(self, driver, moment, countdown, armed):
        self._driver = driver
        self._moment = moment
        self._countdown = countdown
        self._armed = armed
        self._changes = driver.total_changes

    def __getattr__(self, name):
        return getattr(self._driver, name)

    def execute(self, statement, *values):
        if statement == "COMMIT":
            before, self._changes = self._changes, self._driver.total_changes
            if before != self._changes and os.path.exists(self._armed):
                self._countdown -= 1
        if not self._countdown and disarm(self._armed):
            if self._moment == "after":
                self._driver.execute(statement)
            os.kill(os.getpid(), signal.SIGKILL)
        return self._driver.execute(statement, *values)


def main():
    moment, nth, armed = sys.argv[1:4]
    plain = Store.__init__

    def wired(store, *arguments, **more):
        plain(store, *arguments, **more)
        store._driver = Tripwire(store._driver, moment, int(nth), armed)

    Store.__init__ = wired
    del sys.argv[1:4]
    axd.main.main()


if __name__ == "__main__":
    main()
