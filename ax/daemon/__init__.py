"""Dials, starts and stops the daemon's process, runs its long jobs, and installs its service."""
