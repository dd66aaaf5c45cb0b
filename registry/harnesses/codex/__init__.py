"""Finds and wakes Codex threads, whether they run in its shared daemon or in a process of their own."""
