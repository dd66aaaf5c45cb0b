"""The daemon: the one process that opens the store, reads keys and talks to other hosts. Private to ax."""
