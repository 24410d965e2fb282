"""Each circuit once, as a PennyLane quantum function."""
