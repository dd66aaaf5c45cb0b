"""The benchmark. Only `scripts/bench` runs it, inside the namespaces that keep it from everything else."""
