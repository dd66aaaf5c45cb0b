"""Shares work: each task of a queue goes to one taker at a time, under a lease that its host grants."""
