"""A link is a connection between two paired hosts. This package has its opening and its traffic."""
