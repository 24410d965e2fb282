"""Users' circuits on a planned backend without noise, against default.qubit."""

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch.backends import BudgetExceeded, DeviceLimitError, Emulator
from tests.hardware import circuits
from tests.hardware.exact import FORTE, Exact
from tests.layers.torch_layer.pairs import pair, rows, with_gradients

ONE = {"weights": ()}


def assert_exact(ours, theirs, x, outer=(), by_row=False, **options):
    """Values and gradients are PennyLane's, and the bill is the estimate."""
    leaves = [tensor for tensor in (x, *outer) if tensor.requires_grad]
    y = torch.stack([theirs(row) for row in x]) if by_row else theirs(x)
    expected = with_gradients(y, [*leaves, *theirs.parameters()])
    ours.backend = device = Exact(**options)
    estimate = qtorch.estimate_cost(ours, x, device, backward=True)
    assert_close(
        with_gradients(ours(x), [*leaves, *ours.parameters()]), expected, atol=2e-7, rtol=0
    )
    assert device.spent == estimate
    return device


@pytest.mark.parametrize("name", circuits.OWN)
def test_values_and_gradients_are_pennylanes(name):
    function, shapes, width = circuits.OWN[name]
    device = assert_exact(*pair(function, shapes), rows(2, width), [circuits.GAIN])
    assert len(device.submissions) == 2  # One for each direction, whatever the bases.


def test_one_row_of_a_recorded_function_with_one_result():
    function, shapes, width = circuits.OWN["trained observable"]
    (ours, theirs), x = pair(function, shapes), rows(width)
    assert_close(ours(x), theirs(x))
    assert_exact(ours, theirs, x)


@pytest.mark.slow
def test_the_public_workloads_give_pennylanes_values_and_gradients(workload):
    function, shapes, wires, width = workload
    assert_exact(*pair(function, shapes, wires=wires), rows(1, width), limits={"qubits": 16})


GATES = [
    *("RX", "RY", "RZ", "Rot", "U3", "PhaseShift", "H", "S", "SX", "X", "Y", "CNOT", "CZ", "CY"),
    *("SWAP", "CRX", "CRY", "CRZ", "CRot", "IsingXX", "IsingZZ", "ControlledPhaseShift"),
    *("SingleExcitation", "Toffoli", "CSWAP"),
]
ANGLES = [
    lambda x, w: w[0],
    lambda x, w: w[1] - 2 * w[0],
    lambda x, w: x[..., 0],
    lambda x, w: 2 * x[..., 0] + w[2],
    lambda x, w: torch.tanh(x[..., 1] * w[2]),
    lambda x, w: np.pi,
]
HERMITIAN = unitary_group.rvs(4, random_state=0) + unitary_group.rvs(4, random_state=0).conj().T
RESULTS = [
    lambda a, b: qml.expval(qml.Z(a)),
    lambda a, b: qml.expval(qml.X(a) @ qml.Y(b)),
    lambda a, b: qml.expval(0.5 * qml.Y(a) - qml.Z(a) @ qml.X(b) + 2 * qml.I(a)),
    lambda a, b: qml.var(qml.X(a) + qml.Z(a)),
    lambda a, b: qml.probs([a, b]),
    lambda a, b: qml.probs(op=qml.Y(a) @ qml.X(b)),
    lambda a, b: qml.expval(qml.Hermitian(HERMITIAN, [a, b])),
    lambda a, b: qml.var(qml.Hermitian(HERMITIAN[:2, :2], a) @ qml.Y(b)),
    lambda a, b: qml.expval(qml.Projector([1, 0], [a, b])),
]
orders = st.permutations(range(3))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(GATES), orders, st.integers(0, 5)), max_size=7),
    st.lists(st.tuples(st.sampled_from(RESULTS), orders), min_size=1, max_size=3),
    st.sampled_from([2, 10]),
    st.sampled_from([FORTE.gates, FORTE.gates - {"zz"}]),
)
def test_random_circuits(gates, results, count, offered):
    def circuit(inputs, weights):
        qml.RY(inputs[..., 0], 0)
        qml.RX(weights[1], 1)
        qml.RY(0.7, 2)
        for name, wires, first in gates:
            kind = getattr(qml, name)
            angles = [ANGLES[(first + k) % 6](inputs, weights) for k in range(kind.num_params)]
            if kind.num_params > 1:  # PennyLane broadcasts all of a gate's angles, or none.
                angles = [angle + 0 * inputs[..., 0] for angle in angles]
            kind(*angles, wires=wires[: kind.num_wires])
        return [result(*wires[:2]) for result, wires in results]

    torch.manual_seed(0)
    ours, theirs = pair(circuit, {"weights": 3})
    assert_exact(ours, theirs, rows(count, 2), by_row=True, limits={"gates": offered, "qubits": 9})


