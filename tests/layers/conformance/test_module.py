"""What nn.Linear does, on the default backend."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, jacfwd, jacrev, vmap
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import qtorch
from tests.layers.conformance.table import every_path, unless_users

pytestmark = every_path
needs_recent_compiler = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="compile and export are supported from torch 2.13"
)


def inputs(layer, *leading):
    return torch.randn(*leading, layer.in_features, dtype=layer.dtype)


def gradients(layer, y):
    return torch.autograd.grad(y.square().sum(), list(layer.parameters()))


@pytest.mark.parametrize("leading", [(), (1,), (0,), (2, 3), (2, 0, 3), (2, 1, 2)])
def test_any_leading_dimensions(make, leading):
    layer = make()
    x = inputs(layer, *leading).requires_grad_()
    y = layer(x)
    assert y.shape == (*leading, layer.out_features)
    for row, output in zip(
        x.reshape(-1, layer.in_features), y.reshape(-1, y.shape[-1]), strict=True
    ):
        assert_close(layer(row[None])[0], output)
    y.sum().backward()
    assert x.grad.shape == x.shape
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_output_can_be_viewed_and_changed_in_place(make):
    layer = make()
    x = inputs(layer, 5)
    expected = gradients(layer, layer(x).relu())
    assert layer(x).is_contiguous()
    assert_close(gradients(layer, layer(x).relu_()), expected)


@pytest.mark.parametrize("edit", ["buffer", "weights", "in place"])
def test_gradients_belong_to_the_forward_pass_that_was_run(make, edit):
    layer = make()
    if isinstance(layer, qtorch.QSPKAN):
        pytest.skip("it starts with an affine map, which like nn.Linear keeps no copies")
    buffer = inputs(layer, 3).numpy()
    expected = gradients(layer, layer(torch.tensor(buffer)))
    x = torch.from_numpy(buffer)
    y = layer(x)
    if edit == "buffer":
        buffer += 1
    elif edit == "in place":
        x += 1
    else:
        for parameter in layer.parameters():
            parameter.data.clamp_(-0.1, 0.1)
    assert_close(gradients(layer, y), expected)


def test_inputs_need_not_be_contiguous(make):
    layer = make()
    x = inputs(layer, 3, 4).transpose(0, 1)
    assert_close(layer(x), layer(x.contiguous()))


def test_converting_to_float64_gives_full_precision(make):
    single = make()
    x = inputs(single, 4)
    y = single(x)
    double = make(dtype=torch.float64)
    double.load_state_dict(single.state_dict())
    assert y.dtype == torch.float32
    assert_close(double(x.double()), y.double(), atol=2e-5, rtol=1e-5)
    assert_close(single.to(torch.float64)(x.double()), double(x.double()), atol=1e-14, rtol=0)


def test_half_precision_parameters(make):
    layer = make().to(torch.bfloat16)
    x = inputs(layer, 4)
    assert_close(layer(x), copy.deepcopy(layer).float()(x.float()).bfloat16())


def test_integer_inputs_are_numbers(make):
    layer = make()
    x = torch.randint(-3, 4, (4, layer.in_features))
    assert_close(layer(x), layer(x.float()))


def test_meta_device(make):
    with torch.device("meta"):
        in_context = make()
    for layer in (make(device="meta"), make().to("meta"), in_context):
        assert all(parameter.is_meta for parameter in layer.parameters())
        y = layer(inputs(layer, 4).to("meta"))
        assert y.is_meta
        assert y.shape == (4, layer.out_features)


def test_reset_parameters_initialises_an_empty_layer(make):
    ordinary = unless_users(make(), "has no reset_parameters")
    deferred = make(device="meta").to_empty(device="cpu")
    with torch.no_grad():
        for parameter in deferred.parameters():
            parameter.fill_(torch.nan)
    for layer in (ordinary, deferred):
        torch.manual_seed(1)
        layer.reset_parameters()
    x = inputs(ordinary, 4)
    assert_close(deferred(x), ordinary(x))


def test_assigning_a_state_dict_to_a_meta_layer(make):
    source, target = make(dtype=torch.float64), make(device="meta")
    target.load_state_dict(source.state_dict(), assign=True)
    x = inputs(source, 4)
    assert_close(target(x), source(x))


def test_running_leaves_the_random_generator_alone(make):
    layer = make()
    x = inputs(layer, 4)
    before = torch.get_rng_state()
    layer(x).sum().backward()
    assert torch.equal(torch.get_rng_state(), before)


def test_trains_after_inference_mode(make):
    layer = make()
    x = inputs(layer, 4)
    with torch.inference_mode():
        y = layer(x)
    assert_close(layer(x), y)
    assert any(gradient.any() for gradient in gradients(layer, layer(x)))


def test_pruning_and_parametrizations_take_effect(make):
    pruned = make()
    rectified, by_hand = copy.deepcopy(pruned), copy.deepcopy(pruned)
    path, parameter = next(by_hand.named_parameters())
    owner, _, name = path.rpartition(".")
    prune.custom_from_mask(pruned.get_submodule(owner), name, parameter > 0)
    parametrize.register_parametrization(rectified.get_submodule(owner), name, nn.ReLU())
    parameter.detach().relu_()
    x = inputs(by_hand, 4)
    assert_close(pruned(x), by_hand(x))
    assert_close(rectified(x), by_hand(x))


def test_vmap_over_rows_gives_per_sample_gradients(make):
    layer = make(dtype=torch.float64)
    x = inputs(layer, 3)
    assert_close(vmap(layer)(x), layer(x))

    def loss(parameters, row):
        return functional_call(layer, parameters, row).square().sum()

    per_sample = vmap(grad(loss), (None, 0))(dict(layer.named_parameters()), x)
    assert_close(tuple(g[1] for g in per_sample.values()), gradients(layer, layer(x[1])))


def test_vmap_over_an_ensemble(make):
    layers = [make(), make()]
    x = inputs(layers[0], 3)
    stacked = torch.func.stack_module_state(layers)
    outputs = vmap(lambda state: functional_call(layers[0], state, x))(stacked)
    assert_close(outputs, torch.stack([layer(x) for layer in layers]))


def test_every_way_to_a_jacobian_agrees(make):
    layer = make(dtype=torch.float64)
    x = inputs(layer, 2)
    expected = torch.autograd.functional.jacobian(layer, x)
    assert_close(jacrev(layer)(x), expected)
    assert_close(jacfwd(layer)(x), expected)
    assert_close(torch.autograd.functional.jacobian(layer, x, vectorize=True), expected)


def test_first_and_second_derivatives_match_finite_differences(make):
    layer = make(dtype=torch.float64)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def function(x, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), x)

    arguments = (inputs(layer, 2).requires_grad_(), *parameters)
    assert torch.autograd.gradcheck(function, arguments, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, arguments, fast_mode=True)


def test_autocast_costs_no_precision(make):
    layer = make()
    x = inputs(layer, 4).bfloat16()
    expected = layer(x.float())
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
    if isinstance(layer, qtorch.TorchLayer):  # Its outputs have the dtype of its inputs.
        expected = expected.to(x.dtype)
    assert_close(y, expected)
    assert_close(gradients(layer, y), gradients(layer, expected))


@needs_recent_compiler
@pytest.mark.parametrize("dynamic", [None, True])
def test_compiles_as_one_graph(make, dynamic):
    torch.compiler.reset()
    layer = make()
    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for rows in (4, 7):
        x = inputs(layer, rows)
        assert_close(compiled(x), layer(x))
        assert_close(
            gradients(layer, compiled(x)), gradients(layer, layer(x)), atol=1e-4, rtol=1e-4
        )


@pytest.mark.slow
@needs_recent_compiler
def test_exports_with_a_dynamic_batch(make):
    layer = make()
    batch = torch.export.Dim("batch")
    program = torch.export.export(layer, (inputs(layer, 4),), dynamic_shapes=({0: batch},))
    torch.export.save(program, file := io.BytesIO())
    program = torch.export.load(io.BytesIO(file.getvalue()))
    for rows in (1, 300):
        x = inputs(layer, rows)
        assert_close(program.module()(x), layer(x))


def test_wrong_inputs_are_refused(make):
    layer = make()
    with pytest.raises(TypeError, match="tensor, but was given ndarray"):
        layer(np.zeros((4, layer.in_features)))
    unless_users(layer, "leaves the width and the dtype to its function")
    with pytest.raises(TypeError, match="real tensor"):
        layer(inputs(layer, 4) * 1j)
    for x in (torch.zeros(4, layer.in_features + 1), torch.zeros(4, 0), torch.tensor(1.0)):
        with pytest.raises(ValueError, match=f"to have size {layer.in_features}"):
            layer(x)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_agrees_and_never_waits_for_the_host(make):
    layer = make(dtype=torch.float64)
    x = inputs(layer, 300)
    expected = layer(x), *gradients(layer, layer(x))
    layer, x = layer.cuda(), x.cuda()
    gradients(layer, layer(x))
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = layer(x), *gradients(layer, layer(x))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(found, expected, check_device=False)
