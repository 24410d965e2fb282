"""A quantum layer as PennyLane's TorchLayer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pennylane as qml
from torch import Tensor, nn

from qtorch._torch import refresh_weights
from qtorch.backends.backend import Backend
from qtorch.backends.pennylane import PennyLane
from qtorch.backends.resolve import BackendLike
from qtorch.tracing.pennylane.originals import PennyLaneLayer

if TYPE_CHECKING:
    from qtorch.layers.quantum_layer import QuantumLayer


# qml.draw and qml.specs recognise a TorchLayer by the name of its class.
class TorchLayer(PennyLaneLayer):
    """Computes what `layer` computes, on a PennyLane device, from `layer`'s own parameters.

    PennyLane's class keeps a dictionary of weights that goes stale under `functional_call`,
    pruning or `load_state_dict(assign=True)`. This one reads them from the layer at each call.
    """

    def __init__(self, layer: QuantumLayer, device: BackendLike) -> None:
        nn.Module.__init__(self)
        self.layer = layer
        backend = device if isinstance(device, Backend | None) else PennyLane(device)
        if not isinstance(backend, PennyLane):
            raise TypeError(
                f"torch_layer needs a PennyLane device or its name, such as 'default.qubit', but "
                f"was given {device!r}. To run the layer there, use qtorch.set_backend."
            )
        self.backend = backend

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer.run_on(self.backend, inputs)

    @property
    def qnode(self) -> qml.QNode:
        """The layer's circuit as a QNode of `(inputs, weights)`."""
        return self.backend.qnode(self.layer.quantum_circuit)

    @property
    def qnode_weights(self) -> dict[str, Tensor]:
        """The weights of the first of the layer's circuits."""
        refresh_weights(self.layer)
        no_rows = self.weights.new_empty(0, self.layer.in_features)
        return {"weights": self.layer.before(no_rows)[1][0]}

    @property
    def weights(self) -> nn.Parameter:
        """The layer's own parameter that those weights come from."""
        return next(self.layer.parameters())

    def __getattr__(self, name: str) -> Any:
        try:
            return nn.Module.__getattr__(self, name)
        except AttributeError:
            if name.startswith("__") or name in ("layer", "backend", "qnode"):
                raise
            return getattr(self.qnode, name)

    __setattr__ = nn.Module.__setattr__
    __repr__ = __str__ = nn.Module.__repr__
