"""What solve reports holds between and around the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch.training import solve
from tests.solver.samples import SQUARE, bump, network, relative_error, sample


def grid(ranges, *levels):
    axes = [np.linspace(*ends, count) for ends, count in zip(ranges, levels, strict=True)]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))


def reported_and_fresh(widths, formula, ranges, x, **options):
    model = network(widths)
    report = solve(model, x, formula(*x.T), **options)
    return report, relative_error(model, *sample(formula, ranges, 10_000, seed=99))


@settings(max_examples=8)
@given(st.integers(5, 16), st.integers(5, 40), st.sampled_from([0, 1e-7]))
def test_the_report_holds_between_the_levels_of_any_grid(across, down, jitter):
    x = grid(SQUARE, across, down)
    x += jitter * np.random.default_rng(0).normal(size=x.shape)
    report, fresh = reported_and_fresh([2, 1, 1], bump, SQUARE, x, restarts=12)
    assert fresh < 20 * report.relative_error
    assert fresh < 1e-10 or not report.converged


def test_of_the_fits_that_meet_a_grid_a_smooth_one_is_kept():
    report, fresh = reported_and_fresh([2, 1, 1], bump, SQUARE, grid(SQUARE, 7, 7))
    # The polynomial through sin(πx) at seven levels is itself off by 0.01.
    assert fresh < 0.05
    assert not report.converged


def test_a_grid_that_settles_the_formula_converges():
    report, fresh = reported_and_fresh([2, 2, 1], np.multiply, SQUARE, grid(SQUARE, 9, 9))
    assert report.converged
    assert fresh < 1e-10


def test_levels_that_are_mere_labels_are_still_met_exactly():
    x = grid([(0, 3), (-1, 1)], 4, 100)
    y = np.exp(np.array([0.3, -0.8, 0.5, 0.1])[x[:, 0].astype(int)] + np.sin(x[:, 1]))
    model = network([2, 1, 1])
    solve(model, x, y)
    assert relative_error(model, x, y) < 1e-9


def test_the_report_holds_at_a_corner_next_to_a_singularity():
    def formula(x, y):
        return np.log(x + y)

    ranges = [(0.1, 10)] * 2
    report, fresh = reported_and_fresh([2, 1, 1], formula, ranges, sample(formula, ranges)[0])
    assert fresh > 1000 * report.validation_rmse
    assert fresh / 30 < report.relative_error < 30 * fresh


@pytest.mark.slow
def test_errors_that_cancel_on_scarce_rows_are_not_left_to_new_ones():
    def formula(n, m, b, k, t):
        return n * m * np.tanh(m * b / (k * t))

    ranges = [(1, 5)] * 5
    report, fresh = reported_and_fresh([5, 2, 1, 1], formula, ranges, sample(formula, ranges)[0])
    assert fresh < 30 * report.relative_error < 1e-4


def test_columns_that_depend_on_each_other_are_not_judged_where_no_row_can_fall():
    x, _ = sample(np.divide, [(1, 5)] * 2, 3000)
    x = x[x[:, 0] < 0.7 * x[:, 1]]
    report = solve(network([2, 1, 1]), x, 1 / np.sqrt(1 - (x[:, 0] / x[:, 1]) ** 2))
    assert report.relative_error < 1e-7
