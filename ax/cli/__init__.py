"""Holds the `ax` commands. Each parses, makes a request and prints the answer. Rules are the daemon's."""
