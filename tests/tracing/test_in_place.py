"""Functions that assign to tensors, or change them in place."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import assert_agree, pair, rows
from tests.tracing.routes import assert_routes


def masked(x, w):
    t = torch.zeros_like(x)
    t[x > 0.5] = math.pi
    t[x < 0.2] = w[0]
    return t + w


def selected(x, w):
    t = x * w
    t[x > 0.5] = 1 - 2 * x[x > 0.5]
    t[t < 0] += math.tau
    return t.masked_fill_(x < 0.1, 0.3)


def masked_rows(x, w):
    t = (x + w)[..., None].repeat_interleave(2, -1)
    t[x > 0.5] = 1.0
    return t.sum(-1)


def indexed(x, w):
    t = torch.empty_like(x)
    for k in range(3):
        t[..., k] = x[..., k - 1].sin() * w[k]
    t[..., [0, 2]] += w[1:]
    return t


def through_views(x, w):
    t = torch.ones(*x.shape, 2, dtype=x.dtype)
    early, copy = t[..., 0], t.clone()
    t[..., 0].mul_(x)
    late, kept = t.transpose(-1, -2), t.clone()
    t += w[:2]
    late[..., 1, :].copy_(x * w)
    early[..., 0].zero_()
    return early + late.sum(-2) + (copy + kept)[..., 0]


def whole_numbers(x, w):
    t = torch.zeros_like(x, dtype=torch.long)
    t[x > 0.5] = 2.7
    t[..., 0] = 4 * x[..., 1].detach()
    return t * w


def after_its_gate(x, w):
    t = x + w
    qml.RY(t[..., 0], 0)
    t *= 2
    return t


def through_detach(x, w):
    t = x + w
    t.detach().mul_(2)
    return t


def under_detach(x, w):
    t = x + w
    alias = t.detach()
    t += 1
    return t + alias


def under_numpy(x, w):
    t = torch.zeros(3, dtype=x.dtype)
    alias = t.numpy()
    t += w.detach()
    return x * w * float(alias[0])


def counted(x, w):
    return x * w * len(x[x > 0.5])


def other_mask(x, w):
    t = x * w
    t[x > 0.5] = x.flip(-1)[x.flip(-1) > 0.5]
    return t


def steep_selection(x, w):
    t = x * w
    t[x > 0.5] = (x - 0.5)[x > 0.5].sqrt()
    return t


def reshaped(x, w):
    t = x + w
    t.reshape(-1).mul_(2)  # Whether this changes `t` depends on the strides of `x`.
    return t


def embedding(angles):
    def circuit(inputs, weights):
        qml.AngleEmbedding(angles(inputs, weights), range(3))
        qml.CNOT([0, 1])
        return [qml.expval(qml.Y(0)), qml.expval(qml.Z(1)), qml.expval(qml.Y(2))]

    return circuit


@pytest.mark.parametrize(
    "angles", [masked, selected, masked_rows, indexed, through_views, whole_numbers, after_its_gate]
)
def test_writes_to_intermediate_tensors_are_traced(angles):
    assert_routes(embedding(angles), 3, order=2)


@pytest.mark.parametrize(
    "angles",
    [through_detach, under_detach, under_numpy, counted, other_mask, steep_selection, reshaped],
)
def test_writes_that_a_trace_could_get_wrong_are_recorded(angles):
    assert_routes(embedding(angles), 3, "recorded", batches=[(4,)])


@pytest.mark.parametrize("owner", ["input", "tensor", "array"])
def test_a_write_outside_the_function_is_repeated_though_the_first_changed_nothing(owner):
    tensor, array = torch.zeros(3, dtype=torch.float64), np.zeros(3)

    def target(x):
        return {"input": x, "tensor": tensor, "array": torch.as_tensor(array)}[owner]

    def angles(x, w):
        target(x)[x > 0.5] = 2.0
        return x + w

    ours, _ = pair(embedding(angles), {"weights": 3})
    ours(torch.zeros(3, dtype=torch.float64))
    ours(x := torch.ones(3, dtype=torch.float64))
    assert target(x).tolist() == [2, 2, 2]


def test_adding_to_a_float_argument_leaves_the_earlier_gates_alone():
    def circuit(start, step):
        angle = 2 * start
        qml.RX(angle, 0)
        angle += step
        qml.RX(angle, 0)
        return qml.expval(qml.Z(0))

    qnode = qtorch.QNode(circuit, qml.device("default.qubit"))
    for step in (0.0, 0.0, 0.5):
        assert qnode(0.1, step) == pytest.approx(math.cos(0.4 + step))


@pytest.mark.parametrize("level", [0, 1])
def test_a_function_for_one_row_is_known_on_a_square_batch_whatever_its_mask_picks(level):
    def circuit(inputs, weights):
        t = inputs + weights
        t[inputs > level] = 1.0
        for wire in range(3):
            qml.RY(t[wire], wire)
        return qml.probs(range(3))

    ours, theirs = pair(circuit, {"weights": 3})
    for shift in (0, 0.5):
        assert_agree(ours, theirs, rows(3, 3) + shift, by_row=True)


VIEWS = [
    lambda t: t,
    lambda t: t.flip(-1),
    lambda t: t.mT,
    lambda t: t[..., 1:, :],
    lambda t: t[..., ::2],
    lambda t: t.clone(),
]
WRITES = [
    lambda t, x, w: t.add_(x[..., :1, None]),
    lambda t, x, w: t.mul_(-0.7),
    lambda t, x, w: t.__setitem__((..., slice(1)), w[1]),
    lambda t, x, w: t.__setitem__(t > 0.6, w[2]),
    lambda t, x, w: t.fill_(0.25),
]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from(VIEWS + WRITES)), max_size=10))
def test_any_sequence_of_views_and_writes(steps):
    def angles(x, w):
        tensors = [x[..., None] + w]
        for place, step in steps:
            tensor = tensors[place % len(tensors)]
            if step in VIEWS:
                tensors.append(step(tensor))
            else:
                step(tensor, x, w)
        return x + sum(each.cumsum(-1).sum((-1, -2))[..., None] for each in tensors if each.numel())

    ours, theirs = pair(embedding(angles), {"weights": 3})
    for _ in range(2):
        assert_close(ours(x := rows(2, 3)), theirs(x))
    assert_agree(ours, theirs, rows(2, 3), calls=1)
