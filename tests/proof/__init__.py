"""These tests show that nothing accepted is lost or duplicated, and that no state is claimed early."""
