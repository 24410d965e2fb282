"""The kernel whose lanes are amplitudes, against PennyLane's default.qubit."""

import os
import random
import subprocess
import sys

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import qtorch
from qtorch.simulator import engine, launch, limits, wide_launch
from qtorch.simulator.kept_states import KeptStates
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
    monkeypatch.setattr(wide_launch, "KEPT_STATES", KeptStates())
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


@pytest.mark.parametrize("seed", range(200, 212))
def test_float32(seed):
    ours, theirs, x, weights = problem(seed, 10, torch.float32)
    expected = step(theirs, x.double(), weights.double())
    assert_close(step(ours, x, weights), expected, atol=5e-5, rtol=0, check_dtype=False)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("seed", range(300, 310))
def test_threads_and_short_calls_repeat_bit_for_bit(monkeypatch, seed, threads):
    monkeypatch.setattr(launch, "WORK_PER_CALL", 300)
    monkeypatch.setattr(launch, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(wide_launch, "PASS_WORK_PER_THREAD", 1)
    torch.set_num_threads(threads)
    ours, theirs, x, weights = problem(seed, 12 if seed % 3 else 7)
    found = step(ours, x, weights)
    assert_close(found, step(theirs, x, weights), atol=1e-10, rtol=0)
    assert_close(step(ours, x, weights), found, atol=0, rtol=0)


def fourier_layer():
    layer = qtorch.FourierQNN(6, 4, groups=2, trainable_scales=True).double()
    x = torch.rand(3, 6, dtype=torch.float64, requires_grad=True)
    return layer, x


def test_copies_have_their_own_weights():
    layer, x = fourier_layer()
    layer.backend, tensors = "simulator", [x, *layer.parameters()]
    found = torch.autograd.grad(layer(x).sin().sum(), tensors)
    layer.backend = qtorch.backends.PennyLane("default.qubit")
    assert_close(found, torch.autograd.grad(layer(x).sin().sum(), tensors))


def test_a_kept_state_serves_once_and_is_then_found_again():
    ours, _, x, weights = problem(7, 10)
    mean = ours(x, weights)[0].sum()
    assert wide_launch.KEPT_STATES.size
    first = torch.autograd.grad(mean, [x, weights], retain_graph=True)
    assert not wide_launch.KEPT_STATES.size
    assert_close(torch.autograd.grad(mean, [x, weights]), first, atol=0, rtol=0)


def test_a_loop_of_calls_keeps_no_more_than_its_share_of_memory(monkeypatch):
    layer = qtorch.FourierQNN(2, repeats=5).double()
    x, state = torch.rand(6, 2, dtype=torch.float64), 16 << 10
    expected = torch.autograd.grad(layer(x).sum(), layer.weight)
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", 8 * state)
    results = [layer(row) for row in x]
    assert wide_launch.KEPT_STATES.size == 2 * state
    assert_close(torch.autograd.grad(sum(results), layer.weight), expected)
    results = [layer(row) for row in x]
    del results
    assert not wide_launch.KEPT_STATES.size


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(reentrant):
    layer, x = fourier_layer()
    [expected] = torch.autograd.grad(layer(x).square().sum(), x)
    y = checkpoint(layer, x, use_reentrant=reentrant)
    assert not wide_launch.KEPT_STATES.size
    y.square().sum().backward()
    assert_close(x.grad, expected)


def test_second_derivatives():
    found = []
    ours, theirs, x, weights = problem(11, 8)
    for qnode in (ours, theirs):
        [slope] = torch.autograd.grad(qnode(x, weights)[0].square().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), [x, weights]))
    assert_close(*found)


def test_shots_are_drawn_from_the_right_distribution():
    layer, x = fourier_layer()
    exact, layer.backend = layer(x), qtorch.backends.Simulator(10**8, seed=0)
    assert_close(layer(x), exact, atol=1e-3, rtol=0)


def test_a_nan_stays_in_its_row():
    x = torch.rand(4, 2)
    x[1, 0] = torch.nan
    assert qtorch.FourierQNN(2)(x).isnan().flatten().tolist() == [False, True, False, False]


def test_a_molecule_takes_only_the_states_that_its_excitations_reach():
    places = torch.tensor([[0, 0, 1.5 * k] for k in range(4)]).numpy()
    hamiltonian, qubits = qml.qchem.molecular_hamiltonian(["H"] * 4, places)
    singles, doubles = qml.qchem.excitations(4, qubits)
    wires = qml.qchem.excitations_to_wires(singles, doubles)

    def energy(weights):
        qml.UCCSD(weights, range(qubits), *wires, qml.qchem.hf_state(4, qubits))
        return qml.expval(hamiltonian)

    weights = torch.randn(len(singles) + len(doubles), dtype=torch.float64, requires_grad=True)
    ours = qtorch.QNode(energy, qml.device("default.qubit"))(weights)
    # Real amplitudes, with an even number of electrons of each spin.
    assert wide_launch.KEPT_STATES.size == 8 << qubits - 2
    theirs = qml.QNode(energy, qml.device("lightning.qubit", wires=qubits))(weights)
    assert_close(ours, theirs, check_dtype=False, atol=1e-6, rtol=0)
    assert_close(*(torch.autograd.grad(each, weights) for each in (ours, theirs)))


def ghz(qubits):
    @qtorch.qnode(qml.device("default.qubit"))
    def circuit(theta):
        qml.RY(theta, 0)
        for wire in range(1, qubits):
            qml.CNOT([wire - 1, wire])
        return qml.expval(qml.prod(*map(qml.X, range(qubits))))

    return circuit


def test_the_limit_on_qubits_can_be_raised(monkeypatch):
    theta = torch.tensor(0.3, dtype=torch.float64)
    assert_close(ghz(27)(theta), theta.sin())
    with pytest.raises(ValueError, match=r"28 qubits.*raise MAX_QUBITS"):
        ghz(28)(theta)
    monkeypatch.setattr(limits, "MAX_QUBITS", 40)
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", 2**44)
    assert_close(ghz(40)(theta), theta.sin())


def test_a_batch_needs_room_for_only_two_states(monkeypatch):
    layer, x = qtorch.FourierQNN(2, repeats=5).double(), torch.rand(50, 2, dtype=torch.float64)
    expected = layer(x[:3])
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", 2 * 16 << 10)
    assert_close(layer(x)[:3], expected)


def test_what_would_take_many_states_is_refused_before_memory_is_taken():
    theta = torch.tensor(0.3, requires_grad=True)
    with pytest.raises(ValueError, match="Outside the CPU's kernels, a circuit of 26 qubits"):
        torch.func.jacfwd(ghz(26))(theta)
    [slope] = torch.autograd.grad(ghz(26)(theta), theta, create_graph=True)
    with pytest.raises(ValueError, match="higher derivative of a circuit of 26 qubits"):
        slope.backward()


@pytest.mark.slow
def test_on_a_cpu_without_shuffles_of_its_own(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    tests = [f"{__file__}::test_random_circuits[{seed}]" for seed in range(14)]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "14 passed" in result.stdout
