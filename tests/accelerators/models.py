"""Small models of each kind, by every route, which take rows of three features."""

import pennylane as qml
import torch
from torch import nn

import qtorch
from qtorch.backends import Simulator


def entangling(inputs, weights):
    qml.AngleEmbedding(inputs.sin(), range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def variance(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(2), pad_with=0.5)
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.var(qml.X(0) + qml.Z(1))


def damped(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.AmplitudeDamping(weights[0, 0, 0].sigmoid(), 0)
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.probs([0, 1])


def branching(inputs, weights):
    qml.RY(0.3 if weights.sum() > 0 else 0.4, 0)
    qml.RX(float(weights.detach().max()), 1)
    return entangling(inputs, weights)


def trained_observable(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.SpecialUnitary(weights[0, 0], 0)
    return qml.expval(qml.Hermitian(weights[1, :2, :2] + weights[1, :2, :2].T, 0))


def purity(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.purity([0])


def layer(function, device="default.qubit", **settings):
    qnode = qml.QNode(function, qml.device(device, wires=3))
    return qtorch.TorchLayer(qnode, {"weights": (2, 3, 3)}, **settings)


class WithQNode(nn.Module):
    """Its QNode reads one parameter as an argument, and one from the module."""

    def __init__(self):
        super().__init__()
        self.weights, self.gain = nn.Parameter(torch.rand(2, 3, 3)), nn.Parameter(torch.rand(3))
        self.circuit = qtorch.QNode(self.function, qml.device("default.qubit"))

    def function(self, inputs, weights, offset):
        qml.RY(offset, 0)
        return entangling(inputs * self.gain, weights)

    def forward(self, x):
        return torch.stack(self.circuit(x, self.weights, 0.25), -1).float()


class States(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return torch.view_as_real(self.inner.state(x))


def connector():
    from qiskit.circuit.library import real_amplitudes, z_feature_map
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    features, ansatz = z_feature_map(3), real_amplitudes(3)
    parameters = {"input_params": features.parameters, "weight_params": ansatz.parameters}
    network = EstimatorQNN(circuit=features.compose(ansatz), input_gradients=True, **parameters)
    return qtorch.TorchConnector(network)


#: Those that are exact, and that every transform takes.
PLAIN = {
    "TorchLayer": lambda: layer(entangling),
    "variance": lambda: layer(variance),
    "channel": lambda: layer(damped, "default.mixed"),
    "FourierQNN": lambda: qtorch.FourierQNN(3, 3, groups=3),
    "trainable scales": lambda: qtorch.FourierQNN(3, repeats=1, trainable_scales=True),
    "device noise": lambda: qtorch.FourierQNN(
        3, repeats=1, backend=Simulator(noise_model="Garnet")
    ),
    "QSPActivation": lambda: qtorch.QSPActivation(3),
    "QSPKAN": lambda: qtorch.QSPKAN([3, 4, 2]),
    "edges": lambda: qtorch.QSPKANLayer(3, 2, mixing="edge"),
    "learned mixing": lambda: qtorch.QSPKANLayer(3, 2, mixing="learned"),
}
MODELS = PLAIN | {
    "recorded": lambda: layer(branching, backend="simulator"),
    "trained observable": lambda: layer(trained_observable),
    "purity": lambda: layer(purity),
    "QNode": WithQNode,
    "TorchConnector": connector,
    "state": lambda: States(layer(entangling)),
    "Fourier state": lambda: States(qtorch.FourierQNN(3, repeats=1, trainable_scales=True)),
    "shots": lambda: layer(entangling, backend=Simulator(1000, seed=0)),
    "noisy shots": lambda: layer(damped, "default.mixed", backend=Simulator(100, seed=0)),
    "Fourier shots": lambda: qtorch.FourierQNN(3, repeats=1, backend=Simulator(100, seed=0)),
    "QSP shots": lambda: qtorch.QSPKAN([3, 2], backend=Simulator(100, seed=0)),
    "activation shots": lambda: qtorch.QSPActivation(3, backend=Simulator(100, seed=0)),
}


def built(name):
    torch.manual_seed(0)
    return MODELS[name]()
