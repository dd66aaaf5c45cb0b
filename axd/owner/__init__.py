"""Shows the owner what happens on every host, and carries out the owner's pause."""
