"""Kernels and metric tensors, against PennyLane and against their definitions."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from sklearn.datasets import make_moons
from sklearn.svm import SVC
from torch.nn.utils import parameters_to_vector, prune, vector_to_parameters
from torch.testing import assert_close

import qtorch
from qtorch.analysis import kernel, metric_tensor
from tests.analysis.states.reference import (
    expected_states,
    hardware_efficient,
    layer_of,
    rows,
    state_qnode,
    workloads,
)
from tests.tracing.test_gates import GATES, LABELS

pytestmark = pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")


def pennylanes_metric(layer, row):
    """From the derivatives of PennyLane's state, by its own autograd."""
    qnode, names = state_qnode(layer), list(layer.qnode_weights)

    def state(*weights):
        return torch.view_as_real(qnode(row.detach(), **dict(zip(names, weights, strict=True))))

    weights = tuple(layer.parameters())
    psi = torch.view_as_complex(state(*weights)).detach()
    parts = torch.autograd.functional.jacobian(state, weights, vectorize=True)
    slopes = torch.cat([each.reshape(len(psi), 2, -1) for each in parts], 2)
    slopes = torch.complex(*slopes.unbind(1))
    along = psi.conj() @ slopes
    return (slopes.mH @ slopes - along.conj().outer(along)).real


def assert_metric_measures_steps(layer, x, fidelity, tolerance=1e-5):
    """The fidelity between the states a small step s apart is 1 - s g s."""
    start, metric = parameters_to_vector(layer.parameters()).detach(), metric_tensor(layer, x)
    for _ in range(3):
        direction, states = torch.randn_like(start), []
        for sign in (1, -1):
            vector_to_parameters(start + sign * 1e-4 * direction, layer.parameters())
            states.append(layer.state(x).detach())
        expected = float(direction @ metric @ direction)
        assert (1 - fidelity(*states)) / 4e-8 == pytest.approx(expected, rel=tolerance)


def noisy_layer(channel=qml.DepolarizingChannel):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.StronglyEntanglingLayers(weights, range(2))
        if channel:
            channel(0.1, 0), channel(0.2, 1)
        return qml.expval(qml.Z(0))

    return layer_of(circuit, {"weights": (2, 2, 3)}, 2, "default.mixed")


def test_the_kernel_is_pennylanes():
    layer, x, other = hardware_efficient(), rows(3, 3).detach(), rows(2, 3).detach()

    @qml.qnode(qml.device("default.qubit", wires=3))
    def overlap(a, b):
        gates = [qml.tape.make_qscript(layer.qnode.func)(v, **layer.qnode_weights) for v in (a, b)]
        for gate in gates[0].operations:
            qml.apply(gate)
        for gate in reversed(gates[1].operations):
            qml.adjoint(gate)
        return qml.probs()

    expected = qml.kernels.kernel_matrix(x, other, lambda a, b: overlap(a, b)[0])
    found = kernel(layer, x, other)
    assert_close(found, expected)
    for each in (found, expected):
        each.square().sum().backward()
        layer.weights.grad *= -1
    assert layer.weights.grad.abs().max() < 1e-12 < layer.gains.grad.abs().max()


def test_the_kernel_feeds_scikit_learn_and_can_be_trained():
    x, y = make_moons(80, noise=0.1, random_state=0)
    layer = qtorch.FourierQNN(2, repeats=2, layout="sequential", encoding="linear", depth=1)
    assert SVC(kernel=partial(kernel, layer), C=10).fit(x, y).score(x, y) > 0.9
    signs = torch.tensor(2.0 * y - 1).float()

    def alignment():
        matrix = kernel(layer, torch.tensor(x))
        return signs @ matrix @ signs / (matrix.norm() * len(signs))

    before, optimiser = alignment(), torch.optim.Adam(layer.parameters(), 0.1, maximize=True)
    for _ in range(20):
        optimiser.zero_grad()
        alignment().backward()
        optimiser.step()
    assert alignment() > before + 0.02


def test_kernels_of_groups_and_of_mixed_states():
    layer, x = qtorch.FourierQNN(2, 2, groups=2, dtype=torch.float64), rows(4, 2)
    whole = torch.stack([torch.kron(*each) for each in layer.state(x)])
    assert_close(kernel(layer, x), (whole @ whole.mH).abs() ** 2)
    noisy = noisy_layer()
    states = expected_states(noisy, x, "default.mixed")
    assert_close(kernel(noisy, x), torch.einsum("aij,bji->ab", states, states).real)


def test_the_metric_is_pennylanes_metric_tensor():
    def gates(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.BasicEntanglerLayers(weights[:2], range(2), rotation=qml.RY)
        qml.RX(weights[2, 0], 1)  # With CRX here, PennyLane differs from its own state's metric.
        qml.IsingZZ(weights[2, 1], [0, 1])
        return qml.expval(qml.Z(0))

    layer, x = layer_of(gates, {"weights": (3, 2)}, 2), rows(2, 2).detach()
    device = qml.device("default.qubit", wires=3)
    qnodes = [qml.QNode(partial(gates, row.numpy()), device) for row in x]
    expected = [qml.metric_tensor(each)(layer.weights).reshape(6, 6) for each in qnodes]
    assert_close(metric_tensor(layer, x), torch.stack(expected), atol=1e-7, rtol=0)
    assert_close(metric_tensor(layer, x, mean=True), metric_tensor(layer, x).mean(0))
    assert metric_tensor(layer, x[0]).shape == (6, 6)
    assert metric_tensor(layer, x[:0]).shape == (0, 6, 6)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(list(GATES)), st.permutations(LABELS)), max_size=5))