@pytest.mark.parametrize("wires", [2, 3])
def test_a_dense_matrix_takes_few_two_qubit_gates(wires):
    matrix = unitary_group.rvs(2**wires, random_state=1)

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs * weights, range(wires))
        qml.QubitUnitary(matrix, range(wires))
        return qml.probs()

    device = assert_exact(*pair(circuit, ONE), rows(1, wires), pack=False)
    joining = [gate for gate in device.tasks[0].programs[0].gates if len(gate.wires) == 2]
    assert len(joining) <= {2: 3, 3: 30}[wires]


@pytest.mark.parametrize(
    "amplitudes",
    [[0, 0, 3, -4], [1, 0, 0, 0], [0, 0, 0, -2], [1e-9, 0, 1, 1], [0.6, 0, 0, 0.8], [1, 2, 3]],
)
def test_amplitudes_have_gradients_even_where_they_are_zero(amplitudes):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, [0, 1], normalize=True, pad_with=0.0)
        qml.StronglyEntanglingLayers(weights, [0, 1])
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1))]

    x = torch.tensor([amplitudes], dtype=torch.float64, requires_grad=True)
    assert_exact(*pair(circuit, {"weights": (1, 2, 3)}), x)


def test_complex_and_trainable_amplitudes():
    def circuit(inputs, weights):
        qml.StatePrep(torch.complex(*weights), [1, 0], normalize=True)
        qml.CRY(inputs[..., 0], [0, 1])
        return [qml.expval(qml.Y(0) @ qml.X(1)), qml.probs([0, 1])]

    assert_exact(*pair(circuit, {"weights": (2, 4)}), rows(6, 1))


def test_a_state_that_pennylane_would_refuse_is_not_paid_for():
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, [0])
        qml.RY(weights, 0)
        return qml.expval(qml.Z(0))

    ours, x = pair(circuit, ONE)[0], torch.tensor([[0.6, 0.8]])
    ours.backend = device = Exact()
    ours(x)
    with pytest.raises(ValueError, match="norm"):
        ours(2 * x)
    assert len(device.tasks) == 1


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa", "simulated"])
def test_a_linear_layer_before_amplitudes_trains(gradient):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, [0, 1], normalize=True)
        qml.CNOT([0, 1])
        qml.RY(weights, 1)
        return [qml.expval(qml.Z(1)), qml.expval(qml.X(0))]

    model = nn.Sequential(nn.Linear(1, 4), pair(circuit, ONE)[0].float().requires_grad_(False))
    x = torch.linspace(-1, 1, 6)[:, None]
    y = torch.cat([0.6 * x, torch.full_like(x, 0.5)], 1)
    before = nn.functional.mse_loss(model(x), y)
    optimizer = torch.optim.Adam(model[0].parameters(), 0.05)
    with qtorch.use_backend(model, Emulator("Forte-1", gradient=gradient, seed=0)):
        for _ in range(40):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    assert nn.functional.mse_loss(model(x), y) < before / 10


@pytest.mark.parametrize("name", ["bases", "amplitudes"])
def test_spsa_points_along_the_gradient_on_average(name):
    function, shapes, width = circuits.OWN[name]
    ours, x = pair(function, shapes)[0], rows(1, width)

    def gradient():
        return torch.cat(
            [g.flatten() for g in with_gradients(ours(x), [x, *ours.parameters()])[1:]]
        )

    exact = gradient()
    ours.backend = device = Exact(gradient="spsa")
    mean = torch.stack([gradient() for _ in range(40)]).mean(0)
    assert torch.cosine_similarity(mean, exact, 0) > 0.9
    assert 0.7 < mean.norm() / exact.norm() < 1.2
    assert device.spent == 40 * qtorch.estimate_cost(ours, x, device, backward=True)


