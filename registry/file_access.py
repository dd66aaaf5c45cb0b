"""Decides which files an agent's command may read or write.

`ax install` lets agent commands run outside a harness's sandbox, so ax must not become a way round it.
"""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from registry import harnesses

# Whoever writes to one of these can have code run, or change what a harness allows.
_SETTINGS = (".git", *harnesses.SETTINGS)


class OutOfBounds(Exception):
    pass


def check(path: Path, workspace: Path, private: Iterable[Path]) -> None:
    """Raise `OutOfBounds` unless an agent may touch `path`. Links in all paths must be resolved already."""
    for folder in private:
        if Path(str(path).lower()).is_relative_to(str(folder).lower()):  # macOS ignores letter case.
            raise OutOfBounds(f"{path} is in {folder}, which agent commands never touch.")
    temporary = [Path(os.path.realpath(folder)) for folder in (tempfile.gettempdir(), "/tmp")]
    for top in (workspace, *temporary):
        if path.is_relative_to(top):
            # Only the part below `top` is checked, because Claude Code keeps its worktrees under `.claude`.
            below = f"/{path.relative_to(top)}/".lower()
            if settings := [name for name in _SETTINGS if f"/{name}/" in below]:
                raise OutOfBounds(f"{path} is part of {min(settings)}, which agent commands never touch.")
            return
    raise OutOfBounds(f"{path} is outside this session's folder, {workspace}, and the temporary folder.")
