"""The models in tests/fixtures/pickled-layers-v2, and the script that stored them.

Run it for a new format only, with that release installed: old files must keep opening.

python -m tests.released.models FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

import pennylane as qml
import torch
from torch import nn

import qtorch
from qtorch import QSPKAN, FourierQNN, QSPActivation, QSPKANLayer
from qtorch.backends import Emulator, IonQ, IonQEmulator, PennyLane, Simulator
from tests.released import qnodes
from tests.released.layers import evaluate
from tests.released.qnodes import layer


def on(backend, model):
    qtorch.set_backend(model, backend)
    return model


def noise_model():
    return qml.NoiseModel({qml.BooleanFn(qnodes.is_rotation): qnodes.dephasing})


def with_own_shots():
    qnode = qml.QNode(qnodes.entangling, qml.device("default.qubit"), shots=300)
    return qtorch.TorchLayer(qnode, {"weights": (1, 2, 3)})


MODELS = {
    **{name: lambda name=name: layer(name) for name in qnodes.NOISELESS},
    "damped": lambda: layer("damped", "default.mixed", wires=2),
    "entropy": lambda: layer("entropy"),
    "lightning": lambda: layer("entangling", "lightning.qubit", wires=2),
    "own-shots": with_own_shots,
    "method": qnodes.Hybrid,
    "accelerated": lambda: qtorch.accelerate(
        nn.Sequential(nn.Linear(2, 2), layer("entangling", layer_class=qml.qnn.TorchLayer))
    ),
    "built-in": lambda: nn.Sequential(
        QSPActivation(2),
        FourierQNN(2, 2, trainable_scales=True),
        QSPKANLayer(2, 2, 3, mixing="learned"),
        QSPKAN([2, 2, 2], 2),
        QSPKAN([2, 2, 1], 2, coherent=True),
    ),
    "on-shots": lambda: on(Simulator(shots=200, seed=3), layer("entangling")),
    "on-noise-model": lambda: on(Simulator(noise_model=noise_model()), layer("entangling")),
    "on-device-noise": lambda: on(Simulator(noise_model="Garnet"), FourierQNN(2, repeats=1)),
    "on-pennylane": lambda: on(PennyLane("lightning.qubit"), FourierQNN(2, repeats=1)),
    "on-emulator": lambda: on(Emulator("Garnet", seed=1), layer("entangling")),
    "on-ionq-emulator": lambda: on(IonQEmulator(seed=2), QSPActivation(2)),
}


def store(folder):
    folder.mkdir(parents=True)
    expected = {}
    for name, build in MODELS.items():
        torch.manual_seed(0)
        model, x = build().double(), torch.randn(5, qnodes.FEATURES, dtype=torch.float64)
        # Users save layers that have run, with whatever running leaves in them.
        evaluate(model, x)
        torch.save(model, folder / f"{name}.pt")
        torch.manual_seed(1)
        expected[name] = {"x": x, "state": model.state_dict()} | evaluate(model, x)
    torch.save(expected, folder / "expected.pt")
    store_on_braket(folder / "on-braket.pt")


def store_on_braket(file):
    """A layer that has not run, without the name of this machine or of a folder on it."""
    with (
        mock.patch("socket.gethostname", return_value="elsewhere"),
        mock.patch.object(Path, "absolute", lambda path: path),
    ):
        torch.save(FourierQNN(1, backend=IonQ(max_cost=10, journal="journal")), file)


if __name__ == "__main__":
    store(Path(sys.argv[1]))
