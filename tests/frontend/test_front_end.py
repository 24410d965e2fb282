"""The one front end takes a function of any arguments, and a user's `Circuit` too."""

from dataclasses import dataclass
from types import SimpleNamespace

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.backends import Simulator
from qtorch.frontend.call import Call, Signature
from qtorch.frontend.circuits import FRONT_END
from qtorch.frontend.front_end import FrontEnd


@qml.qnode(qml.device("default.qubit", wires=2))
def any_arguments(blocks, x, axis, *, settings, last):
    for angles in blocks:
        getattr(qml, axis)(angles[0] * x[..., 0] * settings.scale, 0)
        qml.CRY(angles[1] + last["bias"], [0, 1])
    return qml.expval(qml.Z(1))


def angles(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def test_tensors_values_and_objects_may_all_change_between_calls():
    front_end, backend, settings = FrontEnd(), Simulator(), SimpleNamespace()
    for depth, axis, settings.scale in [(1, "RX", 1), (1, "RX", 1), (2, "RY", 1), (2, "RY", 3)]:
        x = angles(5, 1)
        args = [angles(2) for _ in range(depth)], x, axis
        kwargs = {"settings": settings, "last": {"bias": angles()}}
        signature, weights = Signature.of(args, kwargs, x)
        found = front_end.run(Call(any_arguments, signature, x, weights, x.dtype), backend)
        expected = any_arguments(*args, **kwargs)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.sum(), [x, *weights]) for y in (found, expected)))
        assert front_end.recording_reason is front_end.fallback_reason is None


def test_signatures_tell_apart_values_that_python_calls_equal():
    x = torch.zeros(1)
    assert len({Signature.of((x, value), {}, x)[0] for value in (1, 1.0, True, (1,), [1])}) == 5


SETTINGS = {"scale": 1.0}


@dataclass(frozen=True)
class Scaled(qtorch.Circuit):
    num_inputs = num_weights = num_wires = 1

    def apply(self, inputs, weights):
        qml.RY(SETTINGS["scale"] * inputs[..., 0] + weights[0], 0)

    def observables(self):
        return [qml.Z(0)]


def test_a_users_circuit_is_traced_and_guarded(monkeypatch):
    inputs, weights = angles(5, 1, 1), angles(1, 1)
    for scale in (1.0, 1.0, 2.0):
        monkeypatch.setitem(SETTINGS, "scale", scale)
        found = Simulator().run(Scaled(), inputs, weights)
        assert_close(found, torch.cos(scale * inputs + weights))
        assert FRONT_END.recording_reason is None


@pytest.mark.parametrize("seed", [None, 0])
def test_a_compiled_layer_draws_shots_and_trains_captured_tensors(seed):
    gain = torch.nn.Parameter(torch.tensor(0.7))

    @qml.qnode(qml.device("default.qubit"))
    def circuit(inputs):
        qml.RY(gain * inputs[..., 0], 0)
        return qml.expval(qml.Z(0))

    layer, x = qtorch.TorchLayer(circuit, {}, backend=Simulator(4, seed=seed)), 3 * torch.rand(9, 1)
    means = torch.compile(layer, backend="eager")(x)
    assert_close(2 * means, (2 * means).round())
    exact = torch.cos(gain * x[:, 0])
    assert_close(*(torch.autograd.grad(y.sum(), gain) for y in (means, exact)))
