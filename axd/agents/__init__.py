"""Sets up, lists, moves and removes mailboxes, and chooses the one that a request acts as."""
