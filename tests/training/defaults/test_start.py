"""The solved start and the linear baseline, against scikit-learn and against their definitions."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebval
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LogisticRegressionCV, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import qtorch
from qtorch.backends import IonQEmulator
from qtorch.training.baselines import baseline_outputs
from qtorch.training.defaults import build_network, initialise, plan, training_loss
from qtorch.training.defaults.evidence import matern
from qtorch.training.defaults.start import as_curves, ridge
from qtorch.training.model_options import ModelOptions
from tests.training.defaults.training import prepared, trained


def spectra(rows):
    """Columns that nearly repeat one another, with the target in their small differences."""
    sources = torch.randn(rows, 6)
    x = (sources * 0.4 ** torch.arange(6)) @ torch.randn(6, 60)
    x = x / x.std(0) + 1e-3 * torch.randn(rows, 60)
    return x, sources[:, 4:5] + 0.1 * torch.randn(rows, 1)


@pytest.mark.parametrize("shape", [(12, 5), (7, 20)])
def test_ridge_is_scikit_learns_with_each_row_left_out(shape):
    design, targets = torch.randn(shape).double(), torch.randn(shape[0], 2).double()
    model = Ridge(0.7, fit_intercept=False)
    solution, left_out = ridge(design, targets, torch.tensor(0.7).double())
    np.testing.assert_allclose(solution.T, model.fit(design, targets).coef_, atol=1e-6)
    expected = cross_val_predict(model, design.numpy(), targets.numpy(), cv=LeaveOneOut())
    np.testing.assert_allclose(left_out, expected, atol=1e-6)


def test_the_kernel_is_materns():
    points = torch.randn(9, 3).double()
    np.testing.assert_allclose(matern(points), Matern(nu=1.5)(points.numpy()), atol=1e-5)


@pytest.mark.parametrize(("degree", "outputs"), [(1, 1), (10, 1), (10, 3), (3, 7)])
def test_the_circuits_add_up_to_the_solved_polynomials(degree, outputs):
    series, each = 5 * torch.randn(1, degree, outputs), min(degree, outputs)
    angles, heights = as_curves(series, each)
    curves = qtorch.QSPActivation(each, degree, squash="clamp").requires_grad_(False)
    curves.angles.copy_(angles)
    x = torch.linspace(-1, 1, 21)
    expected = chebval(x.numpy(), np.pad(series[0].numpy(), [(1, 0), (0, 0)])).T
    np.testing.assert_allclose(curves(x[:, None].expand(-1, each)) @ heights, expected, atol=0.01)


@pytest.mark.parametrize("architecture", ["qsp-kan", "fourier-qnn"])
def test_many_correlated_columns_are_fitted_as_well_as_by_ridge(architecture):
    x, y = spectra(650)
    network = trained(x[:150], y[:150], architecture=architecture)
    tuned = RidgeCV(np.logspace(-6, 3, 19)).fit(x[:150].double(), y[:150].double())
    assert 1 - (network(x[150:]) - y[150:]).square().mean() > tuned.score(x[150:], y[150:]) - 0.03


@settings(max_examples=15, deadline=None)
@given(st.integers(1, 20), st.integers(1, 3), st.integers(0, 4), st.integers(0, 2**16))
def test_any_tiny_table_gives_finite_outputs(rows, features, classes, seed):
    torch.manual_seed(seed)
    # Few distinct values make constant columns, repeated rows and classes with one row or none.
    x = torch.randint(1 + seed % 4, (rows, features)).float()
    y = torch.randint(classes + 1, (rows,)) if classes else torch.randint(2, (rows, 1)).float()
    outputs = classes + 1
    network = build_network(plan(ModelOptions(), x, y, outputs if classes else None).network)
    initialise(network, x, y)
    new_x = 10 * torch.randn(5, features)
    assert network(new_x).isfinite().all()
    assert all(v.isfinite().all() for v in baseline_outputs(x, y, new_x, outputs).values())


def test_weights_decide_between_rows_that_disagree():
    x, y = torch.randn(40, 2).repeat(2, 1), torch.tensor([[1.0], [-1.0]]).repeat_interleave(40, 0)
    weights = torch.tensor([1.5, 0.5]).repeat_interleave(40)
    network, recipe = prepared(x, y)
    initialise(network, x, y, weights)
    # The weighted mean is 0.5, and the weighted variance about it 0.75.
    for outputs in (network(x), *baseline_outputs(x, y, x, 1, weights).values()):
        torch.testing.assert_close(outputs.float(), torch.full_like(y, 0.5), atol=0.01, rtol=0)
    assert training_loss(network, x, y, recipe, weights).item() == pytest.approx(0.75, abs=0.01)


def test_the_ridge_baseline_finds_what_a_unit_penalty_crushes():
    x, y = spectra(650)
    found = baseline_outputs(x[:150], y[:150], x[150:], 1)["linear baseline"]
    assert (found - y[150:]).square().mean() < 0.03  # The noise alone leaves 0.01.


def test_the_logistic_baseline_is_as_good_as_scikit_learns_tuned_one():
    x = torch.randn(2100, 60)
    y = (x[:, 0] + torch.randn(2100) > 0).long()
    logits = baseline_outputs(x[:100], y[:100], x[100:], 2)["linear baseline"]
    with warnings.catch_warnings(action="ignore"):
        tuned = LogisticRegressionCV(scoring="neg_log_loss").fit(x[:100].double(), y[:100])
    theirs = torch.tensor(tuned.predict_log_proba(x[100:].double()))
    loss = torch.nn.functional.cross_entropy
    assert loss(logits, y[100:]) < loss(theirs, y[100:]) + 0.03


def test_a_call_is_priced_with_all_its_views_before_any_is_paid_for():
    x = torch.randn(30, 2)
    network = prepared(x, x[:, :1], views=3)[0].requires_grad_(False)
    free = IonQEmulator(shots=100)
    with qtorch.use_backend(network, free):
        network(x[:1])
    capped = IonQEmulator(shots=100, max_cost=free.spent.dollars - 0.01)
    with qtorch.use_backend(network, capped), pytest.raises(qtorch.backends.BudgetExceeded):
        network(x[:1])
    assert capped.spent.dollars == 0
