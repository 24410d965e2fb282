"""Expressibility, entangling capability and effective dimension."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch

import qtorch
from qtorch import analysis
from qtorch.analysis import effective_dimension, entangling_capability, expressibility
from tests.analysis.states.reference import hardware_efficient, layer_of, rows
from tests.analysis.states.sim_circuits import EXACT_ENTANGLEMENT, PUBLISHED, sim_layer


@pytest.mark.parametrize("number", PUBLISHED)
def test_published_expressibility(number):
    """A published value is one run of 5,000 pairs, so it scatters as ours do."""
    layer = sim_layer(number)
    runs = [expressibility(layer, seed=seed) for seed in range(12)]
    assert abs(np.mean(runs) - PUBLISHED[number][0]) < 3 * np.std(runs, ddof=1)


@pytest.mark.parametrize("number", EXACT_ENTANGLEMENT)
def test_entangling_capability_in_closed_form(number):
    found = entangling_capability(sim_layer(number), samples=40_000)
    assert found == pytest.approx(EXACT_ENTANGLEMENT[number], abs=0.004)


@pytest.mark.parametrize("wires", [1, 4, 10])
def test_a_circuit_that_stands_still_has_the_worst_expressibility(wires):
    def circuit(inputs, weight):
        qml.RZ(weight, 0)
        return qml.probs()

    found = expressibility(layer_of(circuit, {"weight": ()}, wires), samples=10)
    assert found == pytest.approx((2**wires - 1) * math.log(75))


def test_a_circuit_without_a_trace_gives_the_same():
    def make(branches):
        def circuit(inputs, weights):
            qml.RY(float(weights[0]) if branches else weights[0], 0)
            qml.CRX(weights[1] + inputs[..., 0], [0, 1])
            return qml.probs()

        return layer_of(circuit, {"weights": 2}, 2)

    x = rows(3, 1)
    for descriptor in (expressibility, entangling_capability):
        traced, recorded = (descriptor(make(each), x, samples=20) for each in (False, True))
        assert traced == pytest.approx(recorded)


@pytest.mark.parametrize("measure", [qml.probs, lambda: qml.expval(qml.Z(0))])
def test_effective_dimension_in_closed_form(measure):
    """After RY(θ) the Fisher information is 1, so that of two weights in one angle has rank 1."""

    def circuit(inputs, weights):
        qml.RY(inputs[..., 0] + weights.sum(), 0)
        return measure()

    found = effective_dimension(layer_of(circuit, {"weights": 2}, 1), rows(7, 1), 5000, samples=3)
    kappa = 5000 / (math.tau * math.log(5000))
    assert found == pytest.approx(math.log(1 + 2 * kappa) / math.log(kappa))


def test_effective_dimension_follows_its_definition():
    layer, x, n = hardware_efficient(2, 1), rows(4, 2).detach(), 1000
    drawn = torch.from_numpy(np.random.default_rng(3).uniform(-1, 1, (3, 8)))

    def chances(vector):
        return torch.stack(layer.qnode(x, vector[:6].view(1, 2, 3), vector[6:]), 1).softmax(1)

    fishers = []
    for vector in drawn:
        scores = torch.autograd.functional.jacobian(lambda v: chances(v).log(), vector)
        fishers.append(torch.einsum("rc,rci,rcj->ij", chances(vector), scores, scores) / len(x))
    fishers = torch.stack(fishers) * 8 / torch.stack([each.trace() for each in fishers]).mean()
    kappa = n / (math.tau * math.log(n))
    expected = 2 * (torch.eye(8) + kappa * fishers).det().sqrt().mean().log() / math.log(kappa)
    found = effective_dimension(
        layer, x, n, samples=3, seed=3, probabilities=lambda y: y.softmax(1)
    )
    assert found == pytest.approx(float(expected))


ANALYSES = {
    "kernel": analysis.kernel,
    "metric": analysis.metric_tensor,
    "expressibility": lambda layer, x: expressibility(layer, x, samples=2),
    "entangling": lambda layer, x: entangling_capability(layer, x, samples=2),
    "dimension": lambda layer, x: effective_dimension(layer, x, 100, samples=1),
    "variance": lambda layer, x: analysis.gradient_variance(layer, 2, x=x),
    "rank": lambda layer, x: analysis.jacobian_rank(layer, x=x),
    "drawing": lambda layer, x: analysis.plot_circuit(layer, x=x),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_weights_generators_and_bills_stay_as_they_were(name):
    def circuit(inputs, weights):
        qml.RY(inputs[..., 0] + weights[0] + torch.rand(()) + np.random.rand(), 0)
        qml.CRX(weights[1], [0, 1])
        return qml.expval(qml.Z(1))

    layer, x = layer_of(circuit, {"weights": 2}, 2), rows(2, 1)
    layer.backend = None if name == "kernel" else qtorch.backends.IonQEmulator()

    def snapshot():
        weights = layer.weights
        generators = torch.get_rng_state().tolist(), np.random.get_state()[2]
        return id(weights), weights.tolist(), weights.grad, generators, layer.backend.spent

    before = snapshot()
    with torch.inference_mode():
        ANALYSES[name](layer, x)
    assert snapshot() == before


def test_refusals():
    with pytest.raises(ValueError, match="how many features"):
        expressibility(hardware_efficient())
    with pytest.raises(ValueError, match="pure states"):
        entangling_capability(hardware_efficient(device="default.mixed"), 3)
    with pytest.raises(ValueError, match="at least 19 rows"):
        effective_dimension(hardware_efficient(), rows(5, 3))
    with pytest.raises(ValueError, match="not negative"):
        effective_dimension(hardware_efficient(), rows(50, 3), probabilities=lambda y: y)
    with pytest.raises(ValueError, match="Use fewer samples"):
        expressibility(qtorch.FourierQNN(1), samples=10**9)
