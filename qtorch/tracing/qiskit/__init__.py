"""Qiskit's circuits and neural networks as gates and readouts. Only `TorchConnector` loads this."""
