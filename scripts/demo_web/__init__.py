"""The console on four real daemons with scripted agents, which `scripts/demo --web` opens.

`fleet` makes the hosts, `scene` gives them their mail and their agents, and `janitor` removes them. `roles`
says what each agent does, and `session` is the program that plays a role where Claude Code would run.
"""
