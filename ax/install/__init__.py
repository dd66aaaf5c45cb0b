"""Put ax into a harness's settings, and take it out again: the skill, the MCP server, hooks and rules.

Each harness's module says what is wanted. `planning` works out the edits, and how to undo them.
"""

from ax.install.changes import Change, InstallError
from ax.install.planning import HARNESSES, Plan, installed, installer, obstacles, plan

__all__ = ["HARNESSES", "Change", "InstallError", "Plan", "installed", "installer", "obstacles", "plan"]
