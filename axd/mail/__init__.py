"""Sends, reads, awaits and searches messages."""
