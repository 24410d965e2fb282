"""The one front end takes a function of any arguments, and a user's `Circuit` too."""

from dataclasses import dataclass
from types import SimpleNamespace

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.backends import Simulator
from qtorch.frontend.call import Call
from qtorch.frontend.circuits import FRONT_END
from qtorch.frontend.front_end import FrontEnd
from qtorch.frontend.signature import Signature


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
    num_inputs: int = 1
    num_weights = num_wires = 1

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


def test_circuits_that_compare_equal_keep_their_own_attributes():
    class Undecorated(Scaled):
        def __init__(self, gain):
            self.gain = gain

        def apply(self, inputs, weights):
            qml.RY(self.gain * inputs[:, 0], 0)

    inputs, weights = angles(5, 1, 1), angles(1, 1)
    for gain in (1.0, 1.0, 3.0, torch.tensor(4.0), torch.tensor(5.0)):
        assert_close(Simulator().run(Undecorated(gain), inputs, weights), torch.cos(gain * inputs))
    assert Simulator().run(Undecorated(1.0), inputs[:0], weights).shape == (0, 1, 1)


@dataclass(frozen=True)
class Amplitudes(Scaled):
    num_inputs: int = 2
    normalize: bool = True

    def apply(self, inputs, weights):
        qml.AmplitudeEmbedding(inputs, [0], normalize=self.normalize)


@pytest.mark.parametrize("transform", [lambda run: run, torch.vmap], ids=["eager", "vmap"])
def test_gradients_pass_through_the_normalisation_of_amplitudes(transform):
    def run(row):
        return Simulator().run(Amplitudes(), row.reshape(-1, 1, 2), torch.zeros(1, 1).double())

    x = angles(5, 2)
    expected = (x[:, 0] ** 2 - x[:, 1] ** 2) / x.square().sum(1)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (transform(run)(x), expected)))


def test_a_users_circuit_refuses_amplitudes_that_are_not_normalised():
    circuit, weights = Amplitudes(normalize=False), torch.zeros(1, 1)
    Simulator().run(circuit, torch.tensor([[[0.6, 0.8]]]), weights)
    with pytest.raises(ValueError, match=r"norm 1\.0"):
        Simulator().run(circuit, torch.tensor([[[1.0, 1.0]]]), weights)


@pytest.mark.parametrize("seed", [None, 0])
def test_a_compiled_layer_draws_shots_and_trains_captured_tensors(seed):
    gain = torch.nn.Parameter(torch.tensor(0.7))

    @qml.qnode(qml.device("default.qubit"))
    def circuit(inputs):
        qml.RY(gain * inputs[..., 0], 0)
        return qml.expval(qml.Z(0))

    layer = qtorch.TorchLayer(circuit, {}, backend=Simulator(4, "simulated", seed=seed))
    x = 3 * torch.rand(9, 1)
    means = torch.compile(layer, backend="eager")(x)
    assert_close(2 * means, (2 * means).round())
    exact = torch.cos(gain * x[:, 0])
    assert_close(*(torch.autograd.grad(y.sum(), gain) for y in (means, exact)))
