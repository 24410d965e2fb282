"""Networks as users write them, for `--model.network`."""

import numpy as np
import pennylane as qml
import torch
from torch import nn

import qtorch


def rotations(wires):
    @qml.qnode(qml.device("default.qubit", wires=wires))
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(wires))
        qml.BasicEntanglerLayers(weights, range(wires))
        return [qml.expval(qml.Z(wire)) for wire in range(wires)]

    return circuit, {"weights": (1, wires)}


class Hybrid(nn.Sequential):
    def __init__(self, in_features, out_features, width=2, dropout=0.0):
        quantum = qtorch.TorchLayer(*rotations(width))
        super().__init__(
            nn.Linear(in_features, width),
            quantum,
            nn.Dropout(dropout),
            nn.Linear(width, out_features),
        )


class Images(nn.Module):
    """PennyLane's own layer, a lazy one, and one logit that is squeezed."""

    def __init__(self):
        super().__init__()
        self.before = nn.Sequential(nn.Conv2d(1, 3, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2))
        self.quantum, self.after = qml.qnn.TorchLayer(*rotations(2)), nn.Linear(2, 1)

    def forward(self, images):
        return self.after(self.quantum(self.before(images))).squeeze()


class Careless(nn.Module):
    """Random constants outside the state dict, weights of three types, and lazy buffers."""

    def __init__(self, in_features, out_features, last=None):
        super().__init__()
        self.mixing = torch.randn(in_features, 4) + np.random.rand()
        self.phases = nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.gain = nn.Parameter(torch.ones(4, dtype=torch.float64))
        self.norm, self.after = nn.LazyBatchNorm1d(affine=False), nn.Linear(4, out_features)
        self.last = nn.Identity() if last is None else last()

    def forward(self, x):
        return self.last(self.after(self.norm((x @ self.mixing * self.phases).imag) * self.gain))


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.quantum = nn.Embedding(5, 1), qtorch.FourierQNN(1, 2)

    def forward(self, tokens):
        return 4 * self.quantum(torch.tanh(self.embedding(tokens).mean(1)))


def _mean_of_last(x, weights):
    qml.AngleEmbedding(x, range(2))
    qml.BasicEntanglerLayers(weights, range(2))
    return qml.expval(qml.Z(1))


_GLOBAL = qtorch.QNode(_mean_of_last, qml.device("default.qubit", wires=2))


class CallsGlobalQNode(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.before, self.after = nn.Linear(in_features, 2), nn.Linear(1, out_features)
        self.weights = nn.Parameter(torch.rand(1, 2))

    def forward(self, x):
        return self.after(self.measure(self.before(x))[:, None].to(x.dtype))

    def measure(self, angles):
        return _GLOBAL(angles, self.weights)


class HoldsQNode(CallsGlobalQNode):
    def __init__(self, in_features, out_features):
        super().__init__(in_features, out_features)
        self.qnode = qml.QNode(_mean_of_last, qml.device("default.qubit", wires=2))

    def measure(self, angles):
        return self.qnode(angles, self.weights)
