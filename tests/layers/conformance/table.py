"""Every layer that must behave like nn.Linear. A new layer, or a new path in one, adds a row."""

from functools import partial

import pennylane as qml
import pytest
import torch

import qtorch


def circuit(inputs, weights, gains):
    qml.AngleEmbedding(torch.tanh(inputs[..., :2] * gains), range(2), rotation="Y")
    qml.StronglyEntanglingLayers(weights, range(2))
    qml.CRX(inputs[..., 2], [1, 0])
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(0) @ qml.Y(1))]


class UserLayer(qtorch.TorchLayer):
    """A `TorchLayer` with what it leaves to its user: widths, a dtype and a device."""

    in_features, out_features = 3, 2
    dtype = property(lambda self: next(self.parameters()).dtype)

    def __init__(self, device=None, dtype=None, backend=None):
        qnode = qml.QNode(circuit, qml.device("default.qubit"))
        super().__init__(qnode, {"weights": (1, 2, 3), "gains": 2}, backend=backend)
        self.to(device=device or torch.empty(0).device, dtype=dtype)


LAYERS = {
    "fourier": partial(qtorch.FourierQNN, 1, depth=1),
    "fourier-sequential-groups": partial(
        qtorch.FourierQNN, 2, 4, layout="sequential", groups=2, depth=1, trainable_scales=True
    ),
    "fourier-five-qubits": partial(qtorch.FourierQNN, 5, 2, repeats=1, depth=1),
    "activation": partial(qtorch.QSPActivation, 2, 2),
    "kan-layer": partial(qtorch.QSPKANLayer, 3, 2, 2),
    "kan": partial(qtorch.QSPKAN, [2, 2, 1], 2),
    "kan-coherent": partial(qtorch.QSPKAN, [2, 1, 1], 1, coherent=True),
    "torch-layer": UserLayer,
}

#: Rows that differ from the others only on the default backend.
FAST_PATHS = {
    "activation-direct": partial(
        qtorch.QSPActivation, 2, 4, signal="direct", readout="plus", squash="clamp"
    ),
    "kan-layer-edge": partial(qtorch.QSPKANLayer, 3, 2, 3, mixing="edge", readout="probability"),
    "kan-layer-products": partial(qtorch.QSPKANLayer, 64, 64, 1, mixing="edge"),
    "kan-layer-blocks": partial(qtorch.QSPKANLayer, 3, 3, 12),
    "kan-layer-learned": partial(qtorch.QSPKANLayer, 3, 2, 2, mixing="learned"),
    "kan-layer-few-inputs": partial(qtorch.QSPKANLayer, 2, 129, 1),
    "kan-layer-wide": partial(qtorch.QSPKANLayer, 33, 33, 1, mixing="learned"),
    "fourier-nine-qubits": partial(qtorch.FourierQNN, 3, 2, repeats=3, depth=1),
}


def unless_users(layer, reason):
    """Skip a test in which `TorchLayer` must behave as PennyLane's does instead."""
    if isinstance(layer, qtorch.TorchLayer):
        pytest.skip(f"as PennyLane's TorchLayer, it {reason}")
    return layer


every_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
every_path = pytest.mark.parametrize(
    "make", (LAYERS | FAST_PATHS).values(), ids=list(LAYERS | FAST_PATHS)
)
