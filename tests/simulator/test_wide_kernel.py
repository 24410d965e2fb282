"""The kernel whose lanes are amplitudes, against PennyLane's default.qubit."""

import random

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.simulator import engine, wide_launch
from qtorch.simulator.statevector.wide import cache_passes

GATES = [
    *(qml.RX, qml.RY, qml.RZ, qml.Rot, qml.X, qml.Hadamard, qml.CNOT, qml.CNOT, qml.CZ, qml.SWAP),
    *(qml.CRX, qml.CRY, qml.CRot, qml.IsingXX, qml.IsingYY, qml.IsingZZ, qml.Toffoli),
    *(qml.SingleExcitation, qml.DoubleExcitation),
]
REAL_GATES = [qml.RY, qml.CRY, qml.X, qml.CNOT, qml.SingleExcitation, qml.DoubleExcitation]


@pytest.fixture(autouse=True)
def always_wide(monkeypatch):
    """Every plan takes this kernel, in blocks so small that a narrow circuit has many passes."""
    monkeypatch.setattr(wide_launch, "ALWAYS_WIDE", 0)
    monkeypatch.setattr(cache_passes, "BLOCK_BYTES", 2**10)
    monkeypatch.setattr(cache_passes, "RUN_BYTES", 1)
    # A new executor has prepared nothing, so its kernels are made under these settings.
    monkeypatch.setattr(engine, "EXECUTORS", [type(each)() for each in engine.EXECUTORS])
    yield
    wide_launch._row_bytecode.cache_clear()
    torch.set_num_threads(1)


def pauli_word(draw, qubits):
    wires = draw.sample(range(qubits), draw.randint(1, min(qubits, 5)))
    return qml.pauli.PauliWord({wire: draw.choice("XYZ") for wire in wires}).operation()


def random_function(seed, qubits):
    def circuit(x, weights):
        draw = random.Random(seed)
        if seed % 5 == 0:
            wires = draw.sample(range(qubits), min(qubits, 2))
            qml.AmplitudeEmbedding(x[..., : 2 ** len(wires)], wires, normalize=True)
        kinds = REAL_GATES if seed % 4 == 1 else GATES
        for _ in range(draw.choice([4, 15, 50])):
            kind = draw.choice([each for each in kinds if each.num_wires <= qubits])
            angles = [
                x[..., draw.randrange(4)] if draw.random() < 0.3 else weights[draw.randrange(9)]
                for _ in range(kind.num_params)
            ]
            kind(*angles, wires=draw.sample(range(qubits), kind.num_wires))
        qml.RY(x[..., 0] * weights[0], 0)
        if seed % 3 == 0:
            return (qml.state(),)
        words = [pauli_word(draw, qubits) for _ in range(draw.choice([1, 12]))]
        matrix = torch.tensor([[1, 2j], [-2j, 0.5]], dtype=torch.complex128)
        measurements = [
            lambda: qml.probs(draw.sample(range(qubits), draw.randint(1, qubits))),
            lambda: qml.var(words[0]),
            lambda: qml.expval(qml.Hermitian(matrix.numpy(), qubits - 1)),
        ]
        for word in words:
            qml.QueuingManager.remove(word)
        mean = qml.expval(qml.dot([draw.uniform(-1, 1) for _ in words], words))
        return mean, *(each() for each in measurements if draw.random() < 0.5)

    return circuit


def step(qnode, x, weights):
    parts = [torch.view_as_real(y) if y.is_complex() else y for y in qnode(x, weights)]
    y = torch.cat([part.flatten().double() for part in parts])
    loss = (y * torch.arange(len(y)).cos()).sum()
    return y, *torch.autograd.grad(loss, [x, weights])


def problem(seed, qubits, dtype=torch.float64):
    torch.manual_seed(seed)
    x = torch.rand(*[3][: seed % 2], 4, dtype=dtype).add(0.1).requires_grad_()
    weights = torch.randn(9, dtype=dtype, requires_grad=True)
    given = random_function(seed, qubits), qml.device("default.qubit", wires=qubits)
    return qtorch.QNode(*given, backend="simulator"), qml.QNode(*given), x, weights


@pytest.mark.parametrize("seed", range(120))
def test_random_circuits(seed):
    ours, theirs, x, weights = problem(seed, [1, 3, 5, 8, 10, 11, 12][seed % 7])
    assert_close(step(ours, x, weights), step(theirs, x, weights), atol=1e-10, rtol=0)
    assert "PennyLane" not in repr(ours)
