"""The means to check that nothing accepted is lost or duplicated, and that no state is claimed early."""
