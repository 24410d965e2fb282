"""Circuits on any PennyLane device, through TorchLayer."""

import pennylane as qml
import torch
from torch import Tensor

from qtorch.backends.base import Backend
from qtorch.circuits.base import Circuit


class PennyLane(Backend):
    def __init__(self, device, shots=None, *, diff_method="best"):
        self.device, self.shots, self.diff_method = device, shots, diff_method

    def qnode(self, circuit: Circuit) -> qml.QNode:
        def quantum_function(inputs, weights):
            return circuit(inputs, weights)

        device = self.device
        if isinstance(device, str):
            device = qml.device(device, wires=circuit.num_wires)
        node = qml.QNode(quantum_function, device, diff_method=self.diff_method, shots=self.shots)
        backprop = device.name == "default.qubit" and not self.shots and self.diff_method == "best"
        return node if backprop else qml.transforms.broadcast_expand(node)

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        if not len(inputs):
            empty = inputs.sum(-1, keepdim=True) + weights.sum()
            return empty.expand(-1, -1, len(circuit.observables()))
        layer = qml.qnn.TorchLayer(self.qnode(circuit), {"weights": (0,)})
        results = []
        for rows, layer.qnode_weights["weights"] in zip(inputs.unbind(1), weights, strict=True):
            results.append(layer(rows))
        return torch.stack(results, 1)
