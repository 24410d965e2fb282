"""The programs in tests/fixtures/programs-v2.json, and the script that stored their hashes.

A journal knows a task by its programs. If they changed, an interrupted run would pay again.
Run the script for a new format only, with that release installed.

python -m tests.released.programs FILE
"""

import hashlib
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pennylane as qml
import torch

import qtorch
from qtorch import QSPKAN, FourierQNN, QSPActivation, QSPKANLayer
from tests.released import qnodes


def controlled_ansatz(weights, wires):
    for wire, (angle, other) in zip(wires, weights, strict=True):
        qml.Hadamard(wire)
        qml.CRX(angle, [wire, (wire + 1) % len(wires)])
        qml.RY(other, wire)


BUILT_IN = {
    "fourier": partial(FourierQNN, 1, depth=1),
    "fourier-linear": partial(FourierQNN, 2, 2, encoding="linear", repeats=1, depth=2),
    "fourier-ternary": partial(FourierQNN, 1, encoding="ternary", layout="sequential", depth=1),
    "fourier-golomb": partial(FourierQNN, 1, encoding="golomb", repeats=3, depth=1),
    "fourier-groups": partial(FourierQNN, 2, 4, layout="sequential", groups=2, depth=1),
    "fourier-scales": partial(FourierQNN, 1, depth=1, trainable_scales=True),
    "fourier-template": partial(FourierQNN, 2, 2, repeats=1, ansatz=qml.BasicEntanglerLayers),
    "fourier-function": partial(FourierQNN, 1, ansatz=controlled_ansatz, ansatz_shape=(2, 2)),
    "activation": partial(QSPActivation, 2, 3),
    "activation-direct": partial(QSPActivation, 2, 4, signal="direct", readout="plus"),
    "activation-probability": partial(QSPActivation, 2, 2, readout="probability"),
    "kan-layer-hadamard": partial(QSPKANLayer, 3, 2, 2),
    "kan-layer-learned": partial(QSPKANLayer, 3, 2, 2, mixing="learned"),
    "kan-layer-edge": partial(QSPKANLayer, 2, 2, 2, mixing="edge", readout="probability"),
    "kan-layer-direct-sum": partial(QSPKANLayer, 3, 2, 2, circuit="direct-sum"),
    "kan-layer-edge-sum": partial(QSPKANLayer, 2, 2, 2, mixing="edge", circuit="direct-sum"),
    "kan": partial(QSPKAN, [2, 2, 1], 2),
    "kan-coherent-hadamard": partial(QSPKAN, [2, 1, 1], 1, coherent=True),
    "kan-coherent-learned": partial(QSPKAN, [2, 1, 1], 1, coherent=True, mixing="learned"),
    "kan-coherent-edge": partial(QSPKAN, [2, 1, 1], 1, coherent=True, mixing="edge"),
}
LAYERS = BUILT_IN | {f"qnode-{name}": partial(qnodes.layer, name) for name in qnodes.NOISELESS}
#: A device and a number of rows: each row is measured itself, or most layers interpolate.
CALLS = [("Forte-1", 1), ("Garnet", 30)]


class Recorder(qtorch.backends.PlannedBackend):
    """Hashes the programs that it is asked for, and answers with fixed numbers."""

    def __init__(self, device):
        super().__init__()
        self.spec = qtorch.backends.Emulator(device).device_spec
        self.digest = hashlib.sha256()

    @property
    def device_spec(self):
        return self.spec

    def measure(self, batches):
        for task in (task for batch in batches for task in batch.tasks()):
            self.digest.update(b"task")
            for program in task.programs:
                gates = [[gate.name, *gate.wires, gate.angle] for gate in program.gates]
                self.digest.update(json.dumps(gates).encode())
        shapes = [(batch.size, batch.packing.circuit.num_outputs) for batch in batches]
        return [0.3 * np.sin(np.arange(np.prod(shape))).reshape(shape) for shape in shapes]


def waves(*shape):
    """Numbers that depend on no random generator."""
    return torch.arange(1, np.prod(shape) + 1, dtype=torch.float64).sin().reshape(shape)


def program_hash(name, device, rows):
    """Of all that a forward and a backward pass send."""
    layer = LAYERS[name]().double()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(waves(*parameter.shape))
    recorder = qtorch.set_backend(layer, Recorder(device))
    features = getattr(layer, "in_features", qnodes.FEATURES)
    layer(waves(rows, features).requires_grad_()).sum().backward()
    return recorder.digest.hexdigest()[:16]


if __name__ == "__main__":
    hashes = {name: [program_hash(name, *call) for call in CALLS] for name in LAYERS}
    Path(sys.argv[1]).write_text(json.dumps(hashes, indent=1) + "\n")
