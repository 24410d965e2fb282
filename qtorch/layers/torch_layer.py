"""A quantum layer as PennyLane's TorchLayer."""

from typing import Any

import pennylane as qml
from torch import Tensor, nn

from qtorch.backends.base import Backend
from qtorch.backends.pennylane import PennyLane
from qtorch.backends.resolve import BackendLike
from qtorch.circuits.base import Circuit
from qtorch.layers.base import QuantumLayer, refresh_weights


# qml.draw and qml.specs recognise a TorchLayer by the name of its class.
class TorchLayer(qml.qnn.TorchLayer):
    """Computes what `layer` computes, on a PennyLane device, from `layer`'s own parameters.

    PennyLane's class keeps a dictionary of weights that goes stale under `functional_call`,
    pruning or `load_state_dict(assign=True)`. This one reads them from the layer at each call.
    """

    def __init__(self, layer: QuantumLayer, device: BackendLike) -> None:
        nn.Module.__init__(self)
        self.layer = layer
        if device is None or (isinstance(device, Backend) and not isinstance(device, PennyLane)):
            raise TypeError(
                f"torch_layer needs a PennyLane device or its name, such as 'default.qubit', but "
                f"was given {device!r}. To run the layer there, use qtorch.set_backend."
            )
        self.backend = device if isinstance(device, PennyLane) else PennyLane(device)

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
        recorder = _WeightRecorder()
        no_rows = next(self.parameters()).new_empty(0, self.layer.in_features)
        self.layer._measure(no_rows, recorder)
        return {"weights": recorder.weights[0][0]}

    def __getattr__(self, name: str) -> Any:
        try:
            return nn.Module.__getattr__(self, name)
        except AttributeError:
            if name.startswith("__") or name in ("layer", "backend", "qnode"):
                raise
            return getattr(self.qnode, name)

    __setattr__ = nn.Module.__setattr__
    __repr__ = __str__ = nn.Module.__repr__


class _WeightRecorder(Backend):
    def __init__(self) -> None:
        self.weights: list[Tensor] = []

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        self.weights.append(weights)
        return inputs.new_zeros(*inputs.shape[:2], len(circuit.observables()))
