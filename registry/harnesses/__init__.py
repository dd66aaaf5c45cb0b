"""Find, identify and wake the sessions of coding agents: one module a harness, behind one interface."""

from registry.harnesses.combined import NAMES, SETTINGS, Harnesses, canonical
from registry.harnesses.interface import HarnessError, NoticeUpdate, Session, Unreachable

__all__ = [
    "NAMES",
    "SETTINGS",
    "HarnessError",
    "Harnesses",
    "NoticeUpdate",
    "Session",
    "Unreachable",
    "canonical",
]
