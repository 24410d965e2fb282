"""`layer.state` under noise."""

from dataclasses import replace

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.backends import Simulator
from tests.layers.torch_layer.pairs import pair, rows, with_gradients
from tests.simulator.density.test_devices import GARNET, NOISY_IONS, PERFECT, UNEVEN
from tests.simulator.density.test_models import MODELS

WIRES = ["c", 0, "idle", 1]


def gates(inputs, weights):
    qml.AngleEmbedding(inputs, [0, 1, "c"])
    qml.StronglyEntanglingLayers(weights, [0, 1, "c"])
    qml.RZ(weights[0, 0, 0], 1)


def damped(inputs, weights):
    gates(inputs, weights)
    qml.AmplitudeDamping(torch.sigmoid(weights[0, 1, 1]), "c")


def layer_of(function):
    def circuit(inputs, weights):
        function(inputs, weights)
        return [qml.expval(qml.Z(wire)) for wire in WIRES]

    return pair(circuit, {"weights": (1, 3, 3)}, wires=WIRES)[0]


@pytest.mark.filterwarnings("error::qtorch.backends.FallbackWarning")
@pytest.mark.parametrize("model", [None, "by gate and wire", "readout"])
@pytest.mark.parametrize("function", [gates, damped])
def test_it_is_default_mixeds(function, model):
    def state(inputs, weights):
        function(inputs, weights)
        return qml.density_matrix(WIRES)

    layer, x = layer_of(function), rows(2, 3)
    theirs = qml.QNode(state, qml.device("default.mixed", wires=WIRES))
    layer.backend = Simulator(10, noise_model=MODELS[model] if model else qml.NoiseModel({}))
    if model == "by gate and wire":  # A state is not read, so readout rules leave it alone.
        theirs = qml.add_noise(theirs, MODELS[model])
    elif model is None and function is damped:
        layer.backend = None
    expected = with_gradients(torch.view_as_real(theirs(x, layer.weights)), [x, layer.weights])
    for in_plain_torch in (False, True):
        found = torch.view_as_real(layer.state(x))
        assert_close(with_gradients(found, [x, layer.weights], in_plain_torch), expected)
    assert_close(torch.view_as_real(layer.state(x[0])), expected[0][0])


@pytest.mark.parametrize("spec", [GARNET, NOISY_IONS], ids=["lattice", "ions"])
def test_a_perfect_device_gives_the_pure_state(spec):
    for layer in (layer_of(gates), qtorch.FourierQNN(3, repeats=1).double()):
        pure = layer.state(x := rows(2, 3))
        layer.backend = Simulator(noise_model=replace(spec, **PERFECT))
        assert_close(layer.state(x), pure[:, :, None] * pure[:, None].conj())


def test_a_devices_state_is_mixed_but_not_misread():
    layer, x = layer_of(gates), rows(2, 3)
    layer.backend = Simulator(noise_model=UNEVEN)
    state = layer.state(x)
    assert_close(state.diagonal(0, 1, 2).sum(1).real, torch.ones(2).double())
    assert 0.3 < (state @ state).diagonal(0, 1, 2).sum(1).real.max() < 0.9
    layer.backend = Simulator(noise_model=replace(GARNET, **PERFECT | {"readout_fidelity": 0.8}))
    assert_close(layer.state(x) @ layer.state(x), layer.state(x))
