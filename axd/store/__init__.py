"""The SQLite store: its schema, its migrations, the single writer, and queries by subject.

Queries take a `Transaction` and hold no rules.
"""
