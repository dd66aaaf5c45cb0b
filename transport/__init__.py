"""Finds, pairs and links hosts, and moves bytes between them. It knows nothing of mailboxes or SQL.

The daemon starts from `network.Network`. This package is private to ax.
"""
