"""Users' circuits through the real SDK and the stand-in: the estimate is the bill."""

import pytest
import torch

import qtorch
from qtorch.backends import Braket, BudgetExceeded
from tests.hardware import circuits
from tests.hardware.braket.service import interrupt
from tests.hardware.braket.stand_in import stand_in
from tests.layers.torch_layer.pairs import pair, rows, with_gradients

DEVICES = ["Forte-Enterprise-1", "Garnet"]


def assert_step_is_billed_as_estimated(braket, layer, x, backend):
    exact = layer(x)
    estimates = [qtorch.estimate_cost(layer, x, backend, backward) for backward in (False, True)]
    assert not braket.tasks
    layer.backend = backend
    y = layer(x)
    for estimate, run in zip(estimates, [lambda: None, y.sum().backward], strict=True):
        run()
        bill = (braket.bill, len(braket.tasks), braket.circuits, braket.shots)
        assert (estimate.dollars, estimate.tasks, estimate.circuits, estimate.shots) == bill
        assert backend.spent == estimate
    # The stand-in has shot noise alone: at most 0.1 for a value within ±1.
    assert (y - exact).abs().max() < 0.4 * max(1, exact.abs().max())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_public_workloads_on_the_recorded_replies(workload, device):
    function, shapes, wires, width = workload
    layer, x = pair(function, shapes, wires=wires)[0], rows(1, width)
    # The stand-in takes many seconds over the shifted circuits of the larger ones.
    gradient = (
        "spsa" if sum(p.numel() for p in layer.parameters()) + width > 16 else "parameter-shift"
    )
    with stand_in(real=True) as braket:
        assert_step_is_billed_as_estimated(braket, layer, x, Braket(500, device, gradient=gradient))


@pytest.mark.parametrize(
    ("name", "device", "gradient"),
    [
        ("bases", "Forte-1", "parameter-shift"),
        ("amplitudes", "Garnet", "parameter-shift"),
        ("nonlinear", "Cepheus-1-108Q", "spsa"),
        ("measuring", "Ibex-Q1", "parameter-shift"),
        ("trained observable", "Emerald", "simulated"),
    ],
)
def test_our_own_circuits_on_every_vendor(name, device, gradient):
    function, shapes, width = circuits.OWN[name]
    layer, x = pair(function, shapes)[0], rows(2, width)
    with stand_in() as braket:
        assert_step_is_billed_as_estimated(braket, layer, x, Braket(500, device, gradient=gradient))


def test_the_cap_refuses_all_bases_together():
    function, shapes, width = circuits.OWN["bases"]
    layer = pair(function, shapes)[0]
    with stand_in() as braket:
        layer.backend = Braket(10, "Forte-1", pack=False)
        with pytest.raises(BudgetExceeded):
            layer(rows(1, width))
        assert not braket.tasks


def test_an_interrupted_call_is_resumed_from_the_journal():
    function, shapes, width = circuits.OWN["amplitudes"]
    layer, x = pair(function, shapes)[0], rows(2, width)
    with stand_in() as braket:
        layer.backend, braket.hold = Braket(100, "Forte-1"), True
        interrupt(braket, lambda: layer(x))
        layer.backend, braket.hold = Braket(100, "Forte-1"), False
        found = with_gradients(layer(x), [x])
        assert all(map(torch.any, found))
        assert (
            braket.bill
            == qtorch.estimate_cost(layer.requires_grad_(False), x, layer.backend, True).dollars
        )
