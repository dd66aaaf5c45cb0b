"""Serves the agent's commands as a few MCP tools, on the official SDK."""
