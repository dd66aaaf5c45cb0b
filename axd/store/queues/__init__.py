"""Stores queues and the leases that they grant, and the leases and joins of this host's takers."""
