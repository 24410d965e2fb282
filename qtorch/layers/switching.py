"""Changing the backend of a whole model."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from qtorch.backends.base import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.layers.base import QuantumLayer


def quantum_layers(model: nn.Module) -> list[QuantumLayer]:
    """Every quantum layer inside `model`, itself included."""
    return [module for module in model.modules() if isinstance(module, QuantumLayer)]


def set_backend(model: nn.Module, backend: BackendLike) -> Backend:
    """Run every quantum layer inside `model` on `backend` from now on, and return the backend."""
    resolved = resolve_backend(backend)
    for layer in quantum_layers(model):
        layer.backend = resolved
    return resolved


@contextmanager
def use_backend(model: nn.Module, backend: BackendLike) -> Iterator[Backend]:
    """`set_backend` for the length of a `with` block, after which each layer has its own again."""
    before = [(layer, layer.backend) for layer in quantum_layers(model)]
    try:
        yield set_backend(model, backend)
    finally:
        for layer, own in before:
            layer.backend = own
