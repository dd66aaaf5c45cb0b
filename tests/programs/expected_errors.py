"""Lets a client of a run go on after the one error that it may rightly get."""

import contextlib

from ax.protocol.errors import AxError


@contextlib.contextmanager
def expecting(code):
    try:
        yield
    except AxError as error:
        if error.code != code:
            raise
