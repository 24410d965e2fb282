"""Models on the stand-in device. `test_stand_in.py` runs these in a process of their own."""

import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.simulator import placement
from tests.accelerators.models import MODELS, built
from tests.accelerators.stand_in import COUNTS, DEVICE, HAS_FLOAT64

PLACES = ["auto", "device"] if HAS_FLOAT64 else ["auto"]


def weights_of(model):
    # On this device alone, `.to()` parts the two names that Qiskit has for its weights.
    return (
        [model._weights] if isinstance(model, qtorch.TorchConnector) else list(model.parameters())
    )


def step(model, x, order=1):
    x = x.clone().requires_grad_()
    y = model(x)
    loss = y.square().sum()
    if order == 2:
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    return y, *torch.autograd.grad(loss, [x, *weights_of(model)])


def assert_as_on_cpu(name, order=1):
    on_cpu, on_device = built(name), built(name).to(DEVICE)
    for x in torch.rand(3, 5, 3):  # The first call traces, and the last repeats one.
        found = step(on_device, x.to(DEVICE), order)
        assert {each.device for each in found} == {DEVICE}
        assert_close([each.cpu() for each in found], step(on_cpu, x, order), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", MODELS)
def test_results_and_gradients_are_the_cpus(name, place):
    with qtorch.simulate_on(place):
        assert_as_on_cpu(name)


@pytest.mark.parametrize("name", ["TorchLayer", "FourierQNN", "QSPKAN", "variance"])
def test_second_derivatives(name):
    assert_as_on_cpu(name, order=2)


def counts_of_a_step(name, rows=5):
    model, x = built(name).to(DEVICE), torch.rand(rows, 3).to(DEVICE).requires_grad_()
    grad = torch.ones_like(model(x))
    COUNTS.clear()
    y = model(x)
    torch.autograd.grad(y, [x, *weights_of(model)], grad)
    return y, dict(COUNTS)


@pytest.mark.parametrize("name", ["TorchLayer", "FourierQNN", "QSPActivation", "TorchConnector"])
def test_a_small_step_is_one_node_with_one_transfer_each_way_in_each_pass(name):
    y, counts = counts_of_a_step(name)
    assert counts["made"] <= 25
    assert counts["to the CPU"] == counts["to the device"] == 2
    assert all(hasattr(node, "variable") for node, _ in y.grad_fn.next_functions if node)


@pytest.mark.parametrize("name", ["TorchLayer", "QSPActivation"])
def test_large_work_stays_unless_it_needs_float64_or_is_sent(monkeypatch, name):
    monkeypatch.setattr(placement, "MAX_CPU_WORK", 100)
    assert counts_of_a_step(name, rows=5)[1]["to the CPU"] == 2
    assert counts_of_a_step(name, rows=50)[1].get("to the CPU", 0) == (0 if HAS_FLOAT64 else 2)
    with qtorch.simulate_on("cpu"):
        assert counts_of_a_step(name, rows=50)[1]["to the CPU"] == 2


@pytest.mark.parametrize("name", ["TorchLayer", "FourierQNN", "QSPActivation"])
def test_untidy_use(name):
    model, x = built(name).to(DEVICE), torch.rand(5, 3)
    expected = built(name)(x)
    with torch.inference_mode():
        assert_close(model(x.to(DEVICE)).cpu(), expected)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        for _ in range(2):
            assert_close(model(x.to(DEVICE)).cpu(), expected, atol=2e-2, rtol=0, check_dtype=False)
    assert model(x[:0].to(DEVICE)).shape == (0, expected.shape[1])
    hidden = x.to(DEVICE).requires_grad_() * 1
    hidden += model(hidden)[:, :1]
    hidden.sum().backward()
    assert all(each.grad.device == DEVICE for each in model.parameters())


@pytest.mark.parametrize("name", ["TorchLayer", "FourierQNN", "QSPKAN"])
def test_gradients_of_each_row(name):
    def slopes(model, x):
        return torch.vmap(torch.func.grad(lambda row: model(row).sum()))(x)

    x = torch.rand(4, 3)
    assert_close(slopes(built(name).to(DEVICE), x.to(DEVICE)).cpu(), slopes(built(name), x))


def test_the_natural_gradient():
    x, trained = torch.rand(5, 3), []
    for device in ("cpu", DEVICE):
        model = built("TorchLayer").to(device)
        optimiser = qtorch.optim.NaturalGradient(model)
        model(x.to(device)).sum().backward()
        optimiser.step()
        trained.append(model.weights.cpu())
    assert_close(*trained, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["FourierQNN", "QSPActivation"])
def test_a_layer_that_was_left_on_the_cpu_gets_its_gradients_there(name):
    model, x = built(name), torch.rand(5, 3)
    found = step(model, x.to(DEVICE))
    assert_close([each.cpu() for each in found], step(model, x), atol=1e-4, rtol=1e-4)
    assert {each.device.type for each in found[2:]} == {"cpu"}


def test_analyses():
    def analysed(layer):
        x = torch.linspace(0, 1, 12).view(4, 3).to(layer.weights.device)
        return [
            qtorch.analysis.expressibility(layer, x, samples=50),
            qtorch.analysis.effective_dimension(layer, x, 1000, samples=5),
            qtorch.analysis.kernel(layer, x).sum().item(),
        ]

    found = analysed(built("TorchLayer").to(DEVICE))
    assert found == pytest.approx(analysed(built("TorchLayer")), rel=1e-3)
