"""The layer against paper 1: its circuits, its spectra and its top-hat."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qtorch import FourierQNN
from qtorch.maths.encodings import encoding_terms, wavenumbers
from tests.layers.fourier import reference

NAMED = [
    *itertools.product(reference.SCALES, ("parallel", "sequential")),
    ("golomb", "parallel"),
]


@pytest.mark.parametrize(("encoding", "layout"), NAMED)
@pytest.mark.parametrize(("features", "repeats"), [(1, 1), (1, 2), (1, 4), (2, 3)])
def test_equals_the_matrices_multiplied_out(encoding, layout, features, repeats):
    options = {"encoding": encoding, "repeats": repeats, "layout": layout}
    layer = FourierQNN(features, features, **options, dtype=torch.float64)
    weights = layer.weight.detach().numpy().reshape(-1, 3, layer.num_qubits, 3)
    x = 3 * torch.randn(3, features, dtype=torch.float64)
    expected = [reference.outputs(weights, row, **options, count=features) for row in x.numpy()]
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-12)


def frequencies_by_fft(layer, feature):
    """For each output, the frequencies that it holds along one feature."""
    points = 2 * int(layer.frequencies[-1]) + 16
    x = torch.rand(layer.in_features, dtype=torch.float64).repeat(points, 1)
    x[:, feature] = torch.arange(points, dtype=torch.float64) * math.tau / points
    sizes = torch.fft.rfft(layer(x).detach(), dim=0).abs()[1:] / points
    return [((column > 1e-12).nonzero()[:, 0] + 1).tolist() for column in sizes.T]


@pytest.mark.parametrize(("encoding", "layout"), NAMED)
@pytest.mark.parametrize("repeats", [1, 2, 3, 4])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_holds_exactly_the_declared_frequencies(encoding, layout, repeats, depth):
    counts = {
        "linear": [1, 2, 3, 4],
        "exponential": [1, 4, 8, 16],
        "ternary": [1, 4, 13, 40],
        "golomb": [1, 6, 28, 120],
    }
    layer = FourierQNN(1, encoding=encoding, layout=layout, repeats=repeats, depth=depth).double()
    assert len(layer.frequencies) == counts[encoding][repeats - 1]
    assert frequencies_by_fft(layer, 0) == [layer.frequencies.tolist()]


@pytest.mark.parametrize("layout", ["parallel", "sequential"])
@pytest.mark.parametrize(
    ("features", "outputs", "depth"), [(3, 1, 1), (4, 1, 2), (2, 4, 3), (3, 3, 3), (5, 10, 3)]
)
def test_every_feature_reaches_every_output(layout, features, outputs, depth):
    layer = FourierQNN(features, outputs, layout=layout, depth=depth).double()
    for feature in range(features):
        assert frequencies_by_fft(layer, feature) == [[1, 2, 3, 4]] * outputs


@given(st.lists(st.integers(-9, 9).filter(bool), min_size=1, max_size=4))
def test_given_scales_reach_their_signed_sums(scales):
    sums = {abs(np.dot(s, scales)) for s in itertools.product((-1, 0, 1), repeat=len(scales))}
    layer = FourierQNN(1, encoding=scales, depth=2).double()
    assert layer.frequencies.tolist() == sorted(sums - {0}) == frequencies_by_fft(layer, 0)[0]


def test_fractional_scales_are_merged_despite_rounding():
    frequencies = FourierQNN(1, encoding=[0.1, 0.2, 0.3]).frequencies
    np.testing.assert_allclose(frequencies, np.arange(1, 7) / 10)


@pytest.mark.parametrize("repeats", [1, 3, 6])
def test_linear_degeneracies_are_binomial(repeats):
    _, pairs = wavenumbers(encoding_terms("linear", repeats))
    assert pairs.tolist() == [math.comb(2 * repeats, k) for k in range(2 * repeats + 1)]


ANGLES = torch.arange(100)[:, None] * math.tau / 100
TOP_HAT = ((torch.arange(100) >= 25) & (torch.arange(100) < 75)).float()[:, None] - 0.5


@cache
def trained_loss(encoding, repeats, depth):
    torch.manual_seed(0)
    layer = FourierQNN(1, encoding=encoding, repeats=repeats, depth=depth)
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400)
    for _ in range(400):
        optimizer.zero_grad()
        loss = (layer(ANGLES) - TOP_HAT).square().mean()
        loss.backward()
        optimizer.step()
        schedule.step()
    return loss.item()


@pytest.mark.parametrize(
    ("frequencies", "architecture"),
    [
        (2, ("linear", 2, 3)),
        (4, ("exponential", 2, 3)),
        (8, ("exponential", 3, 4)),
        (13, ("ternary", 3, 8)),
        (16, ("exponential", 4, 8)),
    ],
)
def test_top_hat_trains_to_the_least_squares_floor(frequencies, architecture):
    left_out = np.fft.fft(TOP_HAT[:, 0].numpy())[frequencies + 1 : 100 - frequencies]
    floor = np.sum(abs(left_out / 100) ** 2)
    assert floor * 0.999 < trained_loss(*architecture) < floor * 1.03


def test_exponential_beats_linear_by_the_papers_margin():
    assert trained_loss("exponential", 2, 3) < (1 - 0.447) * trained_loss("linear", 2, 3)


def test_trainable_scales_find_a_frequency_that_is_not_whole():
    layer = FourierQNN(1, repeats=1, trainable_scales=True)
    x = torch.linspace(-5, 5, 100)[:, None]
    optimizer = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(400):
        optimizer.zero_grad()
        (layer(x) - 0.5 * torch.sin(1.2 * x)).square().mean().backward()
        optimizer.step()
    assert layer.frequencies.tolist() == pytest.approx([1.2], abs=1e-2)
