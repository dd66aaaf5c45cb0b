"""Holds the queries about this host's mailboxes and about the other hosts that it knows."""
