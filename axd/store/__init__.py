"""Holds the SQLite store: its schema, its migrations, the single writer, and the queries by subject.

A query takes a `Transaction`, and holds no rule about what may happen.
"""
