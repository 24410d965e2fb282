"""Each kernel against its twin in plain torch, and against the paper's equations in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from qtorch import QSPActivation, QSPKANLayer
from qtorch.maths.qsp import READOUTS, SIGNALS
from qtorch.simulator.qsp import layer_kernels as qsp_layers
from qtorch.simulator.qsp import qsp_launch
from qtorch.simulator.qsp.layer_kernels import Activations, EdgeMeans, EdgeProducts, MixedSlots
from qtorch.simulator.qsp.polynomials import Polynomials
from tests.layers.qsp.reference import MIXINGS, kan_layer, readouts, scrambled

precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
squashes = st.sampled_from(["tanh", "clamp"])
threads = st.sampled_from([1, 1, 2, 3, 5])


def on_threads(count, function):
    """`function()`, with even small inputs cut into blocks and shared among this many threads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qsp_launch, "_WORK_FOR_A_THREAD", 1)
        patch.setattr(qsp_layers, "_MAX_BASIS_BLOCK", 1)
        patch.setattr(torch, "get_num_threads", lambda: count)
        return function()


def results(function, tensors, dtype, fixed=()):
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    y = function(*leaves, *(tensor.to(dtype) for tensor in fixed))
    weights = torch.arange(y.numel(), dtype=torch.float64).cos().view(y.shape).to(dtype)
    return y, *torch.autograd.grad(y, leaves, weights)


def assert_equals_twin(kernel, tensors, dtype, count, fixed=()):
    """Values and gradients agree with the twin's in float64, and repeat exactly."""
    tensors = [tensor.to(dtype) for tensor in tensors]
    found, again = (on_threads(count, lambda: results(kernel, tensors, dtype, fixed)) for _ in "12")
    assert found[0].grad_fn.kernel is kernel
    assert_close(found, again, rtol=0, atol=0)
    expected = results(kernel.reference, tensors, torch.float64, fixed)
    for actual, wanted in zip(found, expected, strict=True):
        tolerance = 200 * torch.finfo(dtype).eps * max(1, wanted.abs().max().item())
        assert_close(actual.double(), wanted, rtol=0, atol=tolerance)
    return found[0].detach().numpy()


def assert_near_reference(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=200 * np.finfo(actual.dtype).eps)


@precisions
@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("signal", SIGNALS)
@given(circuits=st.integers(1, 50), degree=st.integers(1, 35), count=threads)
def test_polynomials(dtype, signal, readout, circuits, degree, count):
    angles = 8 * torch.randn(circuits, degree + 1)
    assert_equals_twin(Polynomials(signal, readout), [angles], dtype, count)


@precisions
@given(
    outer=st.integers(1, 40),
    features=st.integers(1, 35),
    trailing=st.lists(st.integers(1, 9), max_size=2),
    shared=st.booleans(),
    degree=st.integers(1, 9),
    squash=squashes,
    count=threads,
)
@example(outer=4200, features=3, trailing=[], shared=False, degree=3, squash="tanh", count=1)
@example(outer=2, features=2, trailing=[4201], shared=False, degree=3, squash="tanh", count=3)
@example(outer=1, features=1, trailing=[], shared=True, degree=1, squash="clamp", count=5)
def test_activations(dtype, outer, features, trailing, shared, degree, squash, count):
    layer = scrambled(QSPActivation(1 if shared else features, degree, squash=squash)).to(dtype)
    x = torch.randn(outer, features, *trailing)
    kernel = Activations(squash, Polynomials(), len(trailing))
    y = assert_equals_twin(kernel, [x, layer.angles], dtype, count, [torch.tensor(0.5)])
    rows = x.double().movedim(1, -1).reshape(-1, layer.num_features)
    assert_near_reference(
        np.moveaxis(y, 1, -1).reshape(rows.shape), readouts(layer.double(), rows) / 2
    )


