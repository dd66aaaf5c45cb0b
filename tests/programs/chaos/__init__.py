"""The chaos run sends mail and tasks through a real fleet, while it kills processes and cuts links."""
