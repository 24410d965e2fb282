"""Seeded circuits against PennyLane: deep ones, square batches, and edits between the passes."""

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import assert_agree, pair, rows

WIRES, WEIGHTS = 3, 12
GATES = [qml.Hadamard, qml.T, qml.SX, qml.CNOT, qml.CZ, qml.Toffoli]
GATES += [qml.RX, qml.RY, qml.RZ, qml.CRX, qml.IsingXX, qml.SingleExcitation]
FEW_MILLIONTHS = 5e-6


def random_circuit(seed, depth, period=None, noise=0.0):
    """With a period, the gates repeat as in a Trotter product, and their rounding errors add up."""
    random = np.random.default_rng(seed)
    block = [
        (random.choice(GATES), random.permutation(WIRES).tolist(), int(random.integers(WEIGHTS)))
        for _ in range(period or depth)
    ]

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(WIRES), rotation="Y")
        for step in range(depth):
            gate, wires, weight = block[step % len(block)]
            gate(*[weights[weight]] * gate.num_params, wires=wires[: gate.num_wires])
        if noise:
            qml.AmplitudeDamping(noise, 0)
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Y(2)), qml.probs(1)]

    return circuit


def float32_pair(circuit, device="default.qubit"):
    """Our layer in float32, and PennyLane's in float64 with the same weights."""
    ours, theirs = pair(circuit, {"weights": WEIGHTS}, device, WIRES)
    theirs.load_state_dict(ours.float().state_dict())
    return ours, theirs


@pytest.mark.parametrize("period", [None, 5], ids=["random", "periodic"])
@pytest.mark.parametrize("depth", [20, 45, 100, 150, 400, 3000])
def test_float32_results_are_within_a_few_millionths_at_any_depth(depth, period):
    ours, theirs = float32_pair(random_circuit(depth, depth, period))
    x = 3 * torch.rand(WIRES, WIRES)
    expected, found = theirs(x.double()), ours(x)
    assert found.dtype == torch.float32
    for each in (found, torch.vmap(ours)(x)):
        assert_close(each.double(), expected, atol=FEW_MILLIONTHS, rtol=0)
    [slopes] = torch.autograd.grad(found[:, :2].sum(), ours.weights)
    [exact] = torch.autograd.grad(expected[:, :2].sum(), theirs.weights)
    assert (slopes - exact).norm() < FEW_MILLIONTHS * (exact.norm() + 10)


@pytest.mark.parametrize("depth", [100, 1000])
def test_so_are_those_under_noise(depth):
    circuit = random_circuit(0, depth, period=7, noise=0.1)
    (ours, _), x = float32_pair(circuit, "default.mixed"), 3 * torch.rand(2, WIRES)
    # default.mixed passes some gates through float32, so the channel is applied by hand.
    pure = qml.QNode(random_circuit(0, depth, period=7), qml.device("default.qubit"))
    z, *_ = pure(x.double(), ours.weights.double())
    assert_close(ours(x)[:, 0].double(), 0.1 + 0.9 * z, atol=FEW_MILLIONTHS, rtol=0)


def test_a_sum_over_many_outcomes_keeps_its_digits_in_plain_torch():
    def circuit(inputs):
        for wire in range(18):
            qml.RY(inputs[..., 0], wire)
        return [qml.expval(qml.Z(wire)) for wire in range(18)]

    layer = qtorch.TorchLayer(qml.QNode(circuit, qml.device("default.qubit")), {})
    x = torch.tensor([[1.3]])
    assert_close(torch.vmap(layer)(x), x.cos().expand(1, 18), atol=FEW_MILLIONTHS, rtol=0)


@pytest.mark.parametrize("route", ["traced", "recorded"])
@pytest.mark.parametrize("holder", ["layer", "closure"])
def test_a_float64_weight_gives_a_float64_state(holder, route):
    circuit, outer = random_circuit(1, 60, period=5), torch.rand(WEIGHTS).double().requires_grad_()

    def function(inputs, **own):
        inputs = (
            inputs.cumsum(-1).diff(prepend=0 * inputs[..., :1]) if route == "recorded" else inputs
        )
        return circuit(inputs, own.get("weights", outer))

    shapes = {"weights": WEIGHTS} if holder == "layer" else {}
    layer = qtorch.TorchLayer(qml.QNode(function, qml.device("default.qubit")), shapes).double()
    x = torch.randint(12, (40, WIRES)) / 4
    # One rounding of the result is all that is lost.
    assert_close(layer(x), layer(x.double()).float(), atol=1e-7, rtol=0)
    if holder == "layer":
        assert layer.state(x).dtype == torch.complex128


def test_an_angle_of_any_size_gives_its_cosine():
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0], 0), qml.RX(weight, 1)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]

    ours, _ = pair(circuit, {"weight": ()})
    x = torch.logspace(0, 300, 101, dtype=torch.float64)[:, None]
    x[5], ours.weight.data = torch.nan, x[40, 0].clone()
    expected = torch.cat([x, ours.weight.expand_as(x)], 1).cos()
    is_finite = x[:, 0].isfinite()
    assert_close(ours(x)[is_finite], expected[is_finite], atol=1e-11, rtol=0)


def refill_buffer(layer, x):
    buffer, total = np.zeros(x.shape[1]), 0
    for row in x.detach():
        buffer[:] = row
        total = total + layer(torch.from_numpy(buffer)).sum()
    return total + 0 * x.sum()


def clip_weights(layer, x):
    y = layer(x)
    layer.weights.data.clamp_(0, 1)
    return y.sum()


def step_weights(layer, x):
    y = layer(x)
    with torch.no_grad():
        layer.weights += 1
    return y.sum()


def add_in_place(layer, x):
    hidden = 2 * x
    hidden += layer(hidden)[:, :WIRES]
    return hidden.sum()


@pytest.mark.parametrize("edit", [refill_buffer, clip_weights, step_weights, add_in_place])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**16), count=st.integers(1, 4))
def test_two_derivatives_belong_to_the_forward_pass_that_was_run(edit, seed, count):
    x, found = rows(count, WIRES), []
    for layer in pair(random_circuit(seed, 15), {"weights": WEIGHTS}):
        leaves, total = [x, layer.weights], edit(layer, x)
        options = {"materialize_grads": True, "retain_graph": True}
        plain = torch.autograd.grad(total, leaves, **options)
        first = torch.autograd.grad(total, leaves, create_graph=True, **options)
        penalty = sum(each.square().sum() for each in first)
        found.append((plain, first, torch.autograd.grad(penalty, leaves, **options)))
    assert_close(*found)


@given(seed=st.integers(0, 2**16), count=st.integers(1, 5))
def test_any_batch_gives_pennylanes_results(seed, count):
    assert_agree(*pair(random_circuit(seed, 12), {"weights": WEIGHTS}), rows(count, WIRES))