@precisions
@pytest.mark.parametrize(
    ("kind", "mixing"),
    [
        (MixedSlots, "hadamard"),
        (MixedSlots, "learned"),
        (EdgeMeans, "edge"),
        (EdgeProducts, "edge"),
    ],
)
@given(
    rows=st.integers(1, 70),
    widths=st.tuples(st.integers(1, 19), st.integers(1, 19)),
    degree=st.integers(1, 9),
    readout=st.sampled_from(["real", "probability"]),
    squash=squashes,
    count=threads,
)
@example(rows=4200, widths=(3, 2), degree=3, readout="real", squash="tanh", count=1)
def test_kan_layers(dtype, kind, mixing, rows, widths, degree, readout, squash, count):
    layer = QSPKANLayer(*widths, degree, mixing=mixing, readout=readout, squash=squash)
    layer, x = scrambled(layer).to(dtype), torch.randn(rows, widths[0])
    kernel = kind(squash, Polynomials(readout=readout), widths[1])
    y = assert_equals_twin(kernel, [x, *layer.parameters()], dtype, count)
    assert_near_reference(y, kan_layer(layer.double(), x.double()))


@pytest.mark.parametrize("mixing", MIXINGS)
def test_few_features_on_many_slots_and_rows(mixing):
    layer = scrambled(QSPKANLayer(3, 250, 2, mixing=mixing))
    x = torch.randn(2050, 3, dtype=torch.float64, requires_grad=True)
    y, expected, leaves = layer(x), layer.in_plain_torch(x), [x, *layer.parameters()]
    assert_near_reference(y[:5].detach().numpy(), kan_layer(layer, x[:5]))
    assert_close(*(torch.autograd.grad(each.square().sum(), leaves) for each in (y, expected)))
    with torch.no_grad():
        assert_close(layer(x), expected)


@precisions
def test_tanh_is_accurate_to_rounding(dtype):
    sizes = torch.cat([torch.logspace(-37, 38, 20001), torch.linspace(0, 21, 200001)]).to(dtype)
    x = torch.cat([sizes, -sizes]) * (1 - 1e-9)
    identity = torch.tensor([[0, 1]], dtype=dtype)
    y = Activations("tanh", None, 0)(x, identity, x.new_ones(())).numpy()
    exact = np.tanh(x.numpy().astype(np.longdouble))
    assert (abs(y - exact) <= 2.5 * torch.finfo(dtype).eps * abs(exact)).all()
    assert abs(y).max() == 1


@precisions
@pytest.mark.parametrize("signal", SIGNALS)
def test_angles_of_any_size(dtype, signal):
    angles = (torch.randn(400, 3) * torch.logspace(-3, 3, 400).unsqueeze(1)).to(dtype)
    kernel = Polynomials(signal)
    assert_close(kernel(angles), kernel.reference(angles.double()).to(dtype))
    assert kernel(angles * 1e30).abs().max() < 2
    assert kernel(angles * torch.inf).isnan().all()


@precisions
@pytest.mark.parametrize("squash", ["tanh", "clamp"])
def test_nan_stays_in_its_row_and_infinities_are_the_ends(dtype, squash):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 1, -1, 0.5], dtype=dtype).repeat(3)
    x = x.unsqueeze(1).expand(-1, 2)
    for kernel, circuits, fixed in [
        (Activations(squash, Polynomials(), 0), 2, [torch.ones(())]),
        (MixedSlots(squash, Polynomials(), 2), 2, []),
        (EdgeMeans(squash, Polynomials(), 2), 4, []),
        (EdgeProducts(squash, Polynomials(), 2), 4, []),
    ]:
        tensors = [x, torch.randn(circuits, 4)]
        found = results(kernel, tensors, dtype, fixed)
        assert torch.equal(found[0].isnan(), x.isnan())
        assert_close(found, results(kernel.reference, tensors, dtype, fixed), equal_nan=True)


@pytest.mark.parametrize("make", [lambda: QSPActivation(2, 2), lambda: QSPKANLayer(2, 2, 2)])
def test_sums_over_a_million_rows_keep_their_digits(make):
    layer, x = make(), torch.tensor([0.3, -0.7]).expand(2**20 - 3, 2)
    [many], [one] = (torch.autograd.grad(layer(rows).mean(), layer.angles) for rows in (x, x[:1]))
    assert_close(many, one, rtol=0, atol=2e-5)


def test_the_highest_degree():
    layer = QSPActivation(1, 2048, dtype=torch.float64)
    x = torch.randn(3, 1, dtype=torch.float64)
    np.testing.assert_allclose(layer(x).detach(), readouts(layer, x), rtol=0, atol=1e-10)


def test_images_keep_the_channels_last_format():
    layer, x = scrambled(QSPActivation(3, dim=1)), torch.randn(2, 3, 4, 5, dtype=torch.float64)
    y = layer(x.contiguous(memory_format=torch.channels_last))
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_close(y, layer(x))
