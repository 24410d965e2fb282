"""Layers under `vmap`, `grad` and the compiler, beside a plain call of as many rows."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import func

from benchmarks.circuits import step, strongly_entangling
from benchmarks.harness import Case


def circuit_layer(qubits):
    import pennylane as qml

    import qtorch

    function, shapes, *_ = strongly_entangling(qubits)
    return qtorch.TorchLayer(qml.QNode(function, qml.device("default.qubit")), shapes), qubits


def kan_layer():
    import qtorch

    return qtorch.QSPKANLayer(64, 64), 64


LAYERS = {
    "nn.Linear": lambda: (torch.nn.Linear(4, 4), 4),
    "TorchLayer, 4 qubits": partial(circuit_layer, 4),
    "TorchLayer, 8 qubits": partial(circuit_layer, 8),
    "TorchLayer, 12 qubits": partial(circuit_layer, 12),
    "QSPKANLayer, 64 to 64": kan_layer,
}


def wrapped(wrap, make, rows):
    layer, width = make()
    return step(wrap(layer), torch.rand(rows, width))


def plain(make, rows):
    return wrapped(lambda layer: layer, make, rows)


def ensemble(make, members, rows):
    layers, widths = zip(*(make() for _ in range(members)), strict=True)
    weights, _ = func.stack_module_state(list(layers))
    call = torch.vmap(partial(func.functional_call, layers[0]), (0, None))
    return step(partial(call, weights), torch.rand(rows, widths[0]))


def gradients_by_row(make, rows):
    layer, width = make()
    weights = {name: each.detach() for name, each in layer.named_parameters()}
    gradient = func.grad(lambda *given: func.functional_call(layer, *given).sum())
    return partial(torch.vmap(gradient, (None, 0)), weights, torch.rand(rows, width))


def cases() -> Iterable[Case]:
    for name, make in LAYERS.items():
        contenders = {
            "plain": partial(plain, make, 256),
            "vmap": partial(wrapped, torch.vmap, make, 256),
            "compiled": partial(wrapped, torch.compile, make, 256),
            "each row's gradient": partial(gradients_by_row, make, 256),
        }
        yield Case("256 rows", name, contenders)
    for name, make in LAYERS.items():
        contenders = {
            "one set of weights": partial(plain, make, 2048),
            "64 sets, of 32 rows each": partial(ensemble, make, 64, 32),
        }
        yield Case("2,048 rows", name, contenders)
