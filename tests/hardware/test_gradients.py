import copy
import math

import pytest
import torch
from torch import nn

from qtorch import FourierQNN, QSPKANLayer, estimate_cost, set_backend, use_backend
from qtorch.backends import IonQEmulator, Simulator
from tests.hardware.exact import Exact


def weight_gradient(layer, x):
    return torch.autograd.grad(layer(x).sum(), layer.weight)[0]


def test_a_parameter_shift_step_is_cheap_and_within_shot_noise():
    layer, x = FourierQNN(1), torch.linspace(0, 2 * math.pi, 101)[:-1, None]
    exact = weight_gradient(layer, x) / len(x)
    with use_backend(layer, IonQEmulator()) as device:
        measured = weight_gradient(layer, x) / len(x)
    assert device.spent.dollars <= 400
    # Each derivative is half the difference of two means of 9 nodes of 100 shots.
    deviation = math.sqrt(2 / 900) / 2
    # Twelve CNOTs and the readout shrink values by up to an eighth.
    assert ((measured - exact).abs() < 4 * deviation + exact.abs() / 8).all()
    assert exact.abs().max() > 8 * deviation


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa", "simulated"])
def test_training_after_a_linear_layer_lowers_the_loss(gradient):
    x = torch.linspace(-1, 1, 40).unsqueeze(1)
    y = 0.7 * torch.sin(3 * x)
    model = nn.Sequential(nn.Linear(1, 1), FourierQNN(1, depth=2))
    before = nn.functional.mse_loss(model(x), y)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with use_backend(model, IonQEmulator(gradient=gradient)):
        for _ in range(80):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    assert nn.functional.mse_loss(model(x), y) < before / 4


@pytest.mark.parametrize("rows", [2, 30])
def test_spsa_points_along_the_gradient_on_average(rows):
    layer, x = FourierQNN(1, depth=1), torch.rand(rows, 1)
    exact = weight_gradient(layer, x)
    layer.backend = IonQEmulator(shots=1000, gradient="spsa")
    mean = torch.stack([weight_gradient(layer, x) for _ in range(100)]).mean(0)
    assert torch.cosine_similarity(mean.flatten(), exact.flatten(), 0) > 0.95
    assert 0.7 < mean.norm() / exact.norm() < 1.1


def test_spsa_repeats_its_programs_in_a_new_run_but_not_in_the_same_one():
    layer, x = FourierQNN(1, depth=1), torch.rand(3, 1)
    runs = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        with use_backend(layer, Exact(gradient="spsa")) as device:
            weight_gradient(layer, x)
            weight_gradient(layer, x)
        runs.append(device.submissions)
    assert runs[0] == runs[1]
    assert runs[0][1] != runs[0][3]
    assert device.spent == 2 * estimate_cost(layer, x, device, backward=True)


@pytest.mark.parametrize("rows", [2, 30])
def test_simulated_gradients_are_exact_and_free_while_values_are_measured(rows):
    layer, x = QSPKANLayer(2, 2, mixing="learned"), torch.randn(rows, 2, requires_grad=True)
    wanted = [x, *layer.parameters()]
    exact = layer(x)
    with use_backend(layer, IonQEmulator(gradient="simulated")) as device:
        measured = layer(x)
    assert 1e-3 < (measured - exact).abs().max() < 0.5
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), wanted) for y in (measured, exact)))
    assert device.spent == estimate_cost(layer, x, device, backward=True)
    assert device.spent == estimate_cost(layer, x, device)


def test_simulated_gradients_reach_direct_callers_of_run():
    circuit = FourierQNN(1, depth=1).quantum_circuit
    inputs = torch.rand(12, 1, 1, requires_grad=True)
    weights = torch.rand(1, circuit.num_weights, requires_grad=True)
    measured, exact = (
        torch.autograd.grad(backend.run(circuit, inputs, weights).sum(), (inputs, weights))
        for backend in (IonQEmulator(gradient="simulated"), Simulator())
    )
    torch.testing.assert_close(measured, exact)


def test_gradient_circuits_wait_for_a_backward_pass():
    layer = FourierQNN(1, backend=(device := Exact()))
    unused = layer(torch.rand(20, 1))
    with torch.no_grad():
        layer(torch.rand(20, 1))
    with torch.inference_mode():
        layer(torch.rand(20, 1))
    assert unused.requires_grad
    assert device.spent.circuits == 3


def test_only_the_gradients_that_are_asked_for_are_paid_for_and_only_once():
    layer, x = FourierQNN(1, depth=1), torch.rand(1, 1, requires_grad=True)
    expected = torch.autograd.grad(layer(x), (x, layer.weight))
    layer.backend = device = Exact(pack=False)
    y = layer(x)
    (by_input,) = torch.autograd.grad(y, x, retain_graph=True)
    assert device.spent.circuits == 1 + 2 * 2  # Two encoding gates.
    y.backward(retain_graph=True)
    torch.testing.assert_close((by_input, layer.weight.grad), expected)
    paid = device.spent
    y.backward()
    assert device.spent == paid
    layer.requires_grad_(False)
    assert estimate_cost(layer, x, device, backward=True).circuits == 5
    assert estimate_cost(layer, x.detach(), device, backward=True).circuits == 1


def test_all_layers_gradient_circuits_are_submitted_together():
    model = nn.Sequential(QSPKANLayer(2, 2, 2), QSPKANLayer(2, 1, 2))
    device = set_backend(model, Exact())
    x = torch.rand(5, 2)
    elsewhere = model(x)
    model(x).sum().backward()
    assert elsewhere.requires_grad
    assert len(device.submissions) == 2 + 2 + 1
    assert device.spent == estimate_cost(model, x, device) + estimate_cost(model, x, device, True)


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa"])
def test_measured_second_derivatives_are_refused(gradient):
    layer = FourierQNN(1, depth=1, backend=IonQEmulator(gradient=gradient))
    x = torch.rand(2, 1, requires_grad=True)
    for variable in (x, layer.weight):
        (slope,) = torch.autograd.grad(layer(x).sum(), variable, create_graph=True)
        with pytest.raises(RuntimeError, match="first derivatives only"):
            (slope.sum() + variable.sum()).backward()


def test_a_loss_on_input_derivatives_is_exact_at_nodes():
    layer = FourierQNN(1, depth=1).double()
    x = torch.rand(12, 1, dtype=torch.float64, requires_grad=True)

    def gradients(model):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, model.weight))

    measured = copy.deepcopy(layer)
    measured.backend = Exact()
    torch.testing.assert_close(gradients(measured), gradients(layer), atol=1e-5, rtol=0)


def test_an_interrupted_spsa_step_asks_for_the_same_programs_again():
    class Interrupted(Exact):
        def execute(self, tasks):
            outcomes = super().execute(tasks)
            if len(self.submissions) == 2:
                raise KeyboardInterrupt
            return outcomes

    layer = FourierQNN(1, depth=1, backend=(device := Interrupted(gradient="spsa")))
    x = torch.rand(3, 1)
    with pytest.raises(KeyboardInterrupt):
        weight_gradient(layer, x)
    weight_gradient(layer, x)
    assert device.submissions[1] == device.submissions[3]
