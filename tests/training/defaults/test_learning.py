"""What the recipes learn, against limits that follow from how the data are made."""

import math

import pytest
import torch

from tests.training.defaults.training import trained


def test_the_best_epoch_of_a_small_noisy_table_is_near_least_squares():
    x = torch.randn(3200, 20)
    signal = (x[:, :1] + x[:, 1:2]) / 2
    y = signal + torch.randn(3200, 1) * 0.5**0.5
    network = trained(x[:200], y[:200], validation=(x[200:227], y[200:227]))
    # Least squares on all 20 columns would leave 0.5 * 20 / 179 = 0.056; allow 0.03 of R².
    assert (network(x[227:]) - signal[227:]).square().mean() < 0.056 + 0.03


def test_the_last_weights_find_a_sphere_in_many_columns():
    x = torch.randn(2400, 8)
    radii = x.norm(dim=1)
    y = (radii > radii.median()).long()
    network = trained(x[:400], y[:400])
    # The labels hold no noise, and any plane would get about half of them right.
    assert (network(x[400:]).argmax(1) == y[400:]).float().mean() > 0.9


@pytest.mark.parametrize("architecture", ["qsp-kan", "fourier-qnn"])
def test_the_quantum_core_learns_what_no_sum_of_columns_can(architecture):
    x = torch.randn(2200, 2)
    y = (x.prod(1) > 0).long()
    network = trained(x[:200], y[:200], architecture=architecture)
    assert (network(x[200:]).argmax(1) == y[200:]).float().mean() > 0.9


# The sequential exponential circuit is left out: one qubit has too few angles for 9 coefficients.
@pytest.mark.parametrize(
    ("layout", "encoding", "frequencies"),
    [("parallel", "linear", 2), ("sequential", "linear", 2), ("parallel", "exponential", 4)],
)
def test_a_bare_circuit_reaches_the_top_hats_least_squares_floor(layout, encoding, frequencies):
    x = torch.arange(100.0)[:, None] * math.tau / 100
    y = torch.ones(100, 1)
    y[:25] = y[75:] = -1
    floor = (
        torch.fft.fft(y[:, 0], norm="forward")[frequencies + 1 : -frequencies].abs().square().sum()
    )
    network = trained(x, y, architecture="fourier-qnn", bare=True, layout=layout, encoding=encoding)
    assert (network(x) - y).square().mean() == pytest.approx(floor.item(), rel=0.03)
