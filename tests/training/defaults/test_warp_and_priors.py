"""The warp and the variational weights, against their definitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata
from torch.distributions import Normal, kl_divergence

from qtorch.training.defaults.variational import VariationalLinear, divergence
from qtorch.training.defaults.warp import Warp

VALUES = st.floats(-1e6, 1e6, width=32)


def fitted(x):
    warp = Warp(x.shape[1])
    warp.fit(x)
    return warp


def test_ranks_are_the_middle_ranks_of_the_training_rows():
    x = torch.stack([torch.randn(500).exp(), torch.randint(4, (500,)), torch.ones(500)], 1)
    expected = (2 * rankdata(x, axis=0) - 1) / 500 - 1
    torch.testing.assert_close(fitted(x)(x)[0].double(), torch.tensor(expected), atol=0.03, rtol=0)


@given(st.lists(VALUES, min_size=1, max_size=80), st.lists(VALUES, min_size=2, max_size=40))
def test_the_warp_is_bounded_and_never_decreases(training, new):
    ranks, values = fitted(torch.tensor(training)[:, None])(torch.tensor(sorted(new))[:, None])
    assert ranks.abs().max() <= 1
    assert values.abs().max() <= 4
    assert ranks.diff(dim=0).min() >= -1e-6
    assert values.diff(dim=0).min() >= -1e-6


def test_a_sampled_table_keeps_its_rarest_category():
    x = torch.zeros(150_000, 1)
    x[1] = 1
    assert fitted(x).bounded(x)[1] == 1


@pytest.mark.parametrize(("dim", "pooling"), [(None, 0), (0, 0), (1, 0), (0, 0.3)])
def test_the_divergence_is_that_of_the_gaussians(dim, pooling):
    mean, log_variance = torch.randn(2, 6, 4, dtype=torch.float64)
    squares = (mean**2 + log_variance.exp()).mean(dim, keepdim=True)
    prior = Normal(0, ((1 - pooling) * squares + pooling * squares.mean()).sqrt())
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), prior).sum()
    torch.testing.assert_close(divergence(mean, log_variance, dim, pooling), expected)


@torch.no_grad()
def test_noise_on_the_outputs_equals_noise_on_the_weights():
    layer, x = VariationalLinear(3, 2, gain=1), torch.randn(3)
    layer.log_variance.normal_()
    weights = Normal(layer.weight, (layer.log_variance / 2).exp()).sample((40_000,))
    drawn, expected = layer(x.expand(40_000, 3)), weights @ x + layer.bias
    torch.testing.assert_close(drawn[:20_000], (layer.weight @ x + layer.bias).expand(20_000, 2))
    torch.testing.assert_close(drawn.std(0), expected.std(0), rtol=0.03, atol=0)
    torch.testing.assert_close(layer.eval()(x), layer.weight @ x + layer.bias)
