"""What a daemon loads stays in its memory for good, so it loads little."""

import json
import subprocess
import sys

import pytest

from axd import footprint

LIBRARIES = {
    *("ax", "ax_platform", "axd", "crypto", "registry", "transport"),
    *("ifaddr", "msgpack", "msgspec", "nacl", "psutil", "sqlalchemy", "trio"),
    *("attr", "attrs", "outcome", "sniffio", "sortedcontainers", "typing_extensions"),
}
LARGE_STANDARD_MODULES = {"argparse", "difflib", "email", "http", "multiprocessing", "xml", "zipfile"}

# A stand-in for a deferred module has no `__spec__`.
LISTING_DAEMON = """
import json, pathlib, sys
before, listing = set(sys.modules), pathlib.Path(sys.argv.pop())
from axd.main import main
main()
loaded = [name for name in set(sys.modules) - before if getattr(sys.modules[name], "__spec__", None)]
listing.write_text(json.dumps(loaded))
"""


def python(program):
    done = subprocess.run([sys.executable, "-I", "-Werror", "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_daemon_that_has_carried_mail_has_loaded_only_what_it_needs(machines, tmp_path):
    a, b, listing = machines.new("a"), machines.running("b"), tmp_path / "modules.json"
    daemon = a.serve(sys.executable, "-I", "-c", LISTING_DAEMON, listing)
    a.trust(b)
    b.trust(a)
    ann, bob = a.agent("ann"), b.agent("bob")
    bob.ax("send", "a/ann", "hello")
    ann.ax("reply", ann.ax("messages", "wait")["id"], "and to you")
    assert bob.ax("messages", "wait")["body"] == "and to you"
    daemon.terminate()
    assert daemon.wait() == 0

    loaded = set(json.loads(listing.read_text()))
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_")}
    assert {"sqlalchemy", "trio"} <= packages - sys.stdlib_module_names <= LIBRARIES
    assert not loaded & {*LARGE_STANDARD_MODULES, *footprint.RARELY_USED}
    dialects = {name.split(".")[2] for name in loaded if name.startswith("sqlalchemy.dialects.")}
    assert dialects - {"_typing"} == {"sqlite"}
    assert "sqlalchemy.orm" not in loaded
    assert "axd.archive.prune_schedule" not in loaded


def test_a_deferred_module_works_once_it_is_needed_however_it_was_imported():
    program = """
from axd import footprint
footprint.defer_rarely_used()
import bz2, importlib.metadata, sys
print("email" in sys.modules, "_bz2" in sys.modules)
from lzma import compress, decompress
import idna.core
print(bz2.decompress(bz2.compress(b"a")).decode(), decompress(compress(b"b")).decode())
print(idna.encode("\\xe9.example").decode(), importlib.metadata.metadata("trio")["Name"])
"""
    assert python(program) == ["False", "False", "a", "b", "xn--9ca.example", "trio"]


def test_long_docstrings_are_freed_and_their_functions_still_work():
    program = """
from axd import footprint
def greet():
    LONG
    return "hello"
footprint.load_large_libraries()
import sqlalchemy, trio
print(*(len(one.__doc__) for one in (greet, trio.run, sqlalchemy.Table, sqlalchemy.dialects.sqlite.base)))
print(max(map(len, greet.__code__.co_consts)), greet())
"""
    assert python(program.replace("LONG", repr("word " * 100))) == ["0", "0", "0", "0", "5", "hello"]
