"""Phases, ranks and gradient variances against counts of parameters and known limits."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.func import functional_call

from qtorch import FourierQNN, analysis


def resultant(phases, combination):
    return float(torch.exp(1j * (phases @ torch.tensor(combination).double())).mean().abs())


def test_only_the_sequential_circuit_ties_its_phases():
    # Its c2, c3 and c4 are one number times p²exp(-iφ), ±2pq and q²exp(iφ), for real p and q.
    sequential = analysis.coefficient_phases(FourierQNN(1, layout="sequential"))
    parallel = analysis.coefficient_phases(FourierQNN(1))
    assert sequential.shape == parallel.shape == (10_000, 4)
    assert resultant(sequential, [0, 1, -2, 1]) == pytest.approx(1, abs=1e-9)
    assert resultant(parallel, [0, 1, -2, 1]) < 0.5
    assert max(resultant(parallel, row) for row in np.eye(4).tolist()) < 0.04


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "golomb", "repeats": 3}, {"encoding": [1, 2.5]}]
)
def test_phases_are_those_of_a_layer_with_the_drawn_weights(options):
    layer = FourierQNN(1, **options).double()
    phases = analysis.coefficient_phases(layer, 3, seed=5)
    drawn = np.random.default_rng(5).uniform(0, math.tau, (3, *layer.weight.shape))
    layer.weight.data = torch.from_numpy(drawn[2])
    result = analysis.spectrum(layer)
    expected = result.coefficients[torch.isin(result.frequencies, layer.frequencies)]
    torch.testing.assert_close(torch.polar(expected.abs(), phases[2]), expected)


def test_several_features_give_one_phase_a_pair_of_opposite_frequencies():
    layer = FourierQNN(2, trainable_scales=True)
    layer.scales.data += torch.rand(2, 2)
    assert analysis.coefficient_phases(layer, 5).shape == (5, (81 - 1) // 2)


@pytest.mark.parametrize("repeats", [1, 2, 3, 5])
@pytest.mark.parametrize("encoding", ["linear", "exponential"])
def test_one_qubit_moves_in_two_directions_an_encoding_and_one_more(encoding, repeats):
    # A state and an axis have 2 angles each and a block between has 3; each RZ absorbs one.
    layer = FourierQNN(1, encoding=encoding, repeats=repeats, layout="sequential")
    assert analysis.jacobian_rank(layer) == 2 * repeats + 1


@pytest.mark.parametrize("qubits", [2, 3])
def test_a_deep_golomb_circuit_has_the_freedom_of_a_state_and_an_observable(qubits):
    size = 2**qubits
    layer = FourierQNN(1, encoding="golomb", repeats=qubits, depth=8)
    assert analysis.jacobian_rank(layer) == (2 * size - 2) + size**2 // 2 - (size - 1)
    assert analysis.num_directions(layer) == size * (size - 1) + 1


@pytest.mark.parametrize(
    ("widths", "options"),
    [((1, 1), {"depth": 1}), ((2, 2), {"repeats": 1}), ((1, 1), {"encoding": [0.5, 1.25]})],
)
def test_the_rank_is_that_of_the_outputs_at_many_points(widths, options):
    layer, x = FourierQNN(*widths, **options).double(), 9 * torch.randn(60, widths[0]).double()
    jacobian = torch.autograd.functional.jacobian(
        lambda weight: functional_call(layer, {"weight": weight}, x).flatten(), layer.weight
    )
    expected = int(torch.linalg.matrix_rank(jacobian.flatten(1), rtol=1e-10))
    assert analysis.jacobian_rank(layer, current=True) == expected
    assert analysis.jacobian_rank(layer) == expected


def test_zero_weights_are_an_extremum_and_move_nothing():
    layer = FourierQNN(1)
    torch.nn.init.zeros_(layer.weight)
    assert analysis.jacobian_rank(layer, current=True) == 0
    assert analysis.jacobian_rank(layer) == 9


@pytest.mark.parametrize("options", [{}, {"repeats": 4}, {"encoding": "ternary", "repeats": 3}])
def test_the_least_depth_is_the_first_of_full_rank(options):
    least = analysis.least_depth(FourierQNN(1, **options))
    layers = [FourierQNN(1, depth=depth, **options) for depth in range(1, least + 1)]
    full = [analysis.jacobian_rank(layer) == analysis.num_directions(layer) for layer in layers]
    assert full == [False] * (least - 1) + [True]


def test_it_says_why_there_is_no_least_depth():
    with pytest.raises(ValueError, match="No depth reaches all 9 directions: the rank is 5"):
        analysis.least_depth(FourierQNN(1, layout="sequential"))
    with pytest.raises(ValueError, match=r"At max_depth=1 .* of 33 directions"):
        analysis.least_depth(FourierQNN(1, repeats=4), max_depth=1)
    fixed = FourierQNN(1, ansatz=qml.BasicEntanglerLayers, ansatz_shape=(5, 2))
    with pytest.raises(ValueError, match="ansatz_shape"):
        analysis.least_depth(fixed)


@pytest.mark.parametrize(
    "call",
    [
        lambda: analysis.coefficient_phases(FourierQNN(1), 10**9),
        lambda: analysis.jacobian_rank(FourierQNN(5)),
        lambda: analysis.least_depth(FourierQNN(10)),
        lambda: analysis.gradient_variance(FourierQNN(12)),
    ],
)
def test_oversized_jobs_are_refused(call):
    with pytest.raises(ValueError, match="the limit is"):
        call()


@pytest.mark.parametrize("trainable", [False, True])
def test_the_gradient_variance_of_one_qubit_has_its_closed_form(trainable):
    # f = cos a cos b - sin a sin b cos x, so each slope's mean square is 1/4 + 1/8.
    def turn(weights, wires):
        qml.RY(weights[0], wires[0])

    layer = FourierQNN(1, repeats=1, ansatz=turn, ansatz_shape=[1], trainable_scales=trainable)
    assert analysis.gradient_variance(layer, 20_000) == pytest.approx(3 / 8, rel=0.03)


def test_deep_circuits_approach_the_variance_of_random_unitaries():
    layers = [FourierQNN(1, repeats=qubits, depth=12) for qubits in (6, 4, 5)]
    qubits, variances = analysis.plot_gradient_variance(layers, 100).lines[0].get_data()
    assert list(qubits) == [4, 5, 6]
    np.testing.assert_allclose(variances, 2.0 ** -(np.array(qubits) + 1), rtol=0.2)


def test_the_phase_plot_shows_the_chosen_columns():
    layer = FourierQNN(1)
    ax = analysis.plot_phases(layer, [0, 3], samples=50)
    expected = analysis.coefficient_phases(layer, 50)[:, [0, 3]]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("arg c(1)", "arg c(4)")
    assert analysis.plot_phases(layer, samples=50).get_zlabel() == "arg c(3)"
    with pytest.raises(ValueError, match="projection='3d'"):
        analysis.plot_phases(layer, [0, 1, 2], samples=50, ax=ax)
