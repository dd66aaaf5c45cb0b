"""Makes requests of the daemon for the front ends: the command line, the screens, MCP and `Client`."""
