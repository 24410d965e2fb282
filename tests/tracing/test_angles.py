"""Angles that are functions of the inputs and the weights, and functions written for one row."""

import math

import pennylane as qml
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tests.layers.torch_layer.pairs import assert_agree, pair, rows

TRACED = {
    "arithmetic": lambda x, w: (1 - x) * w / (2 + x) - 3 / w + -x,
    "powers": lambda x, w: x**3 + 2**w + x**w + x.square() + x.sqrt() + (x + 1).reciprocal(),
    "trigonometry": lambda x, w: x.sin() * w.cos() + x.tan() + torch.deg2rad(w),
    "inverses": lambda x, w: x.arcsin() + torch.acos(x / 2) + torch.arctan(x) + torch.atan2(x, w),
    "exponentials": lambda x, w: (-x).exp() + x.log() + w.log1p() + x.erf() + torch.tanh(x * w),
    "angle of the origin": lambda x, w: torch.atan2(x - x.detach(), x - x.detach()) + x * w,
    "sigmoid": lambda x, w: torch.sigmoid(x - w),
    "kinks": lambda x, w: (x - 0.5).abs() + functional.relu(x - 0.4) + (w * x).clamp(1, max=2),
    "jumps": lambda x, w: (5 * x).floor() + (x - 0.5).sign() + (w * x) % 0.7 + (4 * x).long() * w,
    "masks": lambda x, w: torch.where(x > 0.5, w, x) + (x <= 0.3) * w + x.where(w >= 3, 2 * x),
    "detach": lambda x, w: x * w.detach() + x.detach() * w,
    "sums": lambda x, w: x * x.sum(-1, keepdim=True) + w.mean() + x.prod(dim=-1)[..., None],
    "norms": lambda x, w: functional.normalize(x, dim=-1) * w.norm() + torch.linalg.norm(w),
    "products": lambda x, w: x @ torch.diag(w) + functional.linear(x, w.expand(3, 3), w) + w @ w,
    "moves": lambda x, w: torch.cat([x.flip(-1)[..., :1], x.roll(1, -1)[..., [0, 2]]], -1) * w,
    "stack": lambda x, w: torch.stack([a * b for a, b in zip(x.unbind(-1), w, strict=True)], -1),
    "pad": lambda x, w: functional.pad(x[..., :2], (1, 0)) + w.view(3, 1).T[0].clone().to(x),
    "constants": lambda x, w: x * torch.arange(3) + torch.ones_like(x) * w * math.pi,
    "in place": lambda x, w: (x * w).mul_(2).sub_(x).clamp_(max=3) + (x - 0.5).relu_(),
    "softmax": lambda x, w: (x * w).softmax(-1) + functional.log_softmax(x, dim=-1) * w,
    "large softmax": lambda x, w: torch.softmax(1000 * w + x, -1) + x * w,
    "masked softmax": lambda x, w: (x * w).masked_fill(x < x.amax(-1, True), -math.inf).softmax(-1),
    "extremes": lambda x, w: x / w.max() + x.amin(-1, True) * w.min() + torch.minimum(x, w / 6),
    "ties": lambda x, w: torch.max(x, x.detach()) * (w - w.detach() + 1).max(),
    "moments": lambda x, w: x / x.std(-1, keepdim=True) + w.var(False) + x.cumsum(-1) * w.var(),
    "logic": lambda x, w: ((x > 0.3) & ~(x > 0.8) | (w < 2)) * w + (x.round() == 1) + (x != 0.5),
    "list of numbers": lambda x, w: x * w + torch.tensor([w[2], 1, w[0]], dtype=x.dtype),
    "outer": lambda x, w: x @ torch.outer(w, w.sin()),
    "complex": lambda x, w: ((x + 1j * w).conj() * torch.complex(w, w.sin()) / 3 - 2j).imag,
    "idle dropout": lambda x, w: functional.dropout(x, training=False) * w,
}
RECORDED = {
    "fft": lambda x, w: torch.fft.fft(x * w).real,
    "value": lambda x, w: x * w[0].item(),
    "list": lambda x, w: x * w * w.tolist()[1],
    "numpy": lambda x, w: x * w * float(w.detach().numpy().max()),
    "data": lambda x, w: x * w.data + w,
    "branch": lambda x, w: x * w if w[0] > 3 else x - w,
    "index": lambda x, w: x * w[w.argmax()],
    "across rows": lambda x, w: (x - x.mean(0)) * w,
    "row number": lambda x, w: x * w * torch.arange(len(x))[:, None],
    "reversed rows": lambda x, w: x.flip(0) * w,
    "other norm": lambda x, w: x * w.norm(p=1),
    "padding": lambda x, w: functional.pad(x[..., :2], (1, 0), value=0.5) * w,
    "complex root": lambda x, w: (x + 1j * w).sqrt().real,
    "bits": lambda x, w: ((7 * x).long() & (w.long())) * w,
    "alpha": lambda x, w: torch.add(x, w, alpha=2),
}


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.floor()

    @staticmethod
    def backward(ctx, grad):
        return grad


