"""Waking an agent at the owner's word."""
