"""The simulation runs real daemons in one process, through days of seeded mail and faults."""
