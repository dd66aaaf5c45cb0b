"""Draws `ax top`, the owner's live view of every agent."""
