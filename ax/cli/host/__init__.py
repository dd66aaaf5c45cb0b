"""Holds the commands that set up this host: its daemon, peers, hubs, harnesses and shell."""
