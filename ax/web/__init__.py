"""Serves the console and the door for programs over HTTP, for `ax web`.

It holds no key and opens no store. Each caller's secret is passed on to the daemon, which decides.
"""
