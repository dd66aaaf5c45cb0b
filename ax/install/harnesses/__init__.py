"""Says what each harness needs. Each module is named for its harness, and is loaded by that name."""