def test_simulated_gradients_are_exact_and_free():
    function, shapes, width = circuits.OWN["amplitudes"]
    ours, x = pair(function, shapes)[0], rows(3, width)
    exact, *expected = with_gradients(ours(x), [x, *ours.parameters()])
    ours.backend = device = Emulator("Garnet", gradient="simulated")
    measured, *found = with_gradients(ours(x), [x, *ours.parameters()])
    assert_close(found, expected)
    assert 1e-3 < (measured - exact).abs().max() < 0.5
    assert device.spent == qtorch.estimate_cost(ours, x, device)


def count(layer, x, backward=False):
    return qtorch.estimate_cost(layer, x, Exact(pack=False), backward).circuits


@pytest.mark.parametrize(
    ("results", "bases"),
    [
        (lambda: [qml.Z(0), qml.X(1), qml.Z(0) @ qml.Z(1), qml.X(0) @ qml.X(1)], 2),
        (lambda: [kind(w) for w in (0, 1) for kind in (qml.X, qml.Y, qml.Z)], 3),
        (lambda: [qml.Hermitian(HERMITIAN[:2, :2], w) for w in (0, 1)], 1),
        (lambda: [qml.Hermitian(HERMITIAN[:2, :2], 0) @ qml.X(1), qml.X(1), qml.Z(0)], 2),
    ],
)
def test_observables_share_the_fewest_bases_and_one_program(results, bases):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, [0, 1], rotation="Y")
        qml.IsingXX(weights, [0, 1])
        return [qml.expval(each) for each in results()]

    ours, theirs = pair(circuit, ONE)
    assert count(ours, rows(2, 2)) == 2 * bases
    assert len(assert_exact(ours, theirs, rows(2, 2)).submissions[0]) == 1


@pytest.mark.parametrize(
    ("angles", "nodes"),
    [
        (lambda x, w: [x[..., 0]], 3),
        (lambda x, w: [x[..., 0], -2 * x[..., 0] + w, 4 * x[..., 0]], 15),
        (lambda x, w: [x[..., 0], 100 * x[..., 0]], 9),
        (lambda x, w: [x[..., 0], 2**0.5 * x[..., 0]], 9),
        (lambda x, w: [x.sum(-1), 2 * x.sum(-1)], 7),
        (lambda x, w: [x[..., 0].atan(), x[..., 0].atan(), torch.tanh(w * x[..., 1])], 15),
        (lambda x, w: [x[..., 0], x[..., 1], x[..., 0] * x[..., 1], x[..., 0] ** 2], 40),
    ],
)
def test_a_fourier_series_is_measured_at_its_nodes(angles, nodes):
    def circuit(inputs, weights):
        for angle in angles(inputs, weights):
            qml.RX(angle, 0)
            qml.RY(weights, 0)
        return [qml.probs(0), qml.var(qml.Z(0))]

    (ours, theirs), x = pair(circuit, ONE), rows(40, 2)
    assert count(ours, x) == nodes
    assert count(ours, x[:2]) == 2
    assert_exact(ours, theirs, x)


def test_derivatives_by_the_inputs_are_free_at_nodes_to_any_order():
    function, shapes, width = circuits.OWN["nonlinear"]
    (ours, theirs), x = pair(function, shapes), rows(81, width)

    def curvature(layer):
        (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    ours.backend = device = Exact()
    assert_close(curvature(ours), curvature(theirs), atol=1e-6, rtol=0)
    assert len(device.submissions) == 1


def test_nodes_are_not_bought_for_a_weight_that_has_diverged():
    def circuit(inputs, weights):
        qml.RX(inputs[..., 0] * weights, 0)
        return qml.expval(qml.Z(0))

    ours = pair(circuit, ONE)[0]
    ours.weights.data.fill_(torch.nan)
    ours.backend = device = Exact()
    with pytest.raises(DeviceLimitError, match="NaN"):
        ours(rows(10, 1))
    assert not device.tasks


def test_interpolated_results_stay_in_their_ranges():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, [0, 1])
        return [qml.probs([0, 1]), qml.expval(2 * qml.Z(0) + qml.I(0)), qml.var(qml.Z(1))]

    ours = pair(circuit, ONE)[0]
    ours.backend = Emulator("Forte-1", seed=0)
    y = torch.cat([ours(7 * rows(200, 2)) for _ in range(5)])
    assert y[:, [0, 1, 2, 3, 5]].min() >= 0
    assert_close(y[:, :4].sum(1), torch.ones_like(y[:, 0]))
    assert (y[:, 4] - 1).abs().max() <= 2


