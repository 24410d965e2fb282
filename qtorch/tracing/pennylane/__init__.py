"""PennyLane's tapes, operations and measurements as gates and readouts."""
