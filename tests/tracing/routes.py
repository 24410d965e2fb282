"""One function under `TorchLayer` and as a bare `QNode`, each beside PennyLane's."""

import pennylane as qml
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows, with_gradients


def derivatives(qnode, tensors, order):
    """The results with their gradients and, at order 2, a product with the Hessian."""
    results = qnode(*tensors)
    results = results if isinstance(results, list | tuple) else [results]
    parts = (torch.view_as_real(each) if each.is_complex() else each for each in results)
    y = torch.cat([each.flatten() for each in parts])
    _, *gradients = with_gradients(y, tensors, create_graph=order > 1)
    second = with_gradients(torch.cat([each.flatten() for each in gradients]), tensors)
    return y, gradients, second


def assert_routes(circuit, shape, expected="traced", order=1, features=3, batches=((), (4,))):
    """PennyLane's results by the expected route, as the inputs and the weights change."""
    device = qml.device("default.qubit")
    ours, theirs = pair(circuit, {"weights": shape})
    bare, plain = qtorch.QNode(circuit, device), qml.QNode(circuit, device)
    for batch in batches:
        for _ in range(2):
            torch.nn.init.uniform_(ours.weights, -2, 2)
            theirs.load_state_dict(ours.state_dict())
            tensors = rows(*batch, features), ours.weights
            assert_agree(ours, theirs, tensors[0], expected, calls=2)
            found, wanted = (derivatives(each, tensors, order) for each in (bare, plain))
            assert_close(found, wanted, atol=1e-8, rtol=0)
            assert route(bare) == expected, repr(bare)
            with torch.no_grad():
                assert_close(ours(tensors[0]), theirs(tensors[0]))
                assert_close(bare(*tensors), plain(*tensors))
            assert (route(ours), route(bare)) == (expected, expected), (ours, bare)
