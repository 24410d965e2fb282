"""The one way from a quantum function's call to a backend."""
