"""Looks after mail in the long run: export, verify, backup, restore and prune.

Prune writes to the store, so it runs in the daemon. The other four run in processes of their own
(`axd/archive_jobs.py`), so that they take none of the daemon's time and verify and restore work without one.
"""
