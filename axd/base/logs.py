"""Sets up the daemon's rotated log, in UTC. The log has message IDs, and never what a sender wrote."""

import logging
import os
import sys
import time
from logging.handlers import RotatingFileHandler

from ax.protocol.terminal import one_line

_FILE_BYTES = 5 * 1024 * 1024
_OLD_FILES = 3


class _Formatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"

    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))  # A peer's error text must not forge a line.


class _RotatedFile(RotatingFileHandler):
    def shouldRollover(self, record: logging.LogRecord) -> bool:
        """The standard check looks the file up twice and formats the line again, while a sender waits."""
        return self.stream is not None and os.fstat(self.stream.fileno()).st_size >= self.maxBytes


def start(path: str, *, echo: bool) -> None:
    logging.raiseExceptions = False  # A full disk must not stop the daemon through its log.
    file = _RotatedFile(path, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, encoding="utf-8")
    handlers: list[logging.Handler] = [file, logging.StreamHandler(sys.stderr)] if echo else [file]
    for handler in handlers:
        handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=handlers)
