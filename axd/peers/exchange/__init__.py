"""Exchanges records between two daemons: the outbox offers them, and the intake takes them."""
