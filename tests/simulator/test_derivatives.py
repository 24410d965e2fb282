"""Higher derivatives on the state-vector kernel, against default.qubit and finite differences."""

import random

import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd.functional import hessian
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import qtorch
from qtorch.backends import Simulator
from qtorch.simulator import limits
from qtorch.simulator.statevector.state_reference import StateTables


@pytest.fixture
def on_the_kernel(monkeypatch):
    def refuse(*_):
        raise AssertionError("The derivative left the kernel.")

    monkeypatch.setattr(StateTables, "results", refuse)


def pair(function, shapes):
    qnode = qml.QNode(function, qml.device("default.qubit"), diff_method="backprop")
    ours, theirs = qtorch.TorchLayer(qnode, shapes).double(), qml.qnn.TorchLayer(qnode, shapes)
    theirs.double().load_state_dict(ours.state_dict())
    return ours, theirs


def rows(*shape):
    return (0.1 + 0.8 * torch.rand(*shape, dtype=torch.float64)).requires_grad_()


def derivatives(layer, x, order=3, in_weights=False, call=None):
    """Each order's gradients of a nonlinear function of the last order's."""
    tensors, found = [x, *layer.parameters()], [(call or layer)(x)]
    latest = found[:]
    for step in range(order):
        total = sum((each / 4 + 1).sin().sum() for each in [found[0], *latest])
        last = step == order - 1
        variables = tensors if in_weights or last else [x]
        latest = torch.autograd.grad(
            total, variables, create_graph=not last, materialize_grads=True
        )
        found += latest
    return found


def assert_agree(ours, theirs, x, **options):
    found, expected = derivatives(ours, x, **options), derivatives(theirs, x, **options)
    assert found[-1].abs().max() > 0 or not expected[-1].abs().max() > 1e-12
    assert_close(found, expected, atol=1e-9, rtol=1e-9)


GATES = [qml.RX, qml.RY, qml.RZ, qml.Rot, qml.PhaseShift, qml.Hadamard, qml.X, qml.CNOT, qml.CZ]
GATES += [qml.CRX, qml.CRY, qml.CRot, qml.IsingXX, qml.IsingZZ, qml.SingleExcitation, qml.Toffoli]
MEASUREMENTS = [
    lambda: [qml.expval(qml.Z(wire)) for wire in range(3)],
    lambda: qml.probs([2, 0]),
    lambda: [qml.expval(qml.X(0) @ qml.Y(1) + 0.5 * qml.Z(2)), qml.var(qml.Y(0))],
]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_random_circuits(seed, in_weights):
    pick = random.Random(seed)
    gates = [
        (gate, [pick.randrange(7) for _ in range(gate.num_params)], pick.sample(range(3), 3))
        for gate in pick.choices(GATES, k=10)
    ]
    measure = pick.choice(MEASUREMENTS)

    def circuit(inputs, weights):
        x, y = inputs[..., 0], inputs[..., 1]
        angles = [x, 2 * y, x * y, weights[0] * x, *weights]
        qml.RY(weights[1], 1)
        for gate, places, wires in gates:
            gate(*(angles[place] for place in places), wires=wires[: gate.num_wires])
        qml.RX(x, 0)
        return measure()

    torch.manual_seed(seed)
    assert_agree(
        *pair(circuit, {"weights": 3}), rows(pick.choice([1, 19]), 2), in_weights=in_weights
    )


ANGLES = [
    lambda x, y: x / y - y / 3 + (1 - x),
    lambda x, y: x**y + x**2 + (x - 1) ** 3 + 2**y + y**-0.5,
    lambda x, y: x.sqrt() + y.exp() * x.log(),
    lambda x, y: x.sin() * y.cos() + (x * y).tanh() + torch.sigmoid(x),
    lambda x, y: x.asin() + y.acos() * x.atan() + torch.erf(y),
    lambda x, y: torch.atan2(x, y) + (5 * x % y) ** 2 + (3 * x).floor() * y,
    lambda x, y: torch.where(x < y, x * x, y.sin()) + (x - 0.5).abs() * x + x.detach() * y,
]


