"""Finds and wakes Claude Code sessions, through their session records and inbox sockets."""
