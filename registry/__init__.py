"""Knows who can be addressed: it parses names and addresses, and finds and wakes agents' sessions.

This package is private to ax.
"""
