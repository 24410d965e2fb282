"""Whole training steps of models that call QNodes, under `qtorch.patch()` and without it."""

import contextlib
import importlib.util
from collections.abc import Iterable
from functools import partial

import torch
from torch import nn

from benchmarks.circuits import WORKLOADS, every_z, step
from benchmarks.harness import Case

#: Public models, restated. They are timed where this file lies beside the checkout.
MODELS = WORKLOADS.with_name("models.py")


class RowLoop(nn.Module):
    """A classifier that uploads one row three times, gate by gate, and loops over its batch."""

    def __init__(self):
        import pennylane as qml

        super().__init__()
        self.scale, self.shift = (nn.Parameter(torch.rand(3, 3)) for _ in range(2))

        @qml.qnode(qml.device("default.qubit", wires=3))
        def circuit(row, scale, shift):
            for factors, offsets in zip(scale, shift, strict=True):
                for wire in range(3):
                    qml.RY(factors[wire] * row[wire] + offsets[wire], wire)
                qml.CZ([0, 1])
                qml.CZ([1, 2])
            return qml.probs(0)

        self.circuit = circuit

    def forward(self, x):
        return torch.stack([self.circuit(row, self.scale, self.shift) for row in x])


class Recurrent(nn.Module):
    """A cell whose state is a circuit's means, which is called once for each time step."""

    def __init__(self):
        import pennylane as qml

        super().__init__()
        self.mix, self.weights = nn.Linear(6, 5), nn.Parameter(torch.rand(2, 5, 3))

        @qml.qnode(qml.device("lightning.qubit", wires=5))
        def cell(angles, weights):
            qml.AngleEmbedding(angles, range(5), rotation="Y")
            qml.StronglyEntanglingLayers(weights, range(5))
            return every_z(qml, 5)

        self.cell = cell

    def forward(self, series):
        state = series.new_zeros(len(series), 5)
        for column in series.split(1, 1):
            angles = self.mix(torch.cat([state, column], 1))
            state = torch.stack(self.cell(angles, self.weights), 1).float()
        return state


class Autoencoder(nn.Module):
    """Compresses a state of six qubits, judged by the purity of the qubits that it discards."""

    def __init__(self):
        import pennylane as qml

        super().__init__()
        self.first, self.rest = nn.Parameter(torch.rand(6)), nn.Parameter(torch.rand(4, 5, 2))

        @qml.qnode(qml.device("default.qubit", wires=6))
        def encoder(amplitudes, first, rest, discarded):
            qml.AmplitudeEmbedding(amplitudes, range(6), normalize=True)
            qml.SimplifiedTwoDesign(first, rest, range(6))
            return qml.purity(discarded)

        self.encoder = encoder

    def forward(self, x):
        return 1 - self.encoder(x, self.first, self.rest, discarded=[4, 5])


OWN = {
    "loop over rows": (RowLoop, partial(torch.rand, 16, 3)),
    "recurrent cell": (Recurrent, partial(torch.rand, 8, 6)),
    "autoencoder": (Autoencoder, partial(torch.rand, 32, 64)),
}


def public():
    spec = importlib.util.spec_from_file_location("models", MODELS)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.MODELS


def training_step(patched, name):
    import qtorch

    kind, new_batch = OWN.get(name) or public()[name]
    torch.manual_seed(0)
    with qtorch.patch() if patched else contextlib.nullcontext():
        model = kind()
    optimiser, first = torch.optim.Adam(model.parameters(), 1e-3), []

    def train():
        optimiser.zero_grad()
        outputs = model(new_batch())
        outputs.square().mean().backward()
        optimiser.step()
        if not first:
            first.append(outputs.detach())
        return first[0]

    return train


def one_row(kind):
    import pennylane as qml

    import qtorch

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(4))
        qml.StronglyEntanglingLayers(weights, range(4))
        return qml.expval(qml.Z(0)) if kind == "one mean" else every_z(qml, 4)

    qnode, weights = qtorch.QNode(circuit, qml.device("default.qubit")), torch.rand(2, 4, 3)
    weights.requires_grad_()
    models = {
        "one mean": lambda x: qnode(x, weights),
        "four means": lambda x: torch.stack(qnode(x, weights)),
        "layer": qtorch.TorchLayer(qnode, {"weights": weights.shape}),
        "linear": nn.Linear(4, 4),
    }
    return step(models[kind], torch.rand(4))


def cases() -> Iterable[Case]:
    kinds = {
        "nn.Linear": "linear",
        "QNode, one mean": "one mean",
        "QNode, four means, stacked": "four means",
        "TorchLayer, four means": "layer",
    }
    yield Case("One row", "4 qubits", {name: partial(one_row, k) for name, k in kinds.items()})

    tables = {"Public models": public() if MODELS.exists() else {}, "Other models": OWN}
    for table, models in tables.items():
        for name in models:
            pair = {"qtorch": True, "PennyLane": False}
            contenders = {k: partial(training_step, patched, name) for k, patched in pair.items()}
            yield Case(table, name, contenders, 2e-4)
