"""Every torch function that the tracer follows matches torch, from tiny arguments to huge ones.

The cases are generated from the table of operations and the tracer's rules, so a new row is tested
without a line here. Values and two derivatives are compared wherever torch's own are finite.
"""

import inspect

import pennylane as qml
import pytest
import torch

import qtorch
from qtorch.ir.operations import OPERATIONS
from qtorch.tracing import torch_rules
from tests.layers.torch_layer.pairs import route

SIZES = [1e-17, 1e-12, 1e-5, 0.3, 0.999999, 1.0, 2.0, 3.0, 7.5, 19.0, 40.0, 300.0, 1e6, 1.7e18]
NUMBERS = torch.tensor([0.0, *SIZES, *(-size for size in SIZES)], dtype=torch.float64)
NAMES = sorted(
    {name for operation in OPERATIONS.values() for name in operation.torch_names}
    | set(torch_rules.COMPOSITE_RULES)
)
#: The functions that need more than one or two plain numbers.
SPECIAL = {
    "where": lambda a, b: torch.where(a > b, a * a, b.sin()),
    "clamp": lambda a, b: a.clamp(-1, 2) * b,
    "clip": lambda a, b: a.clip(max=b),
    "normalize": lambda a, b: torch.nn.functional.normalize(pairs(a, b), dim=-1)[..., 0],
    "linalg_norm": lambda a, b: torch.linalg.norm(pairs(a, b), dim=-1),
    "linear": lambda a, b: torch.nn.functional.linear(pairs(a, b), ROW[None])[..., 0],
    "tensordot": lambda a, b: torch.tensordot(pairs(a, b), ROW, ([-1], [0])),
    "mm": lambda a, b: pairs(a, b).reshape(-1, 2).mm(ROW[:, None]).reshape(a.shape),
    "mv": lambda a, b: pairs(a, b).reshape(-1, 2).mv(ROW).reshape(a.shape),
    **dict.fromkeys(["matmul", "__matmul__", "dot"], lambda a, b: pairs(a, b) @ ROW),
    **{
        name: lambda a, b, name=name: getattr(pairs(a, b), name)(dim=-1)
        for name in ("sum", "prod", "mean", "norm", "amax", "amin", "var", "std")
    },
    **{
        name: lambda a, b, name=name: getattr(pairs(a, b), name)(dim=-1)[..., 1]
        for name in ("softmax", "cumsum")
    },
    **{
        name: lambda a, b, name=name: getattr(torch.nn.functional, name)(a)
        for name in ("leaky_relu", "elu", "gelu", "silu", "softplus")
    },
    # Near zero, torch's own result is only as precise as a number near 1.
    "log_softmax": lambda a, b: pairs(a, b).log_softmax(-1)[..., 1] - 1,
    "min": torch.min,
    "minimum": torch.minimum,
    "masked_fill": lambda a, b: a.masked_fill(a > b, 0.5),
    "bmm": lambda a, b: pairs(a, b).view(-1, 1, 2).bmm(pairs(b, b).view(-1, 2, 1)).view(a.shape),
    "outer": lambda a, b: torch.outer(a.flatten(), ROW)[:, 0].view(a.shape),
}
ROW = torch.tensor([0.5, -2.0], dtype=torch.float64)


def pairs(a, b):
    return torch.stack([a, b], -1)


def function_of_two(name):
    if name in SPECIAL:
        return SPECIAL[name]
    function = getattr(torch.Tensor, name, None) or getattr(torch, name)
    takes_two = len(inspect.signature(torch_rules.arithmetic_rule(name)).parameters) == 2
    return function if takes_two else lambda a, b: function(a)


FUNCTIONS = {name: function_of_two(name) for name in NAMES} | {
    "cube": lambda a, b: a**3 + b**0,
    "log of sigmoid": lambda a, b: a.sigmoid().log(),
}


def with_two_derivatives(values, x):
    """`(rows, 7)`: the value, the gradient and the Hessian."""
    values = values + 0 * x.sum(1).sin()  # So that a constant has derivatives too.
    (first,) = torch.autograd.grad(values.sum(), x, create_graph=True)
    second = [torch.autograd.grad(each.sum(), x, retain_graph=True)[0] for each in first.T]
    return torch.cat([values[:, None], first, *second], 1).detach()


@pytest.mark.parametrize("executor", ["kernel", "torch", "noise"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_two_derivatives(name, executor):
    function = FUNCTIONS[name]
    x = torch.cartesian_prod(NUMBERS, NUMBERS)
    exact = function(*x.T).detach()
    x = x[exact.isfinite() & (exact.abs() < 1e100) & ((exact == 0) | (exact.abs() > 1e-100))]
    # Each row divides by its own size, so that the angle shows the result's relative precision.
    sizes = function(*x.T).detach().abs()
    x, scales = x.requires_grad_(), torch.where(sizes > 0, 1 / sizes, 1)

    def circuit(inputs):
        qml.RY(function(inputs[..., 0], inputs[..., 1]) * inputs[..., 2], 0)
        if executor == "noise":
            qml.PhaseFlip(0.25, 0)
        return qml.expval(qml.Z(0))

    layer = qtorch.TorchLayer(qml.QNode(circuit, qml.device("default.mixed")), {})
    inputs = torch.cat([x, scales[:, None]], 1)
    values = (torch.vmap(layer) if executor == "torch" else layer)(inputs)
    assert route(layer) == "traced", layer
    found = with_two_derivatives(values, x)
    expected = with_two_derivatives(torch.cos(function(*x.T) * scales), x)
    # Where an exponent is 0, torch's two mixed derivatives of a power disagree.
    is_defined = expected.isfinite().all(1) & expected[:, 4].isclose(expected[:, 5], atol=0)
    assert is_defined.sum() > 50
    rounding = (1e-3 / x.detach().norm(dim=1, keepdim=True)).nan_to_num(posinf=0)
    # A derivative that nearly cancels is only as precise as the row's other terms of its order.
    slope = expected[:, 1:3].abs().amax(1, keepdim=True) + rounding
    curvature = expected[:, 3:].abs().amax(1, keepdim=True) + slope**2
    size = torch.cat([slope**0, slope.expand(-1, 2), curvature.expand(-1, 4)], 1)
    is_wrong = is_defined & ~((found - expected).abs() <= 1e-9 * (size + 1e-6)).all(1)
    assert not is_wrong.any(), (x[is_wrong][:3], found[is_wrong][:3], expected[is_wrong][:3])
