"""Keeping mail for the long run: export, verify, backup, restore and prune.

Prune writes, so it runs in the daemon. The other four are processes of their own (`jobs`), which
take no time from the daemon's, and two of which must work without one.
"""
