"""solve against formulas, on rows that it has not seen."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import j0

from qtorch.training import solve
from tests.solver.samples import SQUARE, bump, network, predict, relative_error, sample


def solved_error(model, formula, ranges, rows=1000, **options):
    solve(model, *sample(formula, ranges, rows), **options)
    return relative_error(model, *sample(formula, ranges, seed=1))


@pytest.mark.parametrize("seed", range(8))
def test_the_bump_to_ten_digits(seed):
    model = network([2, 1, 1])
    report = solve(model, *sample(bump, SQUARE, seed=seed), seed=seed)
    x, y = sample(bump, SQUARE, seed=100 + seed)
    assert np.sqrt(np.mean((predict(model, x)[:, 0] - y) ** 2)) < 1e-10
    assert report.converged


@pytest.mark.parametrize(
    ("widths", "mixing", "formula", "limits"),
    [
        ([1, 1], "edge", np.log, (1, 5)),
        ([2, 1], "edge", lambda x, y: np.sin(3 * x) + 1 / y, (1, 3)),
        ([2, 1, 1], "edge", lambda x, y: x / y, (1, 5)),
        ([2, 1, 1], "edge", np.hypot, (1, 5)),
        ([2, 1, 1], "edge", lambda u, v: (u + v) / (1 + u * v), (-0.8, 0.8)),
        ([2, 1, 1], "edge", lambda x, y: np.sin(5 * x + 3 * y), (-1, 1)),
        ([2, 2, 1], "edge", lambda x, y: x * y, (-1, 1)),
        ([2, 5, 1], "edge", bump, (-1, 1)),
        ([3, 1, 1], "edge", lambda q, p, r: q * p / r**2, (1, 5)),
        ([3, 2, 1], "edge", lambda t, a, b: t * np.log(a / b), (1, 5)),
        ([3, 2, 2, 1], "edge", lambda a, b, n: 1 / (1 / a + n / b), (1, 5)),
        ([3, 2, 2, 1], "edge", lambda q, v, angle: q * v * np.sin(angle), (1, 5)),
        ([2, 2, 1], "hadamard", lambda x, y: x * y, (-1, 1)),
        ([3, 1, 1], "hadamard", lambda x, y, z: x * y / z, (1, 5)),
        ([3, 8, 3, 1], "hadamard", lambda t, a, b: t * np.log(a / b), (1, 5)),
    ],
)
def test_formulas_at_their_natural_widths(widths, mixing, formula, limits):
    model = network(widths, mixing)
    assert solved_error(model, formula, [limits] * widths[0]) < 1e-6
    assert model.widths == widths


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("formula", "limits"),
    [
        (np.multiply, (0.1, 10)),
        (lambda x, y: x * y / (x + y), (1, 10)),
        (lambda x, y: np.sin(x * y), (1, 5)),
    ],
)
def test_the_corners_of_the_box_where_no_row_fell(formula, limits, seed):
    model = network([2, 1, 1])
    x, y = sample(formula, [limits] * 2, seed=seed)
    solve(model, x, y)
    grid = np.stack(np.meshgrid(*np.linspace(x.min(0), x.max(0), 40).T), -1).reshape(-1, 2)
    assert relative_error(model, grid, formula(*grid.T)) < 1e-6


def test_between_the_values_of_a_coarse_grid():
    def formula(x, y, z):
        return x * y / z

    grid = np.stack(np.meshgrid(*[np.linspace(1, 5, 10)] * 3), -1).reshape(-1, 3)
    model = network([3, 1, 1])
    solve(model, grid, formula(*grid.T))
    assert relative_error(model, *sample(formula, [(1, 5)] * 3)) < 1e-8


def test_a_grid_that_too_few_nodes_can_interpolate():
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 30)] * 2), -1).reshape(-1, 2)
    model = network([2, 2, 1])
    solve(model, grid, grid.prod(1))
    assert relative_error(model, *sample(np.multiply, [(0, 1)] * 2)) < 1e-8


def test_an_inner_function_that_oscillates():
    assert solved_error(network([2, 1, 1]), lambda x, y: np.exp(j0(20 * x) + y**2), SQUARE) < 1e-8


def test_negative_inputs_are_as_easy_as_positive_ones():
    assert solved_error(network([2, 1, 1]), np.divide, [(-10, -0.1)] * 2) < 1e-6


def test_inputs_that_keep_to_one_side_of_a_singularity_in_their_box():
    def formula(v, c):
        return 1 / np.sqrt(1 - (v / c) ** 2)

    x, _ = sample(np.divide, [(1, 5), (1, 5)], 6000)
    fitted, fresh = np.array_split(x[x[:, 0] < 0.8 * x[:, 1]], 2)
    model = network([2, 1, 1])
    solve(model, fitted, formula(*fitted.T))
    assert relative_error(model, fresh, formula(*fresh.T)) < 1e-6


def test_the_degree_is_no_higher_than_the_formula_needs():
    model = network([2, 1, 1])
    assert solve(model, *sample(bump, SQUARE)).degree < 25


@settings(max_examples=10)
@given(st.integers(-150, 150), st.integers(-150, 150), st.floats(-1e3, 1e3))
def test_units_do_not_matter(x_exponent, y_exponent, offset):
    a, b = 10.0**x_exponent, 10.0**y_exponent
    ranges = [(a * (offset - 1), a * (offset + 1)), (-1, 1)]
    error = solved_error(network([2, 1, 1]), lambda x, y: b * bump(x / a - offset, y), ranges, 400)
    assert error < 1e-8


def test_learned_mixing_is_used_as_it_stands():
    model = network([2, 4, 1], "learned")
    turns = model.layers[0].mixing_angles.data.normal_().clone()
    assert solved_error(model, bump, SQUARE) < 1e-9
    assert model.layers[0].mixing_angles.equal(turns)


@pytest.mark.parametrize(("widths", "mixing"), [([2, 1, 1], "edge"), ([2, 2, 1], "hadamard")])
def test_coherent_networks(widths, mixing):
    assert solved_error(network(widths, mixing, coherent=True), bump, SQUARE) < 1e-6


def test_outputs_of_different_scales():
    def both(x, y):
        return np.stack([1e6 * x * y, 1e-6 * np.log(x * y)], 1)

    assert solved_error(network([2, 2, 2]), both, [(1, 3)] * 2) < 1e-8


def test_outputs_that_share_hadamard_slots_each_get_a_gain():
    def both(x, y):
        return np.stack([3 * (np.exp(x) + y**2), 40 * (np.exp(x) - y**2) + np.pi], 1)

    x, _ = sample(both, SQUARE)
    x[:, 1] += x[:, 0] / 2  # Correlated, so that standardising does not give the right gains.
    model = network([2, 2], "hadamard")
    solve(model, x, both(*x.T))
    assert relative_error(model, x, both(*x.T)) < 1e-9


@pytest.mark.parametrize("rows", [150, 1000])
def test_noise_is_not_fitted(rows):
    x, y = sample(bump, SQUARE, rows)
    noise = 0.05 * np.random.default_rng(2).normal(size=rows)
    model = network([2, 3, 1])
    report = solve(model, x, y + noise, restarts=3)
    fresh, truth = sample(bump, SQUARE, seed=1)
    assert np.sqrt(np.mean((predict(model, fresh)[:, 0] - truth) ** 2)) < 0.05 * 12 / rows**0.5
    assert report.train_rmse > 0.035
    assert not report.converged


def test_more_rows_than_the_search_holds():
    assert solved_error(network([2, 1, 1]), bump, SQUARE, rows=100_000) < 1e-10


@pytest.mark.parametrize("sign", [1, -1])
def test_the_tip_of_a_cone(sign):
    assert solved_error(network([2, 1, 1]), lambda x, y: sign * np.hypot(x, y), SQUARE) < 1e-4


def test_a_coherent_network_rounds_the_tip_off():
    assert solved_error(network([2, 1, 1], coherent=True), np.hypot, SQUARE, restarts=4) < 0.05


@pytest.mark.slow
def test_the_distance_between_two_points():
    def distance(a, b, c, d):
        return np.hypot(a - b, c - d)

    assert solved_error(network([4, 2, 1, 1]), distance, [(1, 5)] * 4) < 1e-4
