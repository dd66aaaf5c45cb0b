"""The console on four real daemons with scripted agents, which `scripts/demo --web` opens.

`fleet` makes the hosts and removes them, `scene` gives them their mail and their agents, `roles` says what
each agent does, and `session` is the program that plays a role where Claude Code would run.
"""