@pytest.mark.parametrize("angle", ANGLES)
def test_nonlinear_angles(angle, on_the_kernel):
    def circuit(inputs, weights):
        qml.RY(angle(inputs[..., 0], inputs[..., 1]) / 4, 0)
        qml.RX(angle(weights[0].sin() ** 2, inputs[..., 0]) / 4, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(circuit, {"weights": (1,)})
    assert_agree(ours, theirs, rows(9, 2), in_weights=True)
    assert "recorded" not in repr(ours)


def test_powers_are_smooth_at_zero(on_the_kernel):
    def circuit(inputs, weights):
        qml.RY(inputs[..., 0] ** 2 + inputs[..., 0] ** 3 + weights[0], 0)
        return qml.expval(qml.Z(0))

    x = torch.zeros(2, 1, dtype=torch.float64, requires_grad=True)
    assert_agree(*pair(circuit, {"weights": (1,)}), x, order=5)


@pytest.mark.parametrize("in_weights", [False, True])
def test_amplitudes_from_the_inputs(in_weights, on_the_kernel):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, range(2), normalize=True)
        qml.BasicEntanglerLayers(weights, range(3))
        return qml.probs([0, 2])

    assert_agree(*pair(circuit, {"weights": (1, 3)}), rows(5, 4), in_weights=in_weights)


@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "sequential"}, {"groups": 2, "trainable_scales": True}, {"encoding": "golomb"}],
)
def test_fourier_layers_to_fourth_order(options, request):
    layer = qtorch.FourierQNN(2, 2, repeats=2, depth=2, **options).double()
    request.getfixturevalue("on_the_kernel")
    assert_agree(layer, layer.torch_layer(), rows(11, 2), order=4)


def test_finite_differences():
    layer, x = qtorch.FourierQNN(1, repeats=2, depth=1).double(), rows(2, 1)

    def slope(x, weight):
        y = torch.func.functional_call(layer, {"weight": weight}, x)
        return torch.autograd.grad(y.sin().sum(), [x, weight], create_graph=True)

    assert torch.autograd.gradcheck(slope, (x, layer.weight), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(slope, (x, layer.weight), check_batched_grad=True)


@pytest.mark.parametrize("vectorize", [False, True])
def test_the_hessian_in_the_weights(vectorize):
    layer, x = qtorch.FourierQNN(1, repeats=2, depth=1).double(), rows(3, 1)

    def loss(weight):
        return torch.func.functional_call(layer, {"weight": weight}, x).square().sum()

    expected = torch.func.hessian(loss)(layer.weight.detach())
    assert_close(hessian(loss, layer.weight, vectorize=vectorize), expected)


def test_small_and_large_directions_lose_no_digits():
    layer, x = qtorch.FourierQNN(1), torch.rand(20, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    found = [
        torch.autograd.grad(slope.sum() * scale, layer.weight, retain_graph=True)[0] / scale
        for scale in (1, 2.0**-40, 2.0**40)
    ]
    assert_close(found[1:], found[:1] * 2)


def test_simulated_gradients_are_exact_to_any_order():
    layer, x = qtorch.FourierQNN(1).double(), rows(4, 1)

    def curvature(backend):
        (slope,) = torch.autograd.grad(layer.run_on(backend, x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, layer.weight])

    assert_close(curvature(Simulator(10, "simulated")), curvature(Simulator()))


def test_between_classical_layers_under_a_checkpoint():
    model = nn.Sequential(nn.Linear(3, 2), qtorch.FourierQNN(2, 2), nn.Tanh()).double()
    reference, x = nn.Sequential(model[0], model[1].torch_layer(), model[2]), rows(6, 3)
    found = derivatives(model, x, call=lambda x: checkpoint(model, x, use_reentrant=False))
    assert_close(found, derivatives(reference, x))


@pytest.mark.parametrize("make", [lambda: qtorch.FourierQNN(2), lambda: qtorch.QSPKAN([2, 1])])
def test_a_gradient_of_zeros_without_memory(make):
    layer, x = make(), torch.rand(5, 2, requires_grad=True)
    assert not torch.autograd.grad(layer(x).sgn().sum(), x)[0].any()
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    assert not torch.autograd.grad(slope.sgn().sum(), x)[0].any()


def test_a_derivative_past_the_limit_on_memory_is_refused(monkeypatch):
    layer, x = qtorch.FourierQNN(1, repeats=5), torch.rand(2, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", 2 * 8 << 5)
    with pytest.raises(ValueError, match="derivative of a circuit of 5 qubits"):
        slope.sum().backward()


@pytest.mark.parametrize("in_weights", [False, True])
def test_states(in_weights):
    layer, x = qtorch.FourierQNN(1, repeats=2, depth=1).double(), rows(3, 1)

    def amplitudes(x):
        return torch.view_as_real(layer.state(x))

    found = derivatives(layer, x, in_weights=in_weights, call=amplitudes)
    with torch.autograd.forward_ad.dual_level():  # Under it, plain torch takes the kernel's place.
        assert_close(found, derivatives(layer, x, in_weights=in_weights, call=amplitudes))
