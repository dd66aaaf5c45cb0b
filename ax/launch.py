"""Keeps a client of ax 0.1 or 0.2 working when ax is upgraded while it runs, as `ax mcp` often does.

Such a client imports this module only when it has to start or stop the daemon. New code uses `ax.daemon`.
"""

from ax.daemon.launch import start, stop

__all__ = ["start", "stop"]
