"""Simulating a circuit without noise, as a state vector."""
