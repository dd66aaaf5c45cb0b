"""Holds the full-screen parts, which are built on Textual. Only the commands that draw import this."""
