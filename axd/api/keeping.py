"""Export, backup and prune."""
