"""Resolving a `backend=` argument to a `Backend`."""

from typing import TYPE_CHECKING, TypeAlias, Union

from qtorch.backends.backend import Backend
from qtorch.backends.simulator import Simulator

if TYPE_CHECKING:
    import pennylane as qml

BackendLike: TypeAlias = Union[Backend, "qml.devices.Device", str, None]


def resolve_backend(backend: BackendLike) -> Backend:
    """None is the simulator; a PennyLane device or its name is wrapped in `PennyLane`."""
    if backend is None or backend == "simulator":
        return Simulator()
    if isinstance(backend, Backend):
        return backend
    from qtorch.backends.pennylane import PennyLane

    return PennyLane(backend)
