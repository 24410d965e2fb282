"""Turning one call of a Python function into a circuit that can be replayed."""