@pytest.mark.parametrize("recorded", [False, True])
def test_only_angles_that_need_a_gradient_and_are_seen_are_shifted(recorded):
    def circuit(inputs, first, second):
        if recorded:
            inputs = inputs.sinh()
        qml.RY(inputs[..., 0], 0)
        qml.RX(first[0], 0)
        qml.RY(second, 0)
        qml.RX(first[1].detach(), 0)
        qml.RY(first[2], 1)  # Seen in one of the two bases.
        qml.CRZ(first[3], [1, 2])  # On |0>, so that only a phase on the control is left.
        qml.CRX(first[4], [0, 3])  # Seen by X on its control, but not by Z.
        qml.RY(first[5], 3)  # Never seen.
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(0) @ qml.Z(1))]

    ours, theirs = pair(circuit, {"first": 6, "second": ()})
    x = rows(1, 1)
    assert_exact(ours, theirs, x)
    by_input, by_second, by_first = 2 * 2, 2 * 2, 2 * (2 + 1 + 1)
    assert count(ours, x, True) == 2 + by_input + by_second + by_first
    ours.backend = device = Exact(pack=False)
    torch.autograd.grad(ours(x).sum(), ours.second)
    assert device.spent.circuits == 2 + by_second
    ours.second.requires_grad_(False)
    assert count(ours, x.detach(), True) == 2 + by_first


def test_rows_that_take_different_branches_run_all_or_none():
    def circuit(inputs, weights):
        qml.RY(inputs[0] * weights, 0)
        for _ in range(int(inputs[1])):
            qml.CNOT([0, 1])
            qml.RX(weights, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(circuit, ONE)
    x = torch.tensor([[0.3, 0], [0.4, 1], [0.5, 0], [0.6, 9]], dtype=torch.float64)
    assert_exact(ours, theirs, x, by_row=True)
    for options, error in [
        ({"max_cost": 20}, BudgetExceeded),
        ({"limits": {"max_gates": 10}}, DeviceLimitError),
    ]:
        ours.backend = device = Exact(**options)
        with pytest.raises(error):
            ours(x)
        assert not device.tasks


def z():
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (lambda w: qml.state(), "returns a state or samples"),
        (lambda w: qml.sample(wires=0), "returns a state or samples"),
        (lambda w: qml.vn_entropy(0), "returns a state or samples"),
        (lambda w: [qml.measure(0, postselect=1), z()][-1], "postselects"),
        (lambda w: [qml.BitFlip(0.1, 0), z()][-1], "BitFlip is a noise channel"),
        (lambda w: [qml.SpecialUnitary(w.expand(3), 0), z()][-1], "SpecialUnitary is trainable"),
        (lambda w: [qml.expval(qml.X(k)) for k in range(37)], "needs 37 qubits, but Forte-1"),
        (
            lambda w: [qml.BasicEntanglerLayers(w.expand(400, 3), range(3)), z()][-1],
            "gates, but Forte-1 runs at most 2,000",
        ),
        (
            lambda w: [qml.ctrl(qml.RX(w, 0), range(1, 30), [0] * 29), z()][-1],
            "more than 8,000 gates",
        ),
        (lambda w: [qml.RX(torch.log(-w), 0), z()][-1], "NaN or infinity"),
    ],
)
def test_what_cannot_run_is_refused_by_name_before_any_task(rest, reason):
    def circuit(inputs, weights):
        qml.RY(inputs[..., 0], 0)
        return rest(weights)

    ours = pair(circuit, ONE)[0]
    ours.backend = device = Exact()
    with qml.Tracker(ours.qnode.device) as own:
        for _ in range(2):
            with pytest.raises(DeviceLimitError, match=reason):
                ours(rows(2, 1))
    assert not device.tasks
    assert not own.totals


def test_results_too_large_for_memory_are_refused_before_they_are_paid_for():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(14))
        return qml.probs()

    ours = pair(circuit, ONE)[0]
    ours.backend = device = Exact()
    with pytest.raises(DeviceLimitError, match="16,384 values in each of 10,000 circuits"):
        ours(rows(10_000, 14))
    assert not device.tasks
