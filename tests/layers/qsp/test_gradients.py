"""The kernels' backward passes against finite differences and autograd."""

import gc
import weakref

import pytest
import torch
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from qtorch import QSPKAN, QSPActivation, QSPKANLayer
from qtorch.maths.qsp import coefficients
from tests.layers.qsp.reference import MIXINGS, scrambled

SMALL = {
    "activation": lambda: QSPActivation(3, 4),
    "shared": lambda: QSPActivation(1, 1, squash="clamp"),
    "channels": lambda: QSPActivation(2, 8, dim=0),
    "direct": lambda: QSPActivation(3, 3, signal="direct", readout="plus"),
    "high degree": lambda: QSPKANLayer(3, 1, 10),
    "probability": lambda: QSPKANLayer(3, 2, 2, readout="probability", mixing="learned"),
    "stack": lambda: QSPKAN([3, 2, 1], 2),
    "coherent": lambda: QSPKAN([3, 2, 1], 2, coherent=True, mixing="learned"),
} | {m: lambda m=m: QSPKANLayer(3, 5 if m == "hadamard" else 2, 2, mixing=m) for m in MIXINGS}


def gradients(layer, y, x, **options):
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view_as(y)
    return torch.autograd.grad(y, [x, *layer.parameters()], weights, **options)


@pytest.mark.parametrize("name", SMALL)
def test_derivatives_match_finite_differences(name):
    layer = scrambled(SMALL[name]())
    names, parameters = zip(*layer.named_parameters(), strict=True)
    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)

    def function(x, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), x)

    arguments = (x, *parameters)
    assert torch.autograd.gradcheck(
        function, arguments, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(function, arguments, fast_mode=True)


@pytest.mark.parametrize("mixing", MIXINGS)
@pytest.mark.parametrize("widths", [(8, 8), (5, 32), (3, 130), (40, 64), (70, 1)])
@pytest.mark.parametrize("fresh", [True, False])
def test_every_path_agrees_with_autograd(widths, mixing, fresh):
    layer = QSPKANLayer(*widths, 7, mixing=mixing, dtype=torch.float64)
    layer = layer if fresh else scrambled(layer)
    x = torch.randn(130, widths[0], dtype=torch.float64, requires_grad=True)
    y = layer(x)
    by_hand = gradients(layer, y, x, retain_graph=True)
    torch.testing.assert_close(by_hand, gradients(layer, y, x), rtol=0, atol=1e-11)


def test_second_derivatives_hold_where_the_learned_circuit_is_the_identity():
    layer, x = QSPKANLayer(4, 4, 2, mixing="learned").double(), torch.randn(2, 4).double()
    assert torch.autograd.gradgradcheck(
        lambda angles: functional_call(layer, {"mixing_angles": angles}, x), layer.mixing_angles
    )


def test_a_layer_applied_to_its_own_output_has_the_same_gradients_at_either_order():
    layer, x = scrambled(QSPKANLayer(3, 3)), torch.randn(4, 3).double().requires_grad_()
    first = gradients(layer, layer(layer(x)), x)
    torch.testing.assert_close(first, gradients(layer, layer(layer(x)), x, create_graph=True))


@pytest.mark.parametrize("squash", ["tanh", "clamp"])
@pytest.mark.parametrize("backend", [None, "default.qubit"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_finite_at_the_ends_and_far_outside(squash, backend, dtype):
    points = [-float("inf"), -1e30, -50, -1, -1 + 1e-7, 0, 1 - 1e-7, 1, 50, 1e30, float("inf")]
    options = {"squash": squash, "backend": backend, "dtype": dtype}
    for layer in (
        QSPActivation(1, 3, **options),
        QSPActivation(1, 3, signal="direct", readout="plus", **options),
        QSPKANLayer(1, 2, 2, **options),
        QSPKANLayer(1, 2, 1, circuit="direct-sum", **options),
        QSPKAN([1, 1, 1], 1, coherent=True, **options),
    ):
        x = torch.tensor(points, dtype=dtype).unsqueeze(1).requires_grad_()
        y = layer(x)
        assert all(tensor.isfinite().all() for tensor in (y, *gradients(layer, y, x)))


@pytest.mark.parametrize("backend", [None, "default.qubit"])
def test_the_slope_at_the_ends_is_the_polynomials(backend):
    layer = QSPActivation.from_function(lambda x: x**3 / 2, 3, backend=backend, dtype=torch.float64)
    x = torch.tensor([-2, -1, -1 + 1e-9, 0.5, 1, 2], dtype=torch.float64, requires_grad=True)
    slope = torch.autograd.grad(layer(x).sum(), x)[0]
    torch.testing.assert_close(slope, 1.5 * x**2 * (x.abs() <= 1), rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", SMALL)
def test_outputs_can_be_changed_in_place_and_checkpointed(name):
    layer, x = SMALL[name](), torch.randn(2, 3, requires_grad=True)
    expected = gradients(layer, layer(x).relu(), x)
    torch.testing.assert_close(gradients(layer, layer(x).relu_(), x), expected)
    recomputed = checkpoint(layer, x, use_reentrant=False)
    torch.testing.assert_close(gradients(layer, recomputed.relu(), x), expected)


def test_backward_inside_autocast_keeps_full_precision():
    layer, x = QSPKANLayer(4, 4), torch.randn(5, 4, requires_grad=True)
    expected = gradients(layer, layer(x), x)
    with torch.autocast("cpu"):
        torch.testing.assert_close(gradients(layer, layer(x), x), expected)


def test_a_kept_loss_does_not_keep_the_inputs_alive():
    gc.disable()
    try:
        x = torch.randn(5, 4)
        alive = weakref.ref(x)
        loss = QSPKANLayer(4, 4)(x).sum()
        loss.backward()
        del x
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_follows_every_change_of_the_angles(mode):
    layer, x = QSPKANLayer(3, 3, mixing="edge"), torch.randn(4, 3)
    changes = [lambda: None, lambda: layer.angles.data.add_(0.3), layer.double]
    for change in [*changes, lambda: layer.resize(3, 3, 11), layer.reset_parameters]:
        change()
        with mode():
            y = layer(x)
        torch.testing.assert_close(y, layer(x))


def test_many_long_chains_agree_with_one_alone():
    angles = torch.randn(9, 300, dtype=torch.float64, requires_grad=True)
    weights = torch.randn(9, 599, dtype=torch.float64)
    together = coefficients(angles, readout="probability")
    alone = torch.stack([coefficients(row, readout="probability") for row in angles])
    results = [(y, *torch.autograd.grad(y, angles, weights)) for y in (together, alone)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-11)
