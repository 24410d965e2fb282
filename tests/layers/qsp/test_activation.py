"""QSPActivation as a part of a network, and built from a function."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from torch import nn

from qtorch import QSPActivation
from tests.layers.qsp.reference import readouts, scrambled

GRID = torch.linspace(-1, 1, 401, dtype=torch.float64)


@pytest.mark.parametrize("degree", [1, 2, 5, 12])
def test_it_starts_close_to_tanh(degree):
    x = torch.linspace(-4, 4, 50).unsqueeze(1).expand(-1, 16)
    assert (QSPActivation(16, degree)(x) - x.tanh()).abs().max() < 0.15


@pytest.mark.parametrize("readout", ["real", "probability", "plus"])
@pytest.mark.parametrize("signal", ["half-angle", "direct"])
@pytest.mark.parametrize("degree", [1, 2, 3, 6, 9])
def test_every_kind_starts_tall_and_without_ripples(degree, signal, readout):
    y = QSPActivation(1, degree, signal=signal, readout=readout, squash="clamp")(GRID)
    height = y.max() - y.min()
    assert height > 0.7
    # The square of T_2, which an even degree's direct probability is, climbs and falls twice.
    assert y.diff().abs().sum() < 4.1 * height


@pytest.mark.parametrize("backend", [None, "default.qubit"])
@pytest.mark.parametrize("dim", [0, 1, 2, -1, -2, -3])
@pytest.mark.parametrize("shared", [False, True])
def test_features_may_lie_on_any_dimension(dim, shared, backend):
    x = torch.randn(2, 3, 4, dtype=torch.float64)
    layer = scrambled(QSPActivation(1 if shared else x.shape[dim], 2, dim=dim, backend=backend))
    expected = readouts(layer, x.movedim(dim, -1).reshape(-1, layer.num_features))
    y = layer(x).movedim(dim, -1)
    np.testing.assert_allclose(y.detach().reshape(expected.shape), expected, atol=1e-12)


def mlp(activation):
    return nn.Sequential(
        nn.Linear(64, 32), activation(32), nn.Linear(32, 32), activation(32), nn.Linear(32, 10)
    )


def cnn(activation):
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        *(nn.Conv2d(1, 8, 3), activation(8), nn.Conv2d(8, 8, 3), activation(8)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("network", [mlp, cnn])
@pytest.mark.parametrize(("optimiser", "rate"), [(torch.optim.Adam, 3e-3), (torch.optim.SGD, 0.1)])
def test_it_trains_as_well_as_tanh(network, optimiser, rate):
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, order = images.float() / 8 - 1, torch.randperm(len(labels))
    held_out, batches = order[:500], order[500:].split(64) * 15
    accuracies = []
    for activation in (lambda _: nn.Tanh(), lambda width: QSPActivation(width, dim=1)):
        torch.manual_seed(1)
        model = network(activation)
        step = optimiser(model.parameters(), rate)
        for batch in batches:
            step.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            step.step()
        accuracies.append((model(images[held_out]).argmax(1) == labels[held_out]).float().mean())
    tanh, ours = accuracies
    assert ours > max(0.9, tanh - 0.015)


@pytest.mark.parametrize(
    ("fn", "degree", "signal"),
    [
        (torch.sin, 15, "half-angle"),
        (lambda x: 1000 * torch.exp(x), 16, "half-angle"),
        (lambda x: x, 1, "half-angle"),
        (lambda x: 0.5, 2, "half-angle"),
        (lambda x: 0 * x, 3, "half-angle"),
        (lambda x: np.sin(5 * x.numpy()), 25, "direct"),
        (lambda x: 3 * torch.cos(4 * x), 24, "direct"),
        (lambda x: torch.sin(400 * x + 1), 500, "half-angle"),
    ],
)
def test_from_function_equals_the_function(fn, degree, signal):
    layer = QSPActivation.from_function(fn, degree, signal=signal, dtype=torch.float64)
    expected = (torch.as_tensor(fn(GRID)) + 0 * GRID).numpy()
    tolerance = 1e-10 * float(layer.scale)
    np.testing.assert_allclose(layer(GRID).detach(), expected, rtol=0, atol=tolerance)
    by_eq_2 = float(layer.scale) * readouts(layer, GRID.unsqueeze(1))[:, 0]
    np.testing.assert_allclose(by_eq_2, expected, rtol=0, atol=tolerance)


def test_from_function_truncates_the_series_of_a_kink():
    layer = QSPActivation.from_function(torch.abs, 6, dtype=torch.float64)
    expected = [2 / np.pi, 0, 4 / (3 * np.pi), 0, -4 / (15 * np.pi), 0, 4 / (35 * np.pi)]
    np.testing.assert_allclose(layer.chebyshev_coefficients().detach()[0], expected, atol=1e-7)


@given(st.lists(st.floats(-50, 50), min_size=2, max_size=20))
def test_from_function_gives_back_any_polynomial(series):
    polynomial = np.polynomial.Chebyshev(series)
    layer = QSPActivation.from_function(
        lambda x: polynomial(x.numpy()), len(series) - 1, dtype=torch.float64
    )
    np.testing.assert_allclose(layer.chebyshev_coefficients().detach()[0], series, atol=1e-8)


def test_from_function_makes_trainable_copies_for_any_backend():
    layer = QSPActivation.from_function(torch.exp, 8, num_features=3, backend="default.qubit")
    x = torch.rand(2, 3)
    y = layer(x)
    torch.testing.assert_close(y, x.exp(), rtol=0, atol=1e-5)
    y.sum().backward()
    assert layer.angles.grad.abs().sum(1).min() > 0


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (torch.log, {}, "finite on"),
        (lambda x: x[:5], {}, "elementwise"),
        (lambda x: 1j * x, {}, "real number"),
        (torch.exp, {"signal": "direct"}, "parity"),
        (torch.cos, {"signal": "direct"}, "parity"),
        (torch.sin, {"readout": "probability"}, "not one of 'real'"),
        (torch.sin, {"signal": "half"}, "half-angle"),
    ],
)
def test_from_function_refuses_with_the_reason(fn, options, message):
    with pytest.raises(ValueError, match=message):
        QSPActivation.from_function(fn, 5, **options)


@pytest.mark.parametrize(
    "sine", [math.sin, lambda x: math.sin(x) if x else 0, lambda x: [math.sin(v) for v in x]]
)
def test_from_function_takes_functions_of_python_numbers(sine):
    x = torch.linspace(-1, 1, 9, dtype=torch.float64)
    activation = QSPActivation.from_function(sine, 15, dtype=torch.float64)
    assert (activation(x) - x.sin()).abs().max() < 1e-12


def test_from_function_refuses_what_the_dtype_cannot_hold():
    with pytest.raises(ValueError, match="cannot hold"):
        QSPActivation.from_function(lambda x: 1e50 * x, 3)
