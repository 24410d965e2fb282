"""Channels written in a QNode, against default.mixed."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group
from torch.testing import assert_close

import qtorch
from qtorch.simulator import engine, launch
from qtorch.simulator.density import density_bytecode, density_reference
from qtorch.simulator.torch_executor import TorchExecutor
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows, with_gradients


def kraus(wires, count=3, seed=0):
    size = 2**wires
    return list(
        unitary_group.rvs(count * size, random_state=seed)[:, :size].reshape(-1, size, size)
    )


KRAUS = {wires: kraus(wires) for wires in (1, 2, 3)}
#: Each takes a strength in (0, 1), and wires of which it uses the first few.
CHANNELS = {
    "depolarising": lambda p, w: qml.DepolarizingChannel(p, w[0]),
    "amplitude damping": lambda p, w: qml.AmplitudeDamping(p, w[0]),
    "phase damping": lambda p, w: qml.PhaseDamping(p, w[0]),
    "generalised damping": lambda p, w: qml.GeneralizedAmplitudeDamping(p, p * p, w[0]),
    "bit flip": lambda p, w: qml.BitFlip(p, w[0]),
    "phase flip": lambda p, w: qml.PhaseFlip(p, w[0]),
    "Pauli error": lambda p, w: qml.PauliError("YXZ", p, w[:3]),
    "Pauli error with I": lambda p, w: qml.PauliError("IX", p, w[:2]),
    "reset": lambda p, w: qml.ResetError(p / 2, p / 5, w[0]),
    "thermal, short T2": lambda p, w: qml.ThermalRelaxationError(0.25, 1.5, 1.25, p, w[0]),
    "thermal, long T2": lambda p, w: qml.ThermalRelaxationError(0.25, 1.5, 2.5, p, w[0]),
    "Kraus, 1 wire": lambda p, w: qml.QubitChannel(KRAUS[1], w[:1]),
    "Kraus, 2 wires": lambda p, w: qml.QubitChannel(KRAUS[2], w[:2]),
    "Kraus, 3 wires": lambda p, w: qml.QubitChannel(KRAUS[3], w[:3]),
}
GATES = [
    lambda t, w: qml.RX(t, w[0]),
    lambda t, w: qml.Rot(t, 0.3, 2 * t, w[0]),
    lambda t, w: qml.Hadamard(w[0]),
    lambda t, w: qml.X(w[0]),
    lambda t, w: qml.T(w[0]),
    lambda t, w: qml.CNOT(w[:2]),
    lambda t, w: qml.CZ(w[:2]),
    lambda t, w: qml.CRX(t, w[:2]),
    lambda t, w: qml.CRY(t, w[:2]),
    lambda t, w: qml.IsingZZ(t, w[:2]),
    lambda t, w: qml.SWAP(w[:2]),
    lambda t, w: qml.Toffoli(w[:3]),
    lambda t, w: qml.ctrl(qml.RY(t, w[0]), w[1:3], [0, 1]),
]
HERMITIAN = np.arange(16).reshape(4, 4) * (1 + 0.5j) / 16
MEASUREMENTS = {
    "every Z": lambda: [qml.expval(qml.Z(k)) for k in range(3)],
    "one wire": lambda: qml.expval(qml.Y(1)),
    "several bases": lambda: qml.expval(qml.X(0) @ qml.Y(2) + 0.5 * qml.Z(0) + qml.Identity(1)),
    "probabilities": lambda: qml.probs([2, 0]),
    "variances": lambda: [qml.var(qml.X(0)), qml.var(qml.Z(1) + qml.Z(2))],
    "a matrix": lambda: [
        qml.expval(qml.Hermitian(HERMITIAN + HERMITIAN.conj().T, [2, 1])),
        qml.expval(qml.X(1)),
    ],
}


@pytest.fixture(autouse=True)
def _seeded_in_float64():
    """PennyLane rounds some of its matrices to torch's default dtype."""
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def around(noise, measure=MEASUREMENTS["every Z"], wires=3):
    def circuit(inputs, weights, strength):
        qml.AngleEmbedding(inputs, range(wires))
        qml.StronglyEntanglingLayers(weights[:1], range(wires))
        noise(torch.sigmoid(strength - 3), [2, 0, 1])
        qml.StronglyEntanglingLayers(weights[1:], range(wires))
        return measure()

    return pair(circuit, {"weights": (2, wires, 3), "strength": ()}, "default.mixed", wires)


@pytest.mark.parametrize("name", CHANNELS)
def test_each_channel_with_a_fixed_strength(name):
    assert_agree(*around(lambda _, w: CHANNELS[name](0.3, w)), rows(3, 3))