RECORDED["own gradient"] = lambda x, w: StraightThrough.apply(3 * x) * w


def embedding(angles):
    def circuit(inputs, weights):
        qml.AngleEmbedding(angles(inputs, weights), range(3))
        qml.CNOT([0, 1])
        return [qml.expval(qml.Y(0)), qml.expval(qml.Z(1)), qml.expval(qml.Y(2))]

    return pair(circuit, {"weights": 3})


@pytest.mark.parametrize("name", TRACED | RECORDED)
def test_any_function_follows_new_inputs_and_weights(name):
    if name == "angle of the origin" and torch.__version__ < "2.13":
        pytest.skip("older versions of torch have a NaN gradient there")
    ours, theirs = embedding((TRACED | RECORDED)[name])
    for count in (4, 4, 3):
        assert_agree(ours, theirs, rows(count, 3), "traced" if name in TRACED else "recorded")
        torch.nn.init.uniform_(ours.weights, 0.1, 6)
        theirs.load_state_dict(ours.state_dict())


def test_a_function_of_the_length_of_the_batch():
    ours, theirs = embedding(lambda x, w: x * w / len(x) if len(x) < 6 else x + w)
    for count in (2, 5, 7, 2):
        assert_agree(ours, theirs, rows(count, 3))


def test_a_jump_falls_where_float32_puts_it():
    for angles in (lambda x, w: (10 * x).floor() + 0 * w, lambda x, w: (x > 0.1) * w):
        ours, theirs = (layer.float() for layer in embedding(angles))
        x = torch.tensor([[0.7, 0.1, 0.9]] * 2)
        assert_close(ours(x), theirs(x))


def test_a_jump_falls_where_float64_puts_it():
    for angles in (lambda x, w: x % 0.1 * w, lambda x, w: (x.float() >= 0.1) * w):
        ours, theirs = embedding(angles)
        x = torch.tensor([[1.0, 0.1, 0.3]] * 2, dtype=torch.float64)
        assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("before", [torch.clone, torch.Tensor.long], ids=["floats", "integers"])
def test_a_cast_to_bool_is_traced(before, dtype):
    """`BasisState` makes this cast from PennyLane 0.46 on."""
    layers = embedding(lambda x, w: before(x).to(torch.bool) * w)
    ours, theirs = (layer.to(dtype) for layer in layers)
    x = torch.tensor([[0, 1, -0.0], [-2, 1e-30, 0.5]], dtype=dtype)
    for each in (x, x.flip(-1)):
        assert_close(ours(each), theirs(each))
        assert "because" not in repr(ours)


def test_nan_is_cast_to_true():
    ours, theirs = embedding(lambda x, w: x.to(torch.bool) * w)
    x = torch.tensor([[math.nan, -math.inf, 0]] * 2, dtype=torch.float64)
    assert_close(ours(x), theirs(x))


def by_index(inputs, weights):
    for wire in range(3):
        qml.RY(inputs[wire] * weights[wire], wire)


def by_iteration(inputs, weights):
    for wire, angle in enumerate(torch.tanh(inputs)):
        qml.RY(angle + weights[wire], wire)


def by_product(inputs, weights):
    qml.AngleEmbedding(torch.diag(weights).flip(0) @ inputs, range(3))


def by_branch(inputs, weights):
    for wire in range(3):
        (qml.RX if inputs[wire] > 0.5 else qml.RY)(inputs[wire] * weights[wire], wire)


def by_transform(inputs, weights):
    for wire, angle in enumerate(torch.fft.fft(inputs).real):
        qml.RY(angle * weights[wire], wire)


def with_noise(inputs, weights):
    by_index(inputs, weights)
    qml.DepolarizingChannel(0.1, 0)


def with_matrix(inputs, weights):
    by_index(inputs, weights)
    qml.SpecialUnitary(weights, 0)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("gates", "route"),
    [
        (by_index, "traced"),
        (by_iteration, None),
        (by_product, "traced"),
        (by_branch, "recorded"),
        (by_transform, "recorded"),
        (with_noise, "traced"),
        (with_matrix, "traced"),
    ],
)
def test_a_function_for_one_row_takes_any_batch(gates, route, count):
    def circuit(inputs, weights):
        gates(inputs, weights)
        qml.CNOT([0, 2])
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    device = "default.mixed" if gates is with_noise else "default.qubit"
    ours, theirs = pair(circuit, {"weights": 3}, device, 3)
    if (gates, count) == (by_product, 3):  # The matrix could as well act on three rows.
        with pytest.raises(ValueError, match=r"torch\.vmap"):
            ours(rows(3, 3))
        ours(rows(2, 3))
    assert_agree(ours, theirs, rows(count, 3), route, by_row=True, calls=6)


