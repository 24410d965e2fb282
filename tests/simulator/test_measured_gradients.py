"""With shots, a gradient is right on average and scatters as parameter shift does on a device."""

import copy
import math

import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import func
from torch.testing import assert_close

import qtorch
from qtorch.backends import Simulator
from qtorch.simulator import measured_gradients
from qtorch.simulator.shots import ShotNoise
from tests.accelerators.models import PLAIN, WithQNode, built, connector, layer

#: So many that a mean is right to six digits.
MANY = 10**13


def controlled(inputs, weights):
    qml.AngleEmbedding(inputs, range(3), "Y")
    qml.CRX(weights[0, 0, 0] * inputs[..., 0], [0, 1])
    qml.ctrl(qml.RY, [0, 1])(weights[0, 0, 0].sin(), 2)
    qml.SingleExcitation(weights[0, 1, 0], [1, 2])
    qml.ControlledPhaseShift(weights[1, 0, 0], [2, 0])
    return [qml.expval(qml.X(0) @ qml.Y(1) + 2 * qml.Z(2)), qml.var(qml.X(1))]


def branching(inputs, weights):
    qml.RY(inputs[0] if inputs[0] > 0.5 else inputs[1] * weights[0, 0, 0], 0)
    return qml.probs(0)


def amplitudes_under_noise():
    def embedded(inputs, weights):
        qml.AmplitudeEmbedding(inputs * weights[0, 0], range(2), pad_with=0.5)
        qml.CRY(weights[1, 0, 0], [0, 1])
        return qml.expval(qml.X(1))

    return layer(embedded, backend=Simulator(noise_model="Garnet"))


MODELS = PLAIN | {
    "controlled": lambda: layer(controlled),
    "recorded": lambda: layer(branching, backend="simulator"),
    "amplitudes under noise": amplitudes_under_noise,
    "direct sum": lambda: qtorch.QSPKANLayer(3, 2, circuit="direct-sum", squash="clamp"),
    "QNode": WithQNode,
    "TorchConnector": connector,
}


def with_shots(model, shots, **settings):
    noise_model = getattr(getattr(model, "backend", None), "noise_model", None)
    return qtorch.use_backend(model, Simulator(shots, noise_model=noise_model, **settings))


def gradients(model, x, order=1):
    x = x.clone().requires_grad_()
    loss = model(x).sin().sum()
    if order == 2:
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    return torch.autograd.grad(loss, [x, *model.parameters()])


@pytest.mark.parametrize("name", MODELS)
def test_many_shots_give_the_exact_gradient_and_few_do_not(name):
    model, x = MODELS[name]().double(), torch.rand(7, 3, dtype=torch.float64)
    exact = gradients(model, x)
    with with_shots(model, MANY):
        assert_close(gradients(model, x), exact, atol=1e-4, rtol=0)
    with with_shots(model, 10):
        x.requires_grad_()
        first, second = (torch.autograd.grad(model(x).flatten()[::2].sum(), x)[0] for _ in range(2))
    assert (first - second).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["TorchLayer", "controlled", "variance"])
def test_second_derivatives_shift_twice(name, monkeypatch):
    monkeypatch.setattr(measured_gradients, "_NUMBERS_AT_ONCE", 5000)
    model, x = MODELS[name]().double(), torch.rand(2, 3, dtype=torch.float64)
    exact = gradients(model, x, order=2)
    with with_shots(model, MANY, seed=0):
        assert_close(gradients(model, x, order=2), exact, atol=1e-4, rtol=0)


