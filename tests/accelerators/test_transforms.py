"""`vmap`, `grad`, `jacrev` and the compiler keep the kernels, and give what a loop gives."""

import pytest
import torch
from torch import func
from torch.testing import assert_close

from qtorch.simulator import torch_executor
from qtorch.simulator.qsp.series_kernel import SeriesKernel
from tests.accelerators.models import PLAIN, built

CIRCUITS = [
    name for name in PLAIN if name not in ("QSPActivation", "QSPKAN", "edges", "learned mixing")
]


@pytest.fixture
def without_plain_torch(monkeypatch):
    monkeypatch.setattr(torch_executor, "_cached_tables", None)


def prepared(name):
    model = built(name).double()
    weights = {key: value.detach() for key, value in model.named_parameters()}
    return model, weights, lambda weights, x: func.functional_call(model, weights, x)


def rows(*leading):
    return (0.1 + torch.rand(*leading, 3, dtype=torch.float64)).requires_grad_()


def with_gradients(y, tensors):
    return y, torch.autograd.grad(y.sin().sum(), tensors, materialize_grads=True)


@pytest.mark.parametrize("name", PLAIN)
def test_vmap_over_rows(name, without_plain_torch, monkeypatch):
    model, x = prepared(name)[0], rows(4, 5)
    monkeypatch.setattr(SeriesKernel, "reference", None)
    tensors = [x, *model.parameters()]
    expected = with_gradients(torch.stack([model(each) for each in x]), tensors)
    for mapped in (torch.vmap(model), torch.vmap(torch.vmap(model)), torch.vmap(model, 1, 1)):
        for _ in range(2):
            assert_close(with_gradients(mapped(x), tensors), expected)


@pytest.mark.parametrize("x_dim", [None, 0])
@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("name", PLAIN)
def test_vmap_over_weights(name, count, x_dim, without_plain_torch):
    _, weights, call = prepared(name)
    stacks = {k: (v + 0.1 * torch.rand(4, *v.shape)).requires_grad_() for k, v in weights.items()}
    x = rows(count) if x_dim is None else rows(4, count)
    members = [{key: stack[k] for key, stack in stacks.items()} for k in range(4)]
    loop = torch.stack([call(each, x if x_dim is None else x[k]) for k, each in enumerate(members)])
    tensors = [x, *stacks.values()]
    found = torch.vmap(call, (0, x_dim))(stacks, x)
    assert_close(with_gradients(found, tensors), with_gradients(loop, tensors))


@pytest.mark.parametrize("name", CIRCUITS)
def test_gradients_of_each_row_and_jacobians(name, without_plain_torch):
    (model, weights, call), x = prepared(name), rows(4).detach()
    found = torch.vmap(func.grad(lambda *given: call(*given).sin().sum()), (None, 0))(weights, x)
    loop = [with_gradients(model(row), list(model.parameters()))[1] for row in x]
    assert_close(list(found.values()), list(map(torch.stack, zip(*loop, strict=True))))
    jacobians = torch.stack([torch.autograd.functional.jacobian(model, row) for row in x])
    assert_close(func.jacrev(model)(x[0]), jacobians[0])
    assert_close(torch.vmap(func.jacrev(model))(x), jacobians)


@pytest.mark.parametrize("name", ["TorchLayer", "FourierQNN", "channel"])
def test_a_loss_of_slopes_trains_the_weights(name):
    model, x = prepared(name)[0], rows(4)
    [expected] = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    found = torch.vmap(func.grad(lambda row: model(row).square().sum()))(x)
    tensors = [x, *model.parameters()]
    assert_close(with_gradients(found, tensors), with_gradients(expected, tensors))


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
def test_a_pullback_may_be_differentiated_later(outer):
    model, x = prepared("TorchLayer")[0], rows().detach()
    y, pullback = func.vjp(model, x)
    assert_close(outer(pullback)(y)[0], torch.autograd.functional.jacobian(model, x).T)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="compilation is supported from torch 2.13")
@pytest.mark.parametrize("name", PLAIN)
def test_a_compiled_model_holds_its_kernels(name, without_plain_torch, monkeypatch):
    torch.compiler.reset()
    model = prepared(name)[0]
    monkeypatch.setattr(SeriesKernel, "reference", None)

    def residual(x):
        hidden = x * 1
        # A stack starts with a map in plain torch, which needs its input unchanged.
        hidden += model(x if name == "QSPKAN" else hidden).reshape(len(x), -1)[:, :1]
        return hidden

    compiled = torch.compile(residual, backend="aot_eager", fullgraph=True)
    for x in (rows(4), rows(700)):
        tensors = [x, *model.parameters()]
        assert_close(with_gradients(compiled(x), tensors), with_gradients(residual(x), tensors))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="compilation is supported from torch 2.13")
@pytest.mark.parametrize("name", ["TorchLayer", "QSPKAN"])
def test_what_cannot_hold_a_kernel_takes_plain_operations(name):
    torch.compiler.reset()
    model, x = prepared(name)[0], rows(4).detach()
    assert "torch.ops.qtorch" not in torch.export.export(model, (x,)).graph_module.code
    slopes = torch.vmap(func.grad(lambda row: model(row).sum()))
    assert_close(torch.compile(slopes, backend="aot_eager")(x), slopes(x))
