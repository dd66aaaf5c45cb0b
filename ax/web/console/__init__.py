"""Serves the owner's console: the files in `static/`, and the calls that its pages make."""

from ax.web.console.routing import routes

__all__ = ["routes"]
