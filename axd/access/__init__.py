"""Issues, checks and revokes the secrets with which browsers and programs call through `ax web`."""
