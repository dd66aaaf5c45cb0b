"""Keeps what the daemon's libraries load, and the daemon never uses, out of its memory.

Nearly all of an idle daemon's memory is imported code. Together, the steps here save about 5 MB of it.
"""

import abc
import contextlib
import gc
import importlib
import sys
import threading
import types
import typing

# SQLAlchemy imports the first to find plugins, trio the second for host names that are not ASCII, and shutil
# the others to make archives. The first brings `email`, `zipfile` and `csv` with it.
RARELY_USED = ("importlib.metadata", "idna", "bz2", "lzma")

_LONG_DOCSTRING = 200  # Dropping the shorter ones would take as long again, and free little.
_DOCUMENTED = {types.FunctionType, type, abc.ABCMeta, types.ModuleType, property}
_replacing = threading.Lock()


class _Deferred(types.ModuleType):
    """Stands in for a module, and imports it once one of its names is used.

    `importlib.util.LazyLoader` will not do, because an `import` statement is enough to make it load.
    """

    def __getattr__(self, name: str) -> object:
        with _replacing:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer_rarely_used() -> None:
    """Call this before anything has imported those modules."""
    for name in RARELY_USED:
        module = sys.modules.setdefault(name, _Deferred(name))
        package, _, child = name.rpartition(".")
        if package:
            setattr(sys.modules[package], child, module)


def load_large_libraries() -> None:
    """Import trio and SQLAlchemy, and free their docstrings and the garbage that importing them leaves.

    Call this before the rest of the daemon is imported, which then fills the holes. `python -OO` would need
    bytecode of its own, which no installer writes, and which a user cannot cache for the system's Python.
    """
    importlib.import_module("trio")
    gc.collect()  # attrs builds each of trio's classes twice. Later, a collection would take far longer.
    importlib.import_module("sqlalchemy.dialects.sqlite")
    typing.clear_overloads()
    for one in gc.get_objects():
        if type(one) in _DOCUMENTED and isinstance(text := one.__doc__, str) and len(text) > _LONG_DOCSTRING:
            _drop_docstring(one, text)


def _drop_docstring(owner: object, text: str) -> None:
    with contextlib.suppress(TypeError):  # A class that is written in C cannot be changed.
        owner.__doc__ = ""
    # A function's code holds the docstring too, as its first constant.
    if isinstance(owner, types.FunctionType) and (constants := owner.__code__.co_consts)[:1] == (text,):
        owner.__code__ = owner.__code__.replace(co_consts=("", *constants[1:]))
