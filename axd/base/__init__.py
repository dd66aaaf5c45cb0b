"""Holds what every layer of the daemon may use: settings, signals, paging and the rights of peers."""
