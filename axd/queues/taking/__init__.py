"""Is the side of a taker's host, which takes tasks, keeps their leases, and wakes the agents that joined."""