@pytest.mark.parametrize("name", [name for name in CHANNELS if "Kraus" not in name])
def test_a_trained_strength_has_the_slope_of_default_mixed(name):
    """By differences, since PennyLane cannot backpropagate to every channel's strength."""
    ours, x = around(CHANNELS[name])[0], rows(2, 3)
    strength, step = torch.sigmoid(ours.strength - 3).item(), 1e-5
    values = []
    for p in (strength, strength + step, strength - step):
        theirs = around(lambda _, w, p=p: CHANNELS[name](p, w))[1]
        theirs.load_state_dict(ours.state_dict())
        values.append(theirs(x).sum().item())
    for _ in range(2):
        total = ours(x).sum()
        [slope] = torch.autograd.grad(total, ours.strength)
        assert total.item() == pytest.approx(values[0], abs=1e-9)
        expected = (values[1] - values[2]) / (2 * step) * strength * (1 - strength)
        assert slope.item() == pytest.approx(expected, abs=1e-8)
    assert "PennyLane" not in repr(ours)


def test_trained_kraus_matrices():
    class Flip(qml.operation.Channel):
        @staticmethod
        def compute_kraus_matrices(p):
            flip = torch.tensor([[0, -1j], [1j, 0]], dtype=torch.complex128)
            return [(1 - p).sqrt() * torch.eye(2, dtype=flip.dtype), p.sqrt() * flip]

    ours, theirs = (
        around(lambda p, w: Flip(p, w[0]))[0],
        around(lambda p, w: qml.PauliError("Y", p, w[0]))[1],
    )
    theirs.load_state_dict(ours.state_dict())
    assert_agree(ours, theirs, rows(2, 3), "recorded")


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_each_measurement(name):
    assert_agree(*around(CHANNELS["amplitude damping"], MEASUREMENTS[name]), rows(9, 3))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_random_circuits(seed):
    random = np.random.default_rng(seed)
    wires = int(random.integers(3, 5))
    steps = [
        (random.integers(len(GATES) + 10), random.integers(99), random.permutation(wires).tolist())
        for _ in range(14)
    ]
    measure = [*MEASUREMENTS.values()][random.integers(len(MEASUREMENTS))]
    noises = [*CHANNELS.values()][:-1]

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), "Y")
        for k, (kind, choice, order) in enumerate(steps):
            if kind < len(GATES):
                # PennyLane takes no batch in the last of the gates.
                has_rows = choice % 3 == 0 and kind < len(GATES) - 1
                GATES[kind](weights[k] * inputs[:, 0] if has_rows else weights[k], order)
            else:
                noises[choice % len(noises)](0.01 + choice / 200, order)
        return measure()

    torch.manual_seed(seed)
    (ours, theirs), x = pair(circuit, {"weights": 14}, "default.mixed", wires), rows(2, 3)
    # PennyLane now and then has NaN for a gradient.
    expected = with_gradients(theirs(x), [x, theirs.weights])
    assume(all(each.isfinite().all() for each in expected))
    for in_plain_torch in (False, True):
        found = with_gradients(ours(x), [x, ours.weights], in_plain_torch)
        assert_close(found, expected, atol=1e-7, rtol=0)
    assert route(ours) == "traced"


@pytest.mark.parametrize("wires", [[1], [2, 0]])
@pytest.mark.parametrize("is_complex", [False, True])
def test_prepared_amplitudes(wires, is_complex):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(
            inputs + 1j * inputs**2 if is_complex else inputs, wires, normalize=True
        )
        qml.AmplitudeDamping(0.2, wires[0])
        qml.StronglyEntanglingLayers(weights, range(3))
        return MEASUREMENTS["several bases"]()

    layers = pair(circuit, {"weights": (1, 3, 3)}, "default.mixed", 3)
    assert_agree(*layers, rows(3, 2 ** len(wires)), None, by_row=True)


def test_a_measurement_in_the_middle():
    def circuit(inputs, weight):
        qml.RY(inputs[:, 0], 0)
        qml.BitFlip(0.25, 0)
        qml.cond(qml.measure(0), qml.RY)(weight, 1)
        return qml.expval(qml.Z(1))

    ours, x = pair(circuit, {"weight": ()}, "default.mixed")[0], rows(4, 1)
    one = 0.5 - 0.25 * x[:, 0].cos()
    assert_close(ours(x), 1 - one + one * ours.weight.cos())


