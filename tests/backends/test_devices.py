"""PennyLane devices and shots, and the traps in them."""

import subprocess
import sys

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch import FourierQNN
from qtorch.backends import PennyLane, Simulator

EXACT = [
    ("default.qubit", "backprop"),
    ("default.qubit", "adjoint"),
    ("default.qubit", "parameter-shift"),
    ("lightning.qubit", "adjoint"),
    ("lightning.qubit", "parameter-shift"),
]


@pytest.fixture
def layer():
    return FourierQNN(1, 2, depth=1, dtype=torch.float64)


@pytest.fixture
def x():
    return torch.randn(2, 1, dtype=torch.float64, requires_grad=True)


def first_order(layer, x, backend):
    y = layer.run_on(backend, x)
    return y, *torch.autograd.grad(y.square().sum(), (x, layer.weight))


@pytest.mark.parametrize(("device", "method"), [*EXACT, ("braket.local.qubit", "best")])
def test_values_and_gradients_in_float64(layer, x, device, method):
    found = first_order(layer, x, PennyLane(device, diff_method=method))
    assert_close(found, first_order(layer, x, Simulator()), atol=1e-10, rtol=0)


@pytest.mark.parametrize(("device", "method"), EXACT)
def test_second_derivatives(layer, x, device, method):
    def second_order(backend):
        (slope,) = torch.autograd.grad(layer.run_on(backend, x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, layer.weight))

    found = second_order(PennyLane(device, diff_method=method))
    assert_close(found, second_order(Simulator()), atol=1e-10, rtol=0)


def test_a_jacobian_reuses_the_graph(layer, x):
    on_device = layer.torch_layer("lightning.qubit")
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(on_device, x), jacobian(layer, x))


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit", "braket.local.qubit"])
def test_shots_give_noisy_values_and_gradients(layer, x, device):
    found = first_order(layer, x, PennyLane(device, shots=4000))
    expected = first_order(layer, x, Simulator())
    assert_close(found, expected, atol=0.6, rtol=0)
    assert 1e-6 < (found[0] - expected[0]).abs().max() < 0.1
    assert torch.cosine_similarity(found[2].flatten(), expected[2].flatten(), 0) > 0.95


@pytest.mark.parametrize(
    "backend",
    [Simulator(shots=1000), PennyLane("default.qubit", 1000), PennyLane("lightning.qubit", 1000)],
)
def test_shots_follow_the_torch_seed(layer, x, backend):
    layer.backend = backend
    torch.manual_seed(1)
    first, second = layer(x), layer(x)
    torch.manual_seed(1)
    assert torch.equal(layer(x), first)
    assert not torch.equal(second, first)


def test_a_seeded_simulator_has_its_own_stream(layer, x):
    before = torch.get_rng_state()
    first, second = (layer.run_on(Simulator(1000, seed=3), x) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)


def test_training_with_shot_noise():
    layer = FourierQNN(1, backend=Simulator(shots=100))
    x = torch.linspace(-3, 3, 50)[:, None]
    optimizer = torch.optim.Adam(layer.parameters(), 0.03)
    for _ in range(200):
        optimizer.zero_grad()
        (layer(x) - 0.5 * x.sin()).square().mean().backward()
        optimizer.step()
    assert (layer.run_on(Simulator(), x) - 0.5 * x.sin()).square().mean() < 2e-3


def test_use_backend_reaches_nested_layers_and_restores_them():
    own = Simulator(shots=10)
    model = nn.Sequential(FourierQNN(1, backend=own), nn.Sequential(qtorch.QSPActivation(1)))

    def interrupted():
        with qtorch.use_backend(model, "default.qubit") as backend:
            assert model[0].backend is model[1][0].backend is backend
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert model[0].backend is own
    assert model[1][0].backend.shots is None


def test_pennylane_can_draw_a_torch_layer(layer):
    drawing = qml.draw(layer.torch_layer("default.qubit"))(torch.tensor([0.5]))
    assert "RZ(0.50)" in drawing
    assert "RZ(1.50)" in drawing


def test_unusable_devices_are_refused(layer, x):
    with pytest.raises(ValueError, match="wires=2"):
        layer.torch_layer(qml.device("default.qubit", wires=1))(x)
    with pytest.raises(ValueError, match="needs exact states"):
        PennyLane("default.qubit", 100, diff_method="backprop")
    with pytest.raises(TypeError, match="not a backend"):
        layer.backend = Simulator


def test_using_the_layers_loads_no_training_or_cloud_library():
    program = """
import sys, qtorch
assert "torch" not in sys.modules
import torch
qtorch.QSPKAN([2, 2, 1])(torch.ones(2))
assert "pennylane" not in sys.modules
qtorch.set_backend(layer := qtorch.FourierQNN(1), None)
layer(torch.ones(1))
print({"lightning", "braket", "boto3", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
