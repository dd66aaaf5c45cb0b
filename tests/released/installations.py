"""Real installations of ax's releases, made from Git history, which can be upgraded to the checkout.

Each is a virtual environment of its own that borrows the dependencies of the one that runs the tests.
"""

import compileall
import fcntl
import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

from tests.support import needs

COMMITS = {"0.1": "7a6e871", "0.2": "836c906"}
CHECKOUT = "checkout"

_ROOT = Path(__file__).parents[2]
_RELEASED_PACKAGES = ("ax", "axd", "crypto", "registry", "transport")
_PACKAGES = (*_RELEASED_PACKAGES, "ax_platform")
_SCRIPT = "#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"
_LOCATE = """
import importlib.util, json, sys, ax.protocol
print(json.dumps([ax.protocol.VERSION, [importlib.util.find_spec(name).origin for name in sys.argv[1:]]]))
"""


class Sources:
    """The compiled files of each release and of the checkout, in a folder that test workers may share."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def of(self, release):
        source, partial = self._folder / release, self._folder / f"{release}.{os.getpid()}"
        with open(self._folder / f"{release}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not source.exists():
                partial.mkdir(exist_ok=True)
                if release == CHECKOUT:
                    _copy_checkout(partial)
                else:
                    _unpack(release, partial)
                assert compileall.compile_dir(partial, quiet=1)
                partial.rename(source)
        return source


class Installation:
    def __init__(self, folder, sources, release):
        self.release = release
        self.bin = folder / "bin"
        self.python = self.bin / "python"
        self._sources = sources
        self._site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        venv.create(folder, symlinks=True)
        # Python reads no .pth file in a folder that one names, so the editable install stays out of sight.
        borrowed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
        (self._site / "dependencies.pth").write_text("\n".join(borrowed))
        assert self._install(release) == f"{release}.0"

    def upgrade(self):
        """Replace the release with the checkout as pip would, so that none of the old files is left."""
        for path in self._installed:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        self._install(CHECKOUT)

    def _install(self, release):
        """Return the version that runs, having checked that it runs from these files."""
        source = self._sources.of(release)
        packages = _PACKAGES if release == CHECKOUT else _RELEASED_PACKAGES
        self._installed = [
            shutil.copytree(source / name, self._site / name, copy_function=os.link) for name in packages
        ]
        for name, entry in tomllib.loads((source / "pyproject.toml").read_text())["project"][
            "scripts"
        ].items():
            module, function = entry.split(":")
            script = self.bin / name
            script.write_text(_SCRIPT.format(python=self.python, module=module, function=function))
            script.chmod(0o755)
            self._installed.append(script)
        located = subprocess.check_output([self.python, "-c", _LOCATE, *packages], env={}, cwd="/")
        version, origins = json.loads(located)
        assert origins == [str(self._site / name / "__init__.py") for name in packages]
        return version


def _git(*arguments):
    return subprocess.run([needs.program("git"), "-C", _ROOT, *arguments], capture_output=True)


def _unpack(release, folder):
    archive = _git("archive", COMMITS[release], "pyproject.toml", *_RELEASED_PACKAGES)
    if archive.returncode:
        cause = archive.stderr.decode().strip()
        needs.missing(f"ax {release} is commit {COMMITS[release]}, which needs a full clone ({cause})")
    subprocess.run([needs.program("tar"), "-x", "-C", folder], input=archive.stdout, check=True)


def _copy_checkout(folder):
    """Git chooses the files, because a moved package leaves a cache folder that Python would still import."""
    listed = _git(
        "ls-files", "-z", "--cached", "--others", "--exclude-standard", "pyproject.toml", *_PACKAGES
    )
    listed.check_returncode()
    for name in os.fsdecode(listed.stdout).split("\0"):
        if (_ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(_ROOT / name, folder / name)
