"""Who can be addressed: names, addresses, `agent.ax.toml`, sessions and callers. Private to ax."""
