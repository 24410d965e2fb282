"""Layers on `IonQ`, through the real SDK and plugin: what they cost and what they compute."""

import math

import pytest
import torch

import qtorch
from qtorch.backends import BudgetExceeded, DeviceLimitError, IonQ
from tests.hardware.braket import replies
from tests.hardware.braket.stand_in import stand_in

CURVE = torch.linspace(0, 2 * math.pi, 100)[:, None]


@pytest.fixture(params=["minimal", "program sets", "real reply"])
def device(request):
    with stand_in(request.param == "program sets", real=request.param == "real reply") as braket:
        yield braket


def measure(model, x, backend):
    with torch.no_grad(), qtorch.use_backend(model, backend):
        return model(x)


def assert_billed(braket, backend, estimate):
    bill = (braket.bill, len(braket.tasks), braket.circuits, braket.shots)
    assert (estimate.dollars, estimate.tasks, estimate.circuits, estimate.shots) == bill
    assert backend.spent == estimate


def test_the_curve_costs_one_task_and_beats_a_task_for_each_point(device):
    layer, errors = qtorch.FourierQNN(1), []
    exact = layer(CURVE).detach()
    backend = IonQ(max_cost=10)
    estimate = qtorch.estimate_cost(layer, CURVE, backend)
    assert not device.tasks
    errors.append(measure(layer, CURVE, backend) - exact)
    assert_billed(device, backend, estimate)
    assert device.bill == 8.30
    # One curve has only nine independent errors, so its RMS is itself noisy.
    backend.max_cost = 50
    errors += [measure(layer, CURVE, backend) - exact for _ in range(4)]
    plain_variance = ((1 - exact**2) / 100).mean()
    assert 0 < torch.stack(errors).square().mean() < plain_variance


def test_without_the_reductions_each_row_is_a_circuit(device):
    layer, backend = qtorch.FourierQNN(1), IonQ(50, pack=False, interpolate=False)
    assert qtorch.estimate_cost(layer, CURVE, backend).dollars in (830, 800.30)
    estimate = qtorch.estimate_cost(layer, CURVE[:3], backend)
    torch.testing.assert_close(
        measure(layer, CURVE[:3], backend), layer(CURVE[:3]), atol=0.4, rtol=0
    )
    assert_billed(device, backend, estimate)
    assert device.circuits == 3


def test_a_kan_layer_costs_the_same_for_any_number_of_rows(device):
    layer, backend, x = qtorch.QSPKANLayer(8, 8, 7), IonQ(max_cost=20), torch.randn(1000, 8)
    estimate = qtorch.estimate_cost(layer, x, backend)
    assert estimate == qtorch.estimate_cost(layer, x[:200], backend)
    error = measure(layer, x, backend) - layer(x)
    assert_billed(device, backend, estimate)
    # Each output is the mean of eight estimates from 100 shots.
    assert error.square().mean().sqrt() < 1.3 * 0.1 / math.sqrt(8)


@pytest.mark.parametrize("program_sets", [False, True])
def test_a_parameter_shift_step_agrees_with_the_exact_gradient(program_sets):
    layer = qtorch.FourierQNN(1)

    def gradient():
        parts = torch.autograd.grad((layer(CURVE) * CURVE.cos()).mean(), [*layer.parameters()])
        return torch.cat([part.flatten() for part in parts])

    exact = gradient()
    with stand_in(program_sets) as braket:
        backend = IonQ(max_cost=400)
        estimate = qtorch.estimate_cost(layer, CURVE, backend, backward=True)
        with qtorch.use_backend(layer, backend):
            measured = gradient()
        assert_billed(braket, backend, estimate)
    # Half a difference of two 100-shot means at each of nine nodes, weighted by the cosine.
    deviation = 0.1 / math.sqrt(2) * math.sqrt(0.5 / 9)
    assert (
        (measured - exact).square().mean().sqrt() < 1.5 * deviation < exact.square().mean().sqrt()
    )
    assert (measured - exact).abs().max() < 4 * deviation


def test_a_stack_that_cannot_be_afforded_creates_nothing(device):
    model = qtorch.QSPKAN([1, 1, 1])
    with pytest.raises(BudgetExceeded, match=r"\$16.60"):
        measure(model, CURVE, IonQ(max_cost=10))
    assert device.requests["create"] == device.requests["bucket"] == 0


def test_debiasing_reaches_the_device_and_stays_out_of_program_sets(device):
    backend = IonQ(500, shots=2500, debias=True, pack=False)
    measure(qtorch.FourierQNN(1), CURVE[:2], backend)
    assert len(device.tasks) == 2
    assert all(replies.DEBIAS in t.request["deviceParameters"] for t in device.tasks.values())
    assert backend.spent.dollars == device.bill == 400.60


def test_limits_and_prices_come_from_the_reply():
    with stand_in(program_sets=True) as braket:
        braket.capabilities["service"]["deviceCost"]["price"] = 0.03
        braket.capabilities["paradigm"]["qubitCount"] = 6
        braket.capabilities["action"][replies.PROGRAM_SET]["maximumTotalShots"] = 200
        backend = IonQ(max_cost=10)
        measure(qtorch.FourierQNN(1), CURVE, backend)
        assert (len(braket.tasks), braket.circuits) == (2, 3)
        assert backend.spent.dollars == braket.bill == 9.60


def test_a_price_that_rises_during_a_backends_life_is_noticed():
    with stand_in() as braket:
        layer, backend = qtorch.FourierQNN(1), IonQ(max_cost=20)
        measure(layer, CURVE, backend)
        braket.capabilities["service"]["deviceCost"]["price"] = 0.8
        with pytest.raises(BudgetExceeded, match=r"\$80.30"):
            measure(layer, CURVE, backend)
        assert len(braket.tasks) == 1


@pytest.mark.parametrize(
    ("options", "price", "reason"),
    [
        ({"device": "Harmony"}, {}, "Harmony is retired"),
        ({"device": "Forte-9"}, {}, "no device 'Forte-9'"),
        ({"shots": 99}, {}, "100"),
        ({"shots": 5001}, {}, "5,?000"),
        ({"debias": True}, {}, "2,?500"),
        ({}, None, "no price per shot"),
        ({}, {"price": 0}, "no price per shot"),
        ({}, {"unit": "minute"}, "no price per shot"),
    ],
)
def test_what_cannot_be_run_or_priced_is_refused_with_the_reason(options, price, reason):
    with stand_in() as braket:
        service = braket.capabilities["service"]
        service["deviceCost"] = None if price is None else service["deviceCost"] | price
        with pytest.raises(DeviceLimitError, match=reason):
            measure(qtorch.FourierQNN(1), CURVE, IonQ(1000, **options))
        assert braket.requests["create"] == 0
