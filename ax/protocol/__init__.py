"""Holds the contract between clients and the daemon: requests, results, errors, limits and paths.

It is private to ax. Every command imports it, so it keeps to modules that load quickly.
"""

VERSION = "0.4.0"