def test_a_function_for_batches_alone_is_called_once_on_a_square_one():
    calls = []

    def circuit(inputs, weights):
        calls.append(inputs.shape)
        qml.RX(inputs[:, 0] * weights, 0)
        return qml.expval(qml.Z(0))

    ours, _ = pair(circuit, {"weights": ()})
    for _ in range(7):
        ours(rows(2, 2))
    assert calls == [(2, 2)] * 7
    with pytest.raises(IndexError):
        ours(rows(2))


RETURNS = {
    "one": lambda: qml.expval(qml.Z(0)),
    "probabilities": lambda: qml.probs([1, 0]),
    "list of one": lambda: [qml.expval(qml.Z(0))],
    "tuple of one": lambda: (qml.expval(qml.Z(0)),),
    "list": lambda: [qml.expval(qml.Z(0)), qml.probs([1])],
    "tuple": lambda: (qml.expval(qml.Z(0)), qml.var(qml.Z(1)), qml.expval(qml.X(1))),
    "tuple of probabilities": lambda: (qml.probs([0]), qml.probs([1])),
    "tuple of lists": lambda: ([qml.expval(qml.Z(w)) for w in (0, 1)], [qml.probs([0])]),
}


@pytest.mark.parametrize("leading", [(), (1,), (2,), (4,), (3, 2)])
@pytest.mark.parametrize("name", RETURNS)
def test_outputs_have_pennylanes_shapes(name, leading):
    def batched(inputs, weights):
        qml.AngleEmbedding(inputs * weights, range(2), rotation="Y")
        return RETURNS[name]()

    def by_row(inputs, weights):
        qml.RY(inputs[0] * weights, 0)
        qml.RY(inputs[1] * weights, 1)
        return RETURNS[name]()

    ours, theirs = pair(batched, {"weights": 1})
    assert_agree(ours, theirs, rows(*leading, 2))
    ours = pair(by_row, {"weights": 1})[0]
    ours.load_state_dict(theirs.state_dict())
    assert_agree(ours, theirs, rows(*leading, 2))


def test_the_whole_input_as_one_angle():
    def circuit(inputs, weights):
        qml.RX(inputs, 0)
        qml.RY(weights, 0)
        return qml.expval(qml.Z(0))

    ours, theirs = pair(circuit, {"weights": ()})
    assert_agree(ours, theirs, rows(()))
    assert_agree(ours, theirs, rows(1))
    assert_agree(ours, theirs, rows(4, 1), by_row=True)
    assert_agree(ours, theirs, rows(4), "pennylane")


class Unchanged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


def written_through_a_view(x, w):
    scale = torch.ones(3, dtype=x.dtype)
    view = scale.expand_as(x)
    scale *= 2
    return x * w * view


UNUSUAL = {
    "parameter": lambda x, w: x * torch.nn.Parameter(w, requires_grad=False),
    "variable": lambda x, w: x * torch.autograd.Variable(w),
    "constructor": lambda x, w: x * torch.DoubleTensor(w),
    "constructor of numbers": lambda x, w: x * torch.DoubleTensor([w[0], w[1], w[2]]),
    "subclass": lambda x, w: x * w.as_subclass(torch.Tensor),
    "vmap": lambda x, w: torch.vmap(torch.sin)(x) * w,
    "own gradient": lambda x, w: Unchanged.apply(x) * w,
    "asarray": lambda x, w: torch.asarray(x, copy=True) * w,
    "count": lambda x, w: x * torch.linalg.norm(w, ord=0),
    "mask or value": lambda x, w: (x > 0.5).where(x < 0.8, w),
    "view": written_through_a_view,
}


@pytest.mark.filterwarnings("ignore:torch.asarray")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", UNUSUAL)
def test_a_first_call_that_needs_no_gradients(name, mode):
    ours, theirs = embedding(UNUSUAL[name])
    for _ in range(2):
        torch.nn.init.uniform_(ours.weights, 0.1, 6)
        theirs.load_state_dict(ours.state_dict())
        x = rows(4, 3).detach()
        with mode():
            assert_close(ours(x), theirs(x))
    assert_agree(ours, theirs, rows(4, 3), None, calls=1)


@pytest.mark.parametrize(
    "angles",
    [
        lambda x, w: sum(w[k] * x**k for k in range(3)),
        lambda x, w: x.detach() ** w,
        lambda x, w: x.clamp(0, 1) * w + x.abs() + x.relu(),
    ],
)
def test_inputs_of_exactly_zero_and_one(angles):
    x = torch.tensor([[0.0, 1, 0], [1, 0, 1]], dtype=torch.float64, requires_grad=True)
    assert_agree(*embedding(angles), x, None)


def test_a_function_for_one_row_that_scales_it_in_place():
    def circuit(inputs, weights):
        inputs *= 2
        by_index(inputs, weights)
        return qml.probs(range(3))

    (ours, theirs), x = pair(circuit, {"weights": 3}), rows(4, 3).detach()
    assert_close(ours(x.clone()), torch.stack([theirs(row.clone()) for row in x]))
