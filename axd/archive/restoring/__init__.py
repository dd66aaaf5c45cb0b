"""Restores a backup: it prepares a draft, carries over what must not go back in time, and swaps it in."""
