"""The programs that `scripts/simulate`, `scripts/chaos`, `scripts/fuzz` and `scripts/bench` run."""
