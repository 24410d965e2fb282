"""The engine against default.qubit, with the default ansatz and users' own ansätze."""

from functools import partial

import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from qtorch import FourierQNN
from qtorch.backends import FallbackWarning


def assert_agrees_with_default_qubit(layer, rows=3):
    x = torch.randn(rows, layer.in_features, dtype=torch.float64, requires_grad=True)
    direction = torch.randn(rows, layer.out_features, dtype=torch.float64)
    found, expected = (
        (y, *torch.autograd.grad(y, (x, *layer.parameters()), direction))
        for y in (layer(x), layer.torch_layer("default.qubit")(x))
    )
    assert_close(found, expected, atol=1e-10, rtol=0)


def is_planned(layer):
    return "PennyLane" not in repr(layer)


@given(
    features=st.integers(1, 3),
    outputs=st.integers(1, 3),
    repeats=st.integers(1, 3),
    depth=st.integers(1, 4),
    groups=st.integers(1, 2),
    kind=st.sampled_from(
        [
            {"encoding": "golomb"},
            {"encoding": "ternary"},
            {"layout": "sequential"},
            {"layout": "sequential", "trainable_scales": True},
            {"trainable_scales": True},
        ]
    ),
    rows=st.sampled_from([1, 3, 300]),
)
def test_any_layer(features, outputs, repeats, depth, groups, kind, rows):
    layer = FourierQNN(
        features * groups, outputs * groups, repeats=repeats, depth=depth, groups=groups, **kind
    )
    assert_agrees_with_default_qubit(layer.double(), rows)


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (1, {"repeats": 7}),
        (1, {"encoding": [3, -1, 2, 2, 40]}),
        (2, {"repeats": 3}),
        (4, {"repeats": 3, "groups": 2, "encoding": "linear"}),
        (3, {"repeats": 3, "encoding": "linear"}),
    ],
)
def test_many_rows(features, options):
    assert_agrees_with_default_qubit(FourierQNN(features, 2, **options).double(), rows=1200)


@pytest.mark.parametrize("frozen", ["weights", "inputs"])
def test_gradients_for_one_argument_alone(frozen):
    layer = FourierQNN(5, 2, layout="sequential").double().requires_grad_(frozen != "weights")
    x = torch.randn(3, 5, dtype=torch.float64, requires_grad=frozen != "inputs")
    wanted = x if frozen == "weights" else layer.weight
    found, expected = (
        torch.autograd.grad(y.square().sum(), wanted)
        for y in (layer(x), layer.torch_layer("default.qubit")(x))
    )
    assert_close(found, expected, atol=1e-10, rtol=0)


def test_a_deep_circuit():
    assert_agrees_with_default_qubit(FourierQNN(1, depth=40).double())


GATES = [
    (qml.RX, 1, 1),
    (qml.RY, 1, 1),
    (qml.PhaseShift, 1, 1),
    (qml.U3, 3, 1),
    (qml.CRX, 1, 2),
    (qml.IsingYY, 1, 2),
    (qml.SingleExcitation, 1, 2),
    (qml.Hadamard, 0, 1),
    (qml.T, 0, 1),
    (qml.Y, 0, 1),
    (qml.CZ, 0, 2),
    (qml.CNOT, 0, 2),
    (qml.SWAP, 0, 2),
    (qml.Toffoli, 0, 3),
]


@given(st.data(), st.sampled_from([3, 5]), st.sampled_from(["parallel", "sequential"]))
def test_any_gates_with_shared_weights(data, qubits, layout):
    placed = st.tuples(st.sampled_from(GATES), st.permutations(range(qubits)), st.integers(0, 3))
    gates = data.draw(st.lists(placed, max_size=8))

    def ansatz(weights, wires):
        qml.RY(weights[0], wires[0])
        for (gate, angles, width), order, index in gates:
            angle = 2 * weights[index] - weights[0] / 3 + 0.1
            gate(*[angle] * angles, wires=[wires[w] for w in order[:width]])

    repeats = 1 if layout == "parallel" else 2
    layer = FourierQNN(qubits, 2, repeats=repeats, layout=layout, ansatz=ansatz, ansatz_shape=[4])
    assert is_planned(layer)
    assert_agrees_with_default_qubit(layer.double())


