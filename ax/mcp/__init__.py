"""`ax mcp`: the agent commands as a few tools, on the official SDK."""
