"""A function as our QNode and as PennyLane's, and the check that they agree."""

import warnings

import numpy as np
import pennylane as qml
import torch
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import qtorch
from qtorch.backends import FallbackWarning
from tests.layers.torch_layer.pairs import route


def pair(function, device="default.qubit", wires=None, **settings):
    device = qml.device(device, wires=wires)
    return qtorch.QNode(function, device, **settings), qml.QNode(function, device, **settings)


def trained(*shape, dtype=torch.float64):
    return torch.rand(shape, dtype=dtype, requires_grad=True)


def _gradients(results, arguments):
    tensors = [each for each in pytree.tree_leaves(arguments) if torch.is_tensor(each)]
    tensors = [each for each in tensors if each.requires_grad]
    parts = [each for each in results if torch.is_tensor(each) and each.requires_grad]
    if not (tensors and parts):
        return []
    parts = [torch.view_as_real(each) if each.is_complex() else each for each in parts]
    flat = torch.cat([each.flatten() for each in parts])
    loss = (flat * torch.arange(1, len(flat) + 1).sin()).sum()
    return torch.autograd.grad(loss, tensors, allow_unused=True, materialize_grads=True)


def assert_same_call(ours, theirs, args, kwargs=None, atol=1e-9):
    """The structure, types, shapes, dtypes, values and gradients of one call."""
    kwargs = kwargs or {}
    expected, expected_structure = pytree.tree_flatten(theirs(*args, **kwargs))
    found, structure = pytree.tree_flatten(ours(*args, **kwargs))
    assert structure == expected_structure
    for one, other in zip(found, expected, strict=True):
        assert torch.is_tensor(one) == torch.is_tensor(other)
        if not torch.is_tensor(one):
            one, other = np.asarray(one), np.asarray(other)
        assert_close(one, other, atol=atol, rtol=0)
    gradients = [_gradients(each, (args, kwargs)) for each in (found, expected)]
    assert_close(*gradients, atol=10 * atol, rtol=0)


def assert_agree(ours, theirs, make_arguments, expected_route="traced", atol=1e-9, calls=3):
    """Several calls, each with new arguments: a tuple, or a dict of keywords."""
    with warnings.catch_warnings():
        action = "ignore" if expected_route in (None, "pennylane") else "error"
        warnings.simplefilter(action, FallbackWarning)
        for _ in range(calls):
            made = make_arguments()
            args, kwargs = ((), made) if isinstance(made, dict) else (made, {})
            assert_same_call(ours, theirs, args, kwargs, atol)
    assert expected_route in (None, route(ours)), repr(ours)
