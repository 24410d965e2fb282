"""What nn.Linear does, whichever backend the layer is on."""

import copy
import io
import pickle

import pennylane as qml
import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close

import qtorch
from qtorch.backends import IonQEmulator, PennyLane, Simulator
from tests.layers.conformance.table import every_layer, unless_users

pytestmark = every_layer

#: Each backend, and how far its outputs may lie from the exact ones.
BACKENDS = {
    "shots": (lambda: Simulator(shots=10**10, seed=0), 1e-3),
    "default.qubit": (lambda: "default.qubit", 1e-10),
    "lightning.qubit": (lambda: qml.device("lightning.qubit", wires=5), 1e-10),
    "braket.local.qubit": (lambda: PennyLane(qml.device("braket.local.qubit", 5), 20_000), 0.15),
    "emulator": (lambda: IonQEmulator(shots=5000, seed=0), 0.2),
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.slow if name == "braket.local.qubit" else ())
        for name in BACKENDS
    ]
)
def backend(request):
    make_backend, tolerance = BACKENDS[request.param]
    return make_backend(), {"atol": tolerance, "rtol": 0}


def through_torch_save(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@torch.no_grad()
def test_copies_compute_the_same(make, backend):
    backend, tolerance = backend
    layer = make(dtype=torch.float64)
    x = torch.randn(layer.in_features, dtype=torch.float64)
    expected, keys = layer(x), list(layer.state_dict())
    qtorch.set_backend(layer, backend)
    assert_close(layer(x), expected, **tolerance)
    assert list(layer.state_dict()) == keys
    for twin in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        through_torch_save(layer),
    ):
        assert type(twin.backend) is type(layer.backend)
        assert next(twin.parameters()) is not next(layer.parameters())
        assert_close(twin(x), expected, **tolerance)


@torch.no_grad()
def test_new_weights_take_effect(make, backend):
    backend, tolerance = backend
    layer = make(dtype=torch.float64, backend=backend)
    x = torch.randn(1, layer.in_features, dtype=torch.float64)
    layer(x)
    other = make(dtype=torch.float64)
    assert_close(functional_call(layer, dict(other.named_parameters()), x), other(x), **tolerance)
    for assign in (False, True):
        other = make(dtype=torch.float64)
        layer.load_state_dict(other.state_dict(), assign=assign)
        assert_close(layer(x), other(x), **tolerance)


def test_shapes_and_dtypes(make, backend):
    layer = make(backend=backend[0])
    with torch.no_grad():
        y = layer(torch.ones(2, 1, layer.in_features, dtype=torch.long))
    assert (y.shape, y.dtype) == ((2, 1, layer.out_features), torch.float32)
    nothing = layer(torch.ones(0, layer.in_features))
    assert nothing.shape == (0, layer.out_features)
    nothing.sum().backward()
    if not isinstance(layer, qtorch.TorchLayer):  # That leaves the width to its function.
        with pytest.raises(ValueError, match="to have size"):
            layer(torch.ones(2, layer.in_features + 1))


def test_torch_layer_shares_the_parameters(make):
    layer = unless_users(make(dtype=torch.float64), "is one already")
    torch_layer = layer.torch_layer("default.qubit")
    assert isinstance(torch_layer, qml.qnn.TorchLayer)
    assert list(map(id, torch_layer.parameters())) == list(map(id, layer.parameters()))
    layer.load_state_dict(make(dtype=torch.float64).state_dict(), assign=True)
    x = torch.randn(2, layer.in_features, dtype=torch.float64, requires_grad=True)
    found, expected = (
        (y, *torch.autograd.grad(y.square().sum(), (x, *layer.parameters())))
        for y in (torch_layer(x), layer(x))
    )
    assert_close(found, expected, atol=1e-10, rtol=0)
    assert torch_layer.weights is next(layer.parameters())
    assert_close(copy.deepcopy(torch_layer)(x), layer(x))