def test_the_metric_of_random_circuits(gates):
    def circuit(inputs, angles):
        qml.AngleEmbedding(inputs * angles[0], LABELS, rotation="Y")
        for k, (name, order) in enumerate(gates):
            GATES[name]([angles[k], inputs[..., 1] * angles[1].sin(), angles[k - 1]], order)
        return qml.expval(qml.Z("b"))

    layer, x = layer_of(circuit, {"angles": 5}, LABELS), rows(2, 5)
    assert_close(metric_tensor(layer, x)[1], pennylanes_metric(layer, x[1]))


def test_public_workloads(shared):
    for name, layer, width in workloads(shared):
        x = rows(2, width)
        states = expected_states(layer, x)
        assert_close(kernel(layer, x), (states @ states.mH).abs() ** 2)
        if states.shape[1] < 256:  # The reference takes seconds for the others.
            assert_close(metric_tensor(layer, x)[0], pennylanes_metric(layer, x[0]), msg=name)


def trained_amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs + weights, range(2), normalize=True)
    qml.U3(*weights[:3], 0)
    return qml.probs()


def branching(inputs, weights):
    (qml.RX if inputs[0] > 0.5 else qml.RY)(weights[0] * inputs[1], 0)
    qml.CRot(*weights[1:], [0, 1])
    return qml.probs()


def off_the_engine(inputs, weights):
    qml.RY(inputs[..., 0] * weights[3], 0)
    qml.QubitUnitary(qml.SpecialUnitary.compute_matrix(weights[:3], 1), 0)
    return qml.probs()


@pytest.mark.parametrize("circuit", [trained_amplitudes, branching, off_the_engine])
def test_the_metric_by_every_route(circuit):
    layer, x = layer_of(circuit, {"weights": 4}, 2), rows(3, 4)
    assert_close(metric_tensor(layer, x), torch.stack([pennylanes_metric(layer, r) for r in x]))


def test_the_metric_of_groups_scales_and_pruned_weights():
    layer = qtorch.FourierQNN(2, 2, groups=2, depth=1, trainable_scales=True).double()
    prune.random_unstructured(layer, "weight", 0.3)

    def fidelity(a, b):
        return float((a.conj() * b).sum(1).abs().square().prod())

    assert_metric_measures_steps(layer, rows(2), fidelity)


def uhlmann(a, b):
    root = sqrtm(a.numpy())
    return np.trace(sqrtm(root @ b.numpy() @ root)).real ** 2


DEPOLARISING = qml.NoiseModel(
    {qml.noise.op_eq(qml.CNOT): lambda op, **_: [qml.DepolarizingChannel(0.1, w) for w in op.wires]}
)


@pytest.mark.parametrize("noise_model", [DEPOLARISING, "Garnet"])
def test_a_backends_noise_reaches_the_kernel_and_the_metric(noise_model):
    backend = qtorch.backends.Simulator(noise_model=noise_model)
    for layer in (qtorch.FourierQNN(2, repeats=1, depth=1).double(), hardware_efficient(2, 1)):
        x = rows(2, 2)
        metric_tensor(layer, x)  # Its trace must not serve under noise.
        layer.backend = backend
        states = layer.state(x)
        # Undoing a circuit has about the noise of a second state.
        overlaps = torch.einsum("aij,bji->ab", states, states).real
        assert_close(kernel(layer, x), overlaps, atol=0.1, rtol=0)
        assert kernel(layer, x).max() < 0.999
        assert_metric_measures_steps(layer, x[0], uhlmann, 1e-3)


def test_the_metric_of_mixed_states_is_bures():
    assert_metric_measures_steps(noisy_layer(), rows(2), uhlmann, 1e-4)
    pure, x = noisy_layer(None), rows(2)
    assert_close(metric_tensor(pure, x), pennylanes_metric(pure, x))
    single = metric_tensor(pure.float(), x.float())
    assert_close(single.double(), metric_tensor(pure.double(), x), atol=1e-4, rtol=0)


def test_the_metric_ignores_modes_hooks_and_frozen_parameters():
    layer, x = hardware_efficient(), rows(2, 3)
    expected = metric_tensor(layer, x)
    layer.weights.register_hook(torch.zeros_like)
    layer.gains.requires_grad_(False)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(metric_tensor(layer, x), expected)
    assert layer.weights.grad is None


def test_refusals():
    layer = qtorch.FourierQNN(1)
    with pytest.raises(ValueError, match="For one feature"):
        kernel(layer, torch.rand(5))
    with pytest.raises(ValueError, match="They must agree"):
        kernel(hardware_efficient(), rows(2, 3), rows(2, 2))
    with pytest.raises(ValueError, match="Pass at most"):
        kernel(layer, torch.zeros(10**5, 1))
    with pytest.raises(TypeError, match="holds none"):
        metric_tensor(qtorch.QSPKAN([1, 1]), torch.rand(2, 1))
