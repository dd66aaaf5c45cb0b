"""Holds the table of delivery states, and all that is committed together with a change of state."""
