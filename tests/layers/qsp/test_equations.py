"""The simulator's paths against the paper's equations in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev as numpy_chebyshev

from qtorch import QSPKAN, QSPActivation, QSPKANLayer
from qtorch.maths import chebyshev
from qtorch.maths.mixing import butterfly
from qtorch.simulator.qsp.layer_kernels import Activations
from tests.layers.qsp.reference import MIXINGS, kan_layer, readouts, scrambled, unitary

# Between them: a dense mixer, few features on many slots, and a pass over every slot.
WIDTHS = [(1, 1), (3, 5), (5, 2), (8, 8), (3, 130), (40, 64), (300, 33)]


def rows(width, count=5):
    return torch.randn(count, width, dtype=torch.float64)


def assert_equals(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("readout", ["real", "probability", "plus"])
@pytest.mark.parametrize("signal", ["half-angle", "direct"])
@pytest.mark.parametrize("degree", [1, 2, 3, 4, 7, 8, 9, 10, 13, 64])
def test_activation_is_eq_2(degree, signal, readout):
    layer = scrambled(QSPActivation(3, degree, signal=signal, readout=readout))
    x = rows(3)
    assert layer.qsp_phases.shape == (3, degree * (1 if signal == "direct" else 2) + 1)
    assert_equals(layer(x), readouts(layer, x))


@pytest.mark.parametrize("mixing", MIXINGS)
@pytest.mark.parametrize("readout", ["real", "probability"])
@pytest.mark.parametrize("widths", WIDTHS)
def test_layer_is_eq_6(widths, readout, mixing):
    if mixing == "edge":
        widths = [min(width, 9) for width in widths]
    layer = scrambled(QSPKANLayer(*widths, 3, mixing=mixing, readout=readout))
    x = rows(widths[0])
    assert_equals(layer(x), kan_layer(layer, x))


@given(
    inputs=st.integers(1, 9),
    outputs=st.integers(1, 9),
    degree=st.integers(1, 12),
    mixing=st.sampled_from(MIXINGS),
    squash=st.sampled_from(["tanh", "clamp"]),
    count=st.sampled_from([1, 7, 4097]),
)
def test_any_layer_is_bounded_and_a_sum_of_its_edges(
    inputs, outputs, degree, mixing, squash, count
):
    layer = scrambled(QSPKANLayer(inputs, outputs, degree, mixing=mixing, squash=squash))
    x = 2 * rows(inputs, count)
    y = layer(x)
    assert y.abs().max() <= 1 + 1e-12
    assert_equals(y[:7], kan_layer(layer, x[:7]))
    inside = (x.tanh() if squash == "tanh" else x.clamp(-1, 1)).numpy()
    basis = numpy_chebyshev.chebvander(inside, degree)
    assert_equals(y, np.einsum("rik,jik->rj", basis, layer.edge_coefficients().detach().numpy()))


def test_the_reference_notices_a_wrong_phase():
    layer, x = scrambled(QSPKANLayer(3, 3)), rows(3)
    y = layer(x).detach().numpy()
    layer.angles.data[1, 2] += 1e-6
    assert abs(y - kan_layer(layer, x)).max() > 1e-9


@pytest.mark.parametrize("mixing", MIXINGS)
def test_stack_is_its_layers_between_its_maps(mixing):
    model, x = scrambled(QSPKAN([3, 5, 2], [2, 4], mixing=mixing)), rows(3)
    hidden = x * model.maps[0].weight + model.maps[0].bias
    for layer, after in zip(model.layers, model.maps[1:], strict=True):
        hidden = torch.tensor(kan_layer(layer, hidden)) * after.weight + after.bias
    assert_equals(model(x), hidden.detach().numpy())


@pytest.mark.parametrize("mixing", MIXINGS)
def test_coherent_stack_has_nothing_between_its_layers(mixing):
    model, x = scrambled(QSPKAN([3, 5, 2], 3, mixing=mixing, coherent=True)), rows(3)
    first, second = model.layers
    assert all(name.startswith("layers.") for name, _ in model.named_parameters())
    assert (first.squash, second.squash) == ("tanh", "clamp")
    assert_equals(model(x), kan_layer(second, torch.tensor(kan_layer(first, x))))


def test_the_papers_own_signal_has_a_parity_and_the_half_angle_has_none():
    x = rows(1)
    odd, even = (scrambled(QSPActivation(1, degree, signal="direct")) for degree in (5, 4))
    torch.testing.assert_close(odd(-x), -odd(x))
    torch.testing.assert_close(even(-x), even(x))
    assert (scrambled(QSPActivation(1, 5)).chebyshev_coefficients().abs() > 1e-3).all()


def test_eq_10_and_11_as_printed_do_not_give_p():
    phases, a = np.array([0.3, -0.7, 1.1, 0.4]), np.array([0.2, 0.6, 0.9])
    root = 1j * np.sqrt(1 - a * a)
    summed = np.prod([a * np.exp(1j * p) + root * np.exp(-1j * p) for p in phases[1:]], 0)
    # Not even up to a constant factor.
    assert np.ptp(abs(summed / unitary(phases, a)[:, 0, 0])) > 0.1


def test_small_angles_are_chebyshev_coefficients():
    layer = QSPActivation(2, 12, dtype=torch.float64)
    layer.angles.data.normal_(0, 1e-5)
    assert_equals(layer.chebyshev_coefficients(), layer.angles.detach().numpy(), 1e-12)


@pytest.mark.parametrize("bits", [1, 3, 5, 9])
def test_the_learned_circuit_is_orthogonal_and_starts_as_the_identity(bits):
    eye = torch.eye(2**bits, dtype=torch.float64)
    angles = torch.randn(bits, 2 ** (bits - 1), dtype=torch.float64)
    matrix = butterfly(eye, angles)
    assert_equals(matrix @ matrix.T, eye.numpy())
    assert_equals(butterfly(eye, 0 * angles), eye.numpy())


def test_learned_mixing_starts_as_hadamard_mixing():
    learned, plain = QSPKANLayer(5, 7, mixing="learned"), QSPKANLayer(5, 7)
    plain.angles = learned.angles
    x = torch.randn(4, 5)
    torch.testing.assert_close(learned(x), plain(x))


@given(count=st.integers(2, 20), trailing=st.integers(0, 2))
def test_series_and_moments_match_numpy(count, trailing):
    x = 2 * torch.rand(4, 3, *[2] * trailing, dtype=torch.float64) - 1
    weights, series = torch.randn_like(x), torch.randn(3, count, dtype=torch.float64)
    basis = numpy_chebyshev.chebvander(x.numpy().reshape(4, 3, -1), count - 1)
    values = np.einsum("rfek,fk->rfe", basis, series.numpy()).reshape(x.shape)
    assert_equals(chebyshev.series(x, series, trailing), values)
    sums = np.einsum("rfek,rfe->fk", basis, weights.numpy().reshape(4, 3, -1))
    y = Activations("clamp", None, trailing)(x, series.requires_grad_(), x.new_ones(()))
    assert_equals(y, values)
    assert_equals(torch.autograd.grad(y, series, weights)[0], sums)


@pytest.mark.parametrize("degree", [3, 7, 9, 16])
def test_float32_is_accurate_to_five_digits(degree):
    for layer in (QSPActivation(8, degree), QSPKANLayer(8, 8, degree, mixing="learned")):
        x = 3 * torch.randn(200, 8)
        single = scrambled(layer).float()(x)
        assert_equals(single, layer.double()(x).detach().numpy(), 2e-5)
