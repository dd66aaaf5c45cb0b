"""Serves the local socket, identifies each caller, and dispatches requests and queries. It holds no rule."""
