"""Stand-ins play the part of a session in tests that do not need a real harness."""
