"""Keeps one link to each trusted host, and dials again when that link is lost."""
