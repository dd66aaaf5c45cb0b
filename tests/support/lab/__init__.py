"""The lab runs the real harnesses offline, against a scripted model."""