def slopes_of(gate, theta, backend, repeats=4000):
    @qtorch.qnode(qml.device("default.qubit"), shots=100, backend=backend)
    def circuit(angles):
        qml.X(0)
        gate(angles)
        return qml.expval(qml.Z(1))

    angles = torch.full((repeats,), theta, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(circuit(angles).sum(), angles)[0]


@pytest.mark.parametrize("backend", [None, Simulator(100)])
@pytest.mark.parametrize(
    ("gate", "squared_factors"),
    [(lambda a: qml.RY(a, 1), 1 / 2), (lambda a: qml.CRY(a, [0, 1]), 3 / 8)],
)
def test_the_scatter_is_that_of_pennylanes_shift_rules(gate, squared_factors, backend):
    # At each shift of π/2 or 3π/2, one shot of Z has the variance cos²θ.
    slopes = slopes_of(gate, 0.7, backend)
    assert slopes.mean() == pytest.approx(-math.sin(0.7), abs=0.004)
    assert slopes.var() == pytest.approx(squared_factors * math.cos(0.7) ** 2 / 100, rel=0.1)


def test_as_in_pennylane_only_a_gate_without_a_path_to_the_measurement_has_no_scatter():
    assert slopes_of(lambda a: qml.RY(a, 2), 0.7, None).abs().max() == 0
    assert slopes_of(lambda a: (qml.H(1), qml.RZ(a, 1)), 0.7, None).std() > 0.05


def test_simulated_gradients_are_exact():
    slopes = slopes_of(lambda a: qml.RY(a, 1), 0.7, Simulator(100, "simulated"), repeats=3)
    assert_close(slopes, torch.full_like(slopes, -math.sin(0.7)))


def test_spsa_is_right_on_average_but_for_its_finite_step():
    model, x = built("TorchLayer").double(), torch.rand(1, 3, dtype=torch.float64)
    [exact] = torch.autograd.grad(model(x).sum(), model.weights)
    with with_shots(model, 1000, gradient="spsa"):
        [mean] = torch.autograd.grad(model(x.expand(20_000, 3)).sum() / 20_000, model.weights)
    assert 0.8 < (mean * exact).sum() / exact.square().sum() < 1.02
    assert torch.cosine_similarity(mean.flatten(), exact.flatten(), 0) > 0.99


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa"])
def test_a_seed_fixes_the_gradient_also_under_a_checkpoint(gradient):
    model, x = layer(controlled, backend=Simulator(20, gradient, seed=3)), torch.rand(4, 3)
    twin = copy.deepcopy(model)
    model(x).square().sum().backward()
    torch.utils.checkpoint.checkpoint(twin, x, use_reentrant=False).square().sum().backward()
    assert_close(twin.weights.grad, model.weights.grad)


@pytest.mark.parametrize("name", ["TorchLayer", "QSPActivation"])
def test_vmap_grad_and_the_compiler_measure_too(name):
    model, x = built(name).double(), torch.rand(4, 3, dtype=torch.float64)

    def by_compiler(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(torch.compile(model, backend="eager")(x).sum(), x)[0]

    by_row = torch.vmap(func.grad(lambda row: model(row).sum()))
    by_jacobian = torch.vmap(lambda row: func.jacrev(model)(row).sum(0))
    exact = by_row(x)
    with with_shots(model, 10**8, seed=0):
        for slopes in (by_row, by_jacobian, by_compiler):
            assert 1e-6 < (slopes(x) - exact).abs().max() < 2e-3


def test_what_cannot_be_measured_is_refused():
    model, x = layer(controlled, backend=Simulator(10)), torch.rand(3)
    with pytest.raises(RuntimeError, match="gradient='simulated'"):
        func.jvp(model, (x,), (x,))
    with pytest.raises(RuntimeError, match="gradient='simulated'"):
        torch.autograd.functional.jacobian(model, x, vectorize=True)
    with pytest.raises(ValueError, match="'adjoint'"):
        Simulator(10, "adjoint")


@given(st.integers(0, 9), st.sampled_from([3, 50, 5000]), st.integers(0, 2**32))
def test_shots_follow_their_distribution(qubits, shots, seed):
    generator = torch.Generator().manual_seed(seed)
    exact = torch.rand(2**qubits, generator=generator) + 0.5
    exact[1::3] = 0
    exact /= exact.sum()
    counts = (ShotNoise(shots, generator).distribution(exact.expand(1000, -1)) * shots).round()
    assert (counts.sum(1) == shots).all()
    assert not counts[:, 1::3].any()
    if qubits > 1:
        seen, chances = counts.sum(0).double()[exact > 0], exact.double()[exact > 0]
        assert stats.chisquare(seen, seen.sum() * chances / chances.sum()).pvalue > 1e-5
        variance = (shots * exact[0] * (1 - exact[0])).item()
        assert counts[:, 0].var().item() == pytest.approx(variance, rel=0.3, abs=0.02)


def test_one_row_of_a_circuit_that_goes_through_pennylane():
    def postselecting(inputs, weights):
        qml.RY(inputs[0] / 10, 0)
        qml.CNOT([0, 1])
        qml.measure(0, postselect=0)
        return qml.expval(qml.Z(1))

    with pytest.warns(qtorch.backends.FallbackWarning):
        assert layer(postselecting, backend=Simulator(20))(torch.rand(3)) == 1
