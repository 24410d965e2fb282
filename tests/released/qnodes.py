"""Users' circuits that stored files name. A pickle holds these names, so they must stay."""

import pennylane as qml
import torch
from torch import nn

import qtorch

FEATURES = 2


def entangling(inputs, weights):
    qml.AngleEmbedding(inputs, range(2))
    qml.StronglyEntanglingLayers(weights, range(2))
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


def several_bases(inputs, weights):
    qml.Hadamard("a")
    qml.RY(torch.arctan(inputs[..., 0]) * weights[0], "a")
    qml.CRX(inputs[..., 1], ["a", "b"])
    qml.IsingXY(weights[1], ["a", "b"])
    return [qml.expval(qml.X("a") @ qml.Y("b")), qml.probs("a"), qml.var(qml.Z("b"))]


def amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(2), normalize=True, pad_with=0.5)
    qml.BasicEntanglerLayers(weights, range(2))
    return qml.probs([1, 0])


def measuring(inputs, weights):
    qml.AngleEmbedding(inputs, [0, 1])
    qml.cond(qml.measure(0, reset=True), qml.RY, qml.RX)(weights[0], 1)
    qml.Toffoli([1, 0, 2])
    qml.CRY(weights[1], [1, 0])
    return qml.expval(qml.Z(0))


def branching(inputs, weights):
    (qml.RX if inputs[0] > 0 else qml.RY)(inputs[1], 0)
    qml.RY(weights[0] * weights[1], 0)
    return qml.expval(qml.Z(0))


def damped(inputs, weights):
    qml.AngleEmbedding(inputs * weights, range(2))
    qml.CNOT([0, 1])
    qml.AmplitudeDamping(0.2, 1)
    return qml.expval(qml.Z(1))


def entropy(inputs, weights):
    qml.AngleEmbedding(inputs * weights, range(2))
    qml.CNOT([0, 1])
    return qml.purity(0)


NOISELESS = {
    "entangling": (entangling, (2, 2, 3)),
    "several-bases": (several_bases, 2),
    "amplitudes": (amplitudes, (1, 2)),
    "measuring": (measuring, 2),
    "branching": (branching, 2),
}
CIRCUITS = NOISELESS | {"damped": (damped, 2), "entropy": (entropy, 2)}


def layer(name, device="default.qubit", layer_class=qtorch.TorchLayer, **options):
    function, shape = CIRCUITS[name]
    return layer_class(qml.QNode(function, qml.device(device, **options)), {"weights": shape})


class Hybrid(nn.Module):
    """Its circuit is a method, and reads a parameter of the model."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(2))
        qnode = qml.QNode(self.circuit, qml.device("default.qubit"))
        self.layer = qtorch.TorchLayer(qnode, {"weights": (1, 2, 3)})

    def circuit(self, inputs, weights):
        return entangling(inputs * self.gain, weights)

    def forward(self, x):
        return self.layer(x)


def dephasing(op, **_):
    qml.PhaseDamping(0.1, op.wires[0])


def is_rotation(op):
    return op.name in ("RX", "Rot")
