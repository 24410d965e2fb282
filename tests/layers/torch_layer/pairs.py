"""A circuit as our layer and as PennyLane's, and the check that they agree."""

import warnings
from unittest import mock

import pennylane as qml
import torch
from torch.testing import assert_close

import qtorch
from qtorch.backends import FallbackWarning
from qtorch.simulator.launch import StateKernel


def pair(function, shapes, device="default.qubit", wires=None, **settings):
    device = qml.device(device, wires=wires) if isinstance(device, str) else device
    qnode = qml.QNode(function, device, **settings)
    ours, theirs = qtorch.TorchLayer(qnode, shapes).double(), qml.qnn.TorchLayer(qnode, shapes)
    theirs.double().load_state_dict(ours.state_dict())
    return ours, theirs


def rows(*shape):
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)


def with_gradients(y, tensors, create_graph=False):
    """With `create_graph`, the gradients come from the twins in plain torch."""
    direction = torch.arange(1, y.numel() + 1, dtype=y.dtype).sin().view_as(y)
    if not y.requires_grad:
        return y, *map(torch.zeros_like, tensors)
    options = {"allow_unused": True, "materialize_grads": True, "create_graph": create_graph}
    with mock.patch.object(StateKernel, "has_derivatives", False):
        return y, *torch.autograd.grad(y, tensors, direction, **options)


def route(layer):
    text = repr(layer)
    return "pennylane" if "PennyLane" in text else "recorded" if "recorded" in text else "traced"


def assert_agree(ours, theirs, x, expected_route="traced", outer=(), by_row=False, calls=3):
    """Values and gradients, in the call that traces, and in later ones, and in plain torch."""
    leaves = [tensor for tensor in (x, *outer) if tensor.requires_grad]
    y = torch.stack([theirs(row) for row in x]) if by_row else theirs(x)
    expected = with_gradients(y, [*leaves, *theirs.parameters()])
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore" if expected_route == "pennylane" else "error", FallbackWarning
        )
        for call in range(calls):
            in_plain_torch = call == 1 and expected_route != "pennylane"
            found = with_gradients(ours(x), [*leaves, *ours.parameters()], in_plain_torch)
            assert_close(found, expected, atol=1e-9, rtol=0)
            assert expected_route in (None, route(ours)), repr(ours)
