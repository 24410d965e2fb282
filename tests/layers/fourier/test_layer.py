"""FourierQNN's options, limits, shots and stored form."""

import math
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from qtorch import FourierQNN
from qtorch.backends import PennyLane, Simulator
from tests.layers.fourier import reference


def test_groups_are_independent_circuits():
    grouped, single = FourierQNN(6, 6, groups=3), FourierQNN(2, 2)
    x = torch.randn(5, 6)
    for group, own in enumerate(torch.arange(6).split(2)):
        single.load_state_dict({"weight": grouped.weight[group : group + 1]})
        assert_close(grouped(x)[:, own], single(x[:, own]))


def test_groups_that_share_an_output_are_averaged():
    shared, separate = FourierQNN(6, 2, groups=6), FourierQNN(6, 6, groups=6)
    separate.load_state_dict(shared.state_dict())
    x = torch.randn(5, 6)
    assert_close(shared(x), separate(x).view(5, 2, 3).mean(-1))


@pytest.mark.parametrize("encoding", ["exponential", "golomb", [0.5, 1.25]])
def test_trainable_scales_start_at_the_encoding(encoding):
    fixed = FourierQNN(2, encoding=encoding)
    trainable = FourierQNN(2, encoding=encoding, trainable_scales=True)
    trainable.load_state_dict(fixed.state_dict(), strict=False)
    x = torch.randn(5, 2)
    assert_close(trainable(x), fixed(x))


@given(st.sampled_from(["linear", "ternary", "golomb", [0.3, 2]]), st.integers(1, 2))
def test_the_nodes_fix_the_output_everywhere(encoding, features):
    layer = FourierQNN(features, 2, encoding=encoding).double()
    circuit, weights = layer.quantum_circuit, layer.weight.flatten(1)
    grid = circuit.interpolation()
    x = 5 * torch.randn(4, 1, circuit.num_inputs, dtype=torch.float64)
    run = PennyLane("default.qubit").run
    at_nodes = run(circuit, grid.nodes()[:, None], weights)
    assert_close(grid.evaluate(at_nodes, x), run(circuit, x, weights))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"in_features": 0}, "in_features=0 must be a whole number"),
        ({"depth": 2.5}, "depth=2.5 must be a whole number"),
        ({"encoding": "exponental"}, "Did you mean 'exponential'"),
        ({"layout": "Parallel"}, "Did you mean 'parallel'"),
        ({"encoding": []}, "list of scales"),
        ({"encoding": 3}, "list of scales"),
        ({"encoding": [1, math.nan]}, "scale nan"),
        ({"encoding": [1, 2], "repeats": 3}, "Leave repeats out"),
        ({"encoding": [1, 2, 3], "repeats": 2}, "Leave repeats out"),
        ({"encoding": "golomb", "layout": "sequential"}, "needs layout='parallel'"),
        ({"encoding": "golomb", "repeats": 5}, "up to 4 repeats"),
        ({"repeats": 10**9, "layout": "sequential"}, "fewer repeats"),
        ({"in_features": 5, "groups": 2}, "does not divide"),
        ({"in_features": 4, "out_features": 3, "groups": 2}, "multiple or a divisor"),
        ({"in_features": 11, "repeats": 3}, r"33 qubits \(64 GiB per row\).*groups=11"),
        ({"in_features": 64, "out_features": 10}, r"groups=64 with out_features=64.*\(64, 10\)"),
        ({"in_features": 10**6}, "2000000 qubits"),
        ({"out_features": 100}, "fewer outputs"),
        ({"backend": "default.qbit"}, "Did you mean 'default.qubit'"),
    ],
)
def test_bad_options_say_what_to_do(arguments, message):
    with pytest.raises(ValueError, match=message):
        FourierQNN(**{"in_features": 1} | arguments)


def test_too_many_rows_are_refused_before_memory_is_taken():
    x = torch.zeros(10_000, 10)
    with pytest.raises(ValueError, match="GiB of memory"):
        FourierQNN(10, backend="default.qubit")(x)
    with pytest.raises(ValueError, match="GiB of memory"):
        torch.func.jvp(FourierQNN(10), (x,), (x,))


def test_a_layer_too_wide_to_simulate_can_be_built_for_a_device():
    layer = FourierQNN(15, backend="lightning.qubit")
    layer.backend = None
    with pytest.raises(ValueError, match="30 qubits"):
        layer(torch.zeros(15))


@pytest.mark.parametrize("features", [1, 3])
def test_shots_have_the_covariance_of_one_joint_measurement(features):
    layer = FourierQNN(features, 2).double()
    x = torch.rand(features, dtype=torch.float64)
    exact = layer(x).detach()
    samples = layer.run_on(Simulator(shots=50), x.expand(40_000, -1)).detach()
    circuit = layer.quantum_circuit

    @qml.qnode(qml.device("default.qubit"))
    def product():
        circuit.apply(x, layer.weight.detach().flatten())
        return qml.expval(qml.Z(0) @ qml.Z(1))

    moments = torch.tensor([[1, product()], [product(), 1]])
    assert_close(samples.mean(0), exact, atol=4e-3, rtol=0)
    assert_close(50 * samples.T.cov(), moments - exact.outer(exact), atol=0.03, rtol=0)
    assert_close(samples * 25, (samples * 25).round())


def test_a_state_dict_of_the_first_release_opens():
    stored = torch.load(Path(__file__).parents[2] / "fixtures" / "fourier_qnn.pt")
    layer = FourierQNN(2, 2, trainable_scales=True)
    layer.load_state_dict(stored)
    weights = stored["weight"].numpy().reshape(2, 3, 4, 3)
    # The stored scales are half of the encoding's.
    expected = reference.outputs(weights, [0.15, -0.6], "exponential", 2, "parallel", 2)
    np.testing.assert_allclose(layer(torch.tensor([0.3, -1.2])).detach(), expected, atol=1e-5)
