"""The reason why a function is recorded at every call names the line that is to blame."""

import inspect
import random
import time
import types

import numpy as np
import pennylane as qml
import pytest
import torch
from scipy import stats

import qtorch

LARGE = np.zeros(2**19)
SETTINGS = types.SimpleNamespace(generator=random.Random(0))


def branch(x):
    y = x.sin()
    return y if y > 0 else -y  # Here.


def unknown_function(x):
    y = x.sin()
    return torch.special.bessel_j0(y)  # Here.


def through_pennylane(x):
    y = x.sin()
    return y * qml.math.allclose(y, 0)  # Here.


def to_numpy(x):
    y = x.detach()
    return x * float(y.numpy())  # Here.


def module(x):
    y = x.sin()
    return y * (time.time() > 0)  # Here.


def impure_name(x):
    y = x.sin()
    return y * np.random.rand()  # Here.


def large_array(x):
    y = x.sin()
    return y + LARGE[0]  # Here.


def attribute(x):
    settings = SETTINGS
    return x * settings.generator.gauss(0, 1)  # Here.


def installed_package(x):
    y = x.sin()
    return y * stats.norm.cdf(0.5)  # Here.


def with_closure():
    entries = iter(range(100))

    def closure(x):
        y = x.sin()
        return y * next(entries)  # Here.

    return closure


@pytest.mark.parametrize("as_layer", [False, True])
@pytest.mark.parametrize(
    "angle",
    [
        *(branch, unknown_function, through_pennylane, to_numpy),
        *(module, impure_name, large_array, attribute, installed_package, with_closure()),
    ],
)
def test_the_reason_ends_with_the_line(angle, as_layer):
    def circuit(inputs):
        qml.RX(angle(inputs[0]), 0)
        return qml.expval(qml.Z(0))

    qnode = qtorch.QNode(circuit, qml.device("default.qubit"))
    model = qtorch.TorchLayer(qnode, {}) if as_layer else qnode
    model(torch.rand(1))
    lines, first = inspect.getsourcelines(angle)
    [line] = [number for number, text in enumerate(lines, first) if "# Here." in text]
    assert repr(model).endswith(f" at {__file__}:{line}>")
