"""raise_degree and prune keep the function, and leave a model that saves and loads."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from qtorch import QSPActivation, QSPKANLayer, prune, raise_degree, training
from tests.solver.samples import SQUARE, bump, network, predict, relative_error, sample

X, _ = sample(bump, SQUARE, 300)
MIXINGS = st.sampled_from(["edge", "hadamard", "learned"])


def assert_round_trips(model, fresh):
    fresh.load_state_dict(model.state_dict())
    for copy in (fresh, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(predict(copy, X), predict(model, X))


@given(MIXINGS, st.booleans(), st.integers(3, 40))
def test_a_higher_degree_keeps_the_function(mixing, coherent, degree):
    model, fresh = (network([2, 3, 2], mixing, coherent=coherent, degree=3) for _ in range(2))
    before = predict(model, X)
    assert raise_degree(model, degree).degree == degree
    np.testing.assert_allclose(predict(model, X), before, atol=1e-12)
    assert_round_trips(model, fresh)


def test_layers_inside_any_module_are_raised_and_stay_tied_and_frozen():
    model = nn.Sequential(QSPActivation(2), nn.Linear(2, 2), QSPActivation(2), QSPKANLayer(2, 1))
    model.double()
    model[2].angles = model[0].angles
    model[3].requires_grad_(False)
    before = predict(model, X)
    raise_degree(model, 9)
    np.testing.assert_allclose(predict(model, X), before, atol=1e-13)
    assert model[2].angles is model[0].angles
    assert [(model[k].degree, model[k].angles.requires_grad) for k in (0, 3)] == [
        (9, True),
        (9, False),
    ]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (QSPActivation(2, 8), "below the 8"),
        (QSPActivation(2, signal="direct"), "signal='direct'"),
        (QSPKANLayer(2, 2, readout="probability"), "readout='probability'"),
    ],
)
def test_what_would_change_the_function_is_refused_before_anything_changes(other, message):
    model = nn.Sequential(QSPActivation(2, 3), other)
    with pytest.raises(ValueError, match=message):
        raise_degree(model, 7)
    assert model[0].degree == 3


def test_pruning_a_solved_model_leaves_its_natural_widths():
    model = network([2, 4, 3, 1])
    x, y = sample(np.divide, [(1, 2)] * 2, 300)
    training.solve(model, x, y)
    assert training.prune(model, x).widths == [2, 1, 1, 1]
    assert relative_error(model, x, y) < 1e-10
    assert_round_trips(model, network([2, 4, 3, 1]))


@pytest.mark.parametrize("side", ["incoming", "outgoing"])
def test_a_node_with_constant_edges_on_either_side_goes(side):
    model = network([2, 3, 2])
    layer, slots = (0, [2, 3]) if side == "incoming" else (1, [1, 4])
    model.layers[layer].angles.data[slots, 1:] = 0
    before = predict(model, X)
    assert prune(model, X, threshold=1e-9).widths == [2, 2, 2]
    np.testing.assert_allclose(predict(model, X), before, atol=1e-13)


@given(MIXINGS, st.booleans(), st.floats(0, 0.9))
def test_no_output_changes_by_more_than_the_threshold(mixing, coherent, threshold):
    model, fresh = (network([2, 6, 4, 2], mixing, coherent=coherent) for _ in range(2))
    before = predict(model, X)
    prune(model, X, threshold=threshold)
    assert relative_error(model, X, before) <= 1.002 * threshold + 1e-12
    assert_round_trips(model, fresh)


def test_a_faint_hadamard_slot_becomes_constant_and_the_widths_stay():
    model = network([2, 4, 1], "hadamard")
    model.layers[1].angles.data[2] *= 1e-7
    assert prune(model, X).widths == [2, 4, 1]
    assert model.layers[1].angles[:, 1:].any(1).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("x", "threshold", "message"),
    [(X[:1], 0.1, "two rows"), (X.T, 0.1, "shape"), (X * np.nan, 0.1, "finite"), (X, 5, "share")],
)
def test_prune_refuses_bad_input(x, threshold, message):
    with pytest.raises(ValueError, match=message):
        prune(network([2, 2, 1]), torch.tensor(x), threshold=threshold)


def test_solve_goes_on_from_a_model_with_dead_nodes():
    x, y = sample(np.divide, [(1, 2)] * 2, 300)
    model = network([2, 3, 2, 1])
    training.solve(model, x, y, tolerance=1e-3)
    report = training.solve(model, x, y)
    assert report.converged
    assert relative_error(model, x, y) < 1e-10


@pytest.mark.parametrize(("seed", "noise"), [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1e-3), (1, 1e-3)])
def test_no_function_is_left_in_two_branches(seed, noise):
    x, y = sample(bump, SQUARE, seed=seed)
    model = network([2, 5, 1])
    training.solve(model, x, y + noise * np.random.default_rng(0).normal(size=len(y)))
    assert prune(model, x).widths == [2, 1, 1]
