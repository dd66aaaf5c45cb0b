"""ax as a new user gets it: from a wheel, a Git URL or a fresh clone. These tests need a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[3]
# Read before the fixtures replace HOME, since pip's settings and cache are there.
REAL_HOME = os.path.expanduser("~")
UV = os.environ.get("UV")


def run(*command, **env):
    env = os.environ | {"HOME": REAL_HOME} | env
    done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(programs, action, *arguments):
    """Use uv where the scripts do, since it is many times faster. The demo's test always covers pip."""
    if UV:
        run(UV, "pip", action, "--python", programs / "python", *arguments)
    else:
        run(programs / "pip", action, "--yes" if action == "uninstall" else "--no-compile", *arguments)


def wheel(folder):
    """Built from the source archive, so that a file missing from either one shows."""
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Of a new environment. Its dependencies are installed once, with whichever copy of ax comes first."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def git_url(folder):
    needs.program("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_needs_nothing_from_the_checkout(machines, tmp_path, programs, source):
    pip(programs, "uninstall", "ax-relay")
    pip(programs, "install", source(tmp_path / "dist"))
    assert run(programs / "python", "-c", "import axd; print(axd.__file__)").startswith(str(programs.parent))

    a = machines.new("a", fresh=True, bin=programs)
    ann, bob = a.agent("ann"), a.agent("bob")
    assert bob.ax("messages", "fetch", ann.ax("send", "bob", "hello")["id"])["body"] == "hello"
    assert a.sh("axd --version").returncode == 0
    error = a.fails("hub", "add", "fleet", "--postgres", "postgresql://ax@127.0.0.1:1/ax")
    assert (error["code"], "[postgres]" in error["hint"]) == ("missing_extra", True)


def test_the_demo_sets_itself_up_in_a_fresh_clone(tmp_path):
    clone = tmp_path / "a fresh clone"
    run(needs.program("git"), "clone", ROOT, clone)
    # A user may have only pip. Told not to, it skips compiling the many modules that the demo never loads.
    env = {"PYTHON": os.path.realpath(sys.executable), "UV": "", "PIP_COMPILE": "false"}
    assert "# Done." in run(clone / "scripts" / "demo", **env)
    assert run("git", "-C", clone, "status", "--porcelain") == ""
