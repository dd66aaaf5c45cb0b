"""The local API: one handler a request. Every rule that a client meets lives here or below."""