def test_a_strength_of_zero_has_its_slope():
    def circuit(inputs, p):
        qml.RY(inputs[:, 0], 0)
        qml.DepolarizingChannel(p, 0)
        return qml.expval(qml.Z(0))

    ours, x = pair(circuit, {"p": ()}, "default.mixed", 1)[0], rows(4, 1)
    torch.nn.init.zeros_(ours.p)
    assert_close(torch.autograd.grad(ours(x).sum(), ours.p)[0], -4 / 3 * x.cos().sum())


@pytest.mark.parametrize(
    "noise",
    [
        lambda p, w: qml.BitFlip(1.5, 0),
        lambda p, w: qml.AmplitudeDamping(math.nan, 0),
        lambda p, w: qml.AmplitudeDamping(p + 1, 0),
        lambda p, w: qml.ResetError(0.6, 0.5, 0),
        lambda p, w: qml.ThermalRelaxationError(0.1, 1, 3, p, 0),
        lambda p, w: qml.BitFlip(-torch.rand(()), 0),
    ],
)
def test_a_strength_out_of_range_is_refused(noise):
    ours = around(noise)[0]
    for _ in range(2):
        with pytest.raises(ValueError, match=r"needs .* but was given other values"):
            ours(rows(2, 3))


def test_a_strength_that_leaves_its_range_later_is_refused():
    ours, x = around(lambda p, w: qml.BitFlip(2 * p, 0))[0], rows(2, 3)
    torch.nn.init.zeros_(ours.strength)
    assert_close(ours(x), ours(x))
    torch.nn.init.constant_(ours.strength, 9)
    with pytest.raises(ValueError, match="BitFlip needs strengths from 0 to 1"):
        ours(x)


def chain(wires, measured):
    def circuit(inputs, weight):
        for wire in range(wires):
            qml.RY(weight * inputs[:, 0], wire)
            qml.PhaseDamping(0.1, wire)
        for wire in range(wires - 1):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(measured))

    return qtorch.TorchLayer(qml.QNode(circuit, qml.device("default.qubit")), {"weight": ()})


def test_the_limit_counts_the_qubits_that_a_result_depends_on():
    x, layer = rows(2, 1), chain(40, 9).double()
    assert_close(layer(x), (layer.weight * x[:, 0]).cos() ** 10)
    with pytest.raises(ValueError, match="depend on 11 qubits, but under noise the simulator's"):
        chain(40, 10)(x)


def test_stored_recomputed_and_threaded_states_give_the_same_gradients(monkeypatch):
    (ours, theirs), x = around(CHANNELS["reset"], wires=4), rows(40, 4)
    monkeypatch.setattr(density_bytecode, "MAX_STORED_BYTES", 0)
    monkeypatch.setattr(density_reference, "MAX_KEPT_BYTES", 0)
    monkeypatch.setattr(launch, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert_agree(ours, theirs, x)


def test_memory_grows_with_the_logarithm_of_the_depth(monkeypatch):
    def scratch(depth):
        def circuit(inputs, weights):
            qml.AngleEmbedding(inputs, range(4))
            qml.BitFlip(0.1, 0)
            qml.StronglyEntanglingLayers(weights, range(4))
            return qml.expval(qml.Z(0))

        pair(circuit, {"weights": (depth, 4, 3)}, "default.mixed", 4)[0](rows(1, 4))
        return density_bytecode.assemble(plans[-1], 8).scratch

    class Recording(TorchExecutor):
        def prepare(self, run, leaves):
            plans.append(run.plan)
            return super().prepare(run, leaves)

    plans = []
    monkeypatch.setattr(engine, "EXECUTORS", [Recording()])
    monkeypatch.setattr(density_bytecode, "MAX_STORED_BYTES", 0)
    assert scratch(32) < 1.5 * scratch(4)


def test_second_derivatives_transforms_and_other_devices():
    (ours, theirs), x = around(CHANNELS["amplitude damping"]), rows(2, 3)

    def curvature(layer):
        return with_gradients(with_gradients(layer(x), [x], True)[1], [x, *layer.parameters()])

    assert_close(curvature(ours), curvature(theirs))
    expected = torch.stack([torch.autograd.functional.jacobian(theirs, row) for row in x])
    assert_close(torch.func.vmap(torch.func.jacrev(ours))(x), expected)
    assert_close(torch.func.vmap(torch.func.jacfwd(ours))(x), expected)
    assert_close(torch.export.export(ours, (x.detach(),)).module()(x), theirs(x))
    assert_close(ours.float()(x.float()), theirs(x).float())
    assert ours(x[:0]).shape == (0, 3)
    assert ours.to("meta")(torch.empty(5, 3, device="meta")).shape == (5, 3)
