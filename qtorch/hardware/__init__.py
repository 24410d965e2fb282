"""From a traced circuit to the programs that a device runs, and back to values."""
