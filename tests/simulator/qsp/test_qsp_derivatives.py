"""Higher derivatives on the QSP kernels, against default.qubit and the twins in plain torch."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd.functional import hessian
from torch.testing import assert_close

import qtorch
from qtorch.simulator.autograd import Kernel
from qtorch.simulator.qsp import layer_kernels as qsp_layers
from qtorch.simulator.qsp import qsp_launch
from tests.simulator.test_derivatives import derivatives, rows


def shaken(layer):
    with torch.no_grad():
        for parameter in layer.double().parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return layer


def assert_kernels_equal_twins(layer, x, order=3, **patches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "__call__", lambda kernel, *tensors: kernel.reference(*tensors))
        expected = derivatives(layer, x, order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            qsp_layers.SeriesKernel, "reference", lambda *_: pytest.fail("It left the kernel.")
        )
        for name, value in patches.items():
            patch.setattr(qsp_layers, name, value)
        found = derivatives(layer, x, order)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, atol=1e-9 * max(1, theirs.abs().max().item()), rtol=0)


@settings(max_examples=40)
@given(
    st.sampled_from(["hadamard", "learned", "edge"]),
    st.sampled_from(["tanh", "clamp"]),
    st.tuples(st.integers(1, 11), st.integers(1, 11), st.integers(1, 6)),
    st.integers(1, 40),
    st.integers(2, 4),
    st.booleans(),
)
def test_kan_layers(mixing, squash, sizes, count, order, by_products):
    torch.manual_seed(count)
    layer = shaken(qtorch.QSPKANLayer(*sizes[:2], degree=sizes[2], mixing=mixing, squash=squash))
    x = (3 * rows(count, sizes[0]) - 1.5).detach().requires_grad_()
    assert_kernels_equal_twins(layer, x, order, _products_are_faster=lambda *_: by_products)


@pytest.mark.parametrize("readout", ["real", "probability"])
@pytest.mark.parametrize(
    ("features", "dim", "shape"), [(1, -1, (5, 7)), (3, -1, (2, 9, 3)), (3, 1, (2, 3, 4, 5))]
)
def test_activations(features, dim, shape, readout):
    layer = shaken(qtorch.QSPActivation(features, degree=3, dim=dim, readout=readout))
    layer.scale.fill_(1.7)
    assert_kernels_equal_twins(layer, rows(*shape), order=4)


@pytest.mark.parametrize("mixing", ["hadamard", "learned", "edge"])
@pytest.mark.parametrize("in_weights", [False, True])
def test_networks_equal_their_circuits(mixing, in_weights):
    network = shaken(qtorch.QSPKAN([2, 2, 1], degree=2, mixing=mixing))
    x = rows(3, 2)
    found = derivatives(network, x, in_weights=in_weights)
    qtorch.set_backend(network, "default.qubit")
    assert_close(found, derivatives(network, x, in_weights=in_weights))


@pytest.mark.parametrize("mixing", ["learned", "edge"])
def test_on_threads_and_past_the_rows_that_one_sum_takes(monkeypatch, mixing):
    layer = shaken(qtorch.QSPKANLayer(2, 3, degree=2, mixing=mixing))
    monkeypatch.setattr(qsp_launch, "_WORK_FOR_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert_kernels_equal_twins(layer, rows(9001, 2), _products_are_faster=lambda *_: True)


def test_finite_differences_and_vectorised_hessians():
    network, x = shaken(qtorch.QSPKAN([2, 2, 1], degree=2)), rows(2, 2)

    def slope(x):
        return torch.autograd.grad(network(x).sin().sum(), x, create_graph=True)[0]

    assert torch.autograd.gradcheck(slope, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(slope, x, check_batched_grad=True)
    expected = torch.func.hessian(lambda x: network(x).sum())(x)
    assert_close(hessian(lambda x: network(x).sum(), x, vectorize=True), expected)


def test_a_conversion_before_the_last_pass_changes_no_derivative():
    layer, x = qtorch.QSPKANLayer(2, 2).double(), rows(3, 2)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    expected = torch.autograd.grad(slope.sum(), x, retain_graph=True)
    layer.float()
    assert_close(torch.autograd.grad(slope.sum(), x), expected)


@pytest.mark.parametrize("count", [0, 4])
@pytest.mark.parametrize("kind", [qtorch.QSPActivation, qtorch.FourierQNN])
def test_a_derivative_may_be_empty_or_changed_in_place(kind, count):
    layer, x = kind(2).double(), rows(count, 2)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    (expected,) = torch.autograd.grad(3 * curvature.sum(), x, retain_graph=True)
    curvature *= 3
    assert_close(torch.autograd.grad(curvature.sum(), x)[0], expected)
