"""Wakes, launches and resumes agents when the owner says so."""
