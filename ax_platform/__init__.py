"""Holds all that differs between operating systems, so that no other package has to ask which one it runs on.

`system` picks the modules for this operating system, and is what callers import. `processes` and `network`
build on it for the daemon. `for_hook` has the few calls that `ax-hook` makes, and `readiness` the one that
every command does.
"""