@pytest.mark.parametrize(
    "template",
    [
        qml.BasicEntanglerLayers,
        qml.RandomLayers,
        qml.SimplifiedTwoDesign,
        partial(qml.StronglyEntanglingLayers, imprimitive=qml.CZ),
    ],
)
def test_pennylane_templates(template):
    layer = FourierQNN(1, 2, repeats=3, ansatz=template).double()
    assert is_planned(layer)
    assert_agrees_with_default_qubit(layer)


def rotating_by(angle):
    def ansatz(weights, wires):
        for wire in wires:
            qml.RY(angle(weights[0, wire]), wire)

    return ansatz


def weighted_unitary(weights, wires):
    generator = weights.flatten()[:4].reshape(2, 2)
    qml.QubitUnitary(torch.matrix_exp(1j * (generator + generator.T)), wires[0])


def measuring(weights, wires):
    qml.RY(weights[0, 0, 0], wires[0])
    qml.cond(qml.measure(wires[0]), qml.RX)(weights[0, 1, 0], wires[1])
    qml.RY(weights[0, 0, 1], wires[0])


def special_unitary(weights, wires):
    qml.SpecialUnitary(weights.flatten()[:15], wires)


@pytest.mark.parametrize(
    "ansatz",
    [
        rotating_by(lambda w: w[0] * w[1]),
        rotating_by(lambda w: w[0].clamp(-5, 5)),
        rotating_by(lambda w: w[0].abs()),
        rotating_by(lambda w: w[0] if w[1] < 3 else w[2]),
        rotating_by(lambda w: w[0].sqrt()),
        rotating_by(lambda w: w[0].detach() + w[1]),
        measuring,
    ],
)
def test_an_ansatz_with_any_angles_runs_on_the_engine(ansatz):
    layer = FourierQNN(1, ansatz=ansatz).double()
    assert is_planned(layer)
    assert_agrees_with_default_qubit(layer)


@pytest.mark.parametrize("ansatz", [weighted_unitary, special_unitary])
def test_an_ansatz_that_no_plan_expresses_is_still_exact_and_says_so(ansatz):
    layer = FourierQNN(1, ansatz=ansatz).double()
    assert "is trainable" in repr(layer)
    with pytest.warns(FallbackWarning, match="is trainable"):
        assert_agrees_with_default_qubit(layer)


def test_an_ansatz_is_never_stale():
    gains = [1.0]
    layer = FourierQNN(1, ansatz=rotating_by(lambda w: gains[0] * w[0])).double()
    for gains[0] in (1.0, 2.0):
        assert_agrees_with_default_qubit(layer)


def test_an_output_that_ignores_the_input_is_pointed_out():
    with pytest.warns(UserWarning, match=r"Outputs \[\d\] .* do not depend on the input"):
        layer = FourierQNN(4, 4, repeats=1, depth=1, ansatz=qml.BasicEntanglerLayers).double()
    spread = layer(6 * torch.rand(20, 4)).std(0)
    assert (spread < 1e-12).sum() == 1


def test_a_multiplexed_rotation_is_not_lost_on_default_qubit():
    def ansatz(weights, wires):
        qml.Hadamard(wires[0])
        qml.SelectPauliRot(weights, wires[:1], wires[1], rot_axis="Y")

    layer = FourierQNN(1, ansatz=ansatz, ansatz_shape=[2]).double()
    assert layer(torch.ones(1)).abs() > 1e-3
    assert_agrees_with_default_qubit(layer)


@pytest.mark.parametrize("options", [{"repeats": 4}, {"repeats": 7}, {"layout": "sequential"}])
def test_float32_keeps_its_precision_at_large_angles(options):
    layer = FourierQNN(1, encoding="ternary", **options)
    x = 1000 * torch.randn(50, 1)
    assert_close(layer(x).double(), layer.double()(x.double()), atol=2e-5, rtol=0)
