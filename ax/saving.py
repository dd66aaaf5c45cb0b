"""Keeps a client of ax 0.1 or 0.2 working when ax is upgraded while it runs, as `ax mcp` often does.

Such a client imports this module only when it first saves a message's files. New code uses `ax.calls`.
"""

from ax.calls.saving import files_to as attachments_to

__all__ = ["attachments_to"]
