import math

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qtorch import QSPKAN, FourierQNN, QSPActivation, QSPKANLayer, estimate_cost, use_backend
from qtorch.backends import Cost, IonQEmulator
from qtorch.hardware.packing import Batch
from qtorch.hardware.program import Outcomes, price_of
from tests.hardware.exact import Exact

LAYERS = {
    "parallel": lambda: FourierQNN(1, depth=1),
    "sequential": lambda: FourierQNN(2, 2, layout="sequential", repeats=1, depth=1),
    "golomb": lambda: FourierQNN(1, encoding="golomb", depth=1),
    "groups": lambda: FourierQNN(2, 4, groups=2, depth=1, ansatz=qml.BasicEntanglerLayers),
    "trained scales": lambda: FourierQNN(1, depth=1, trainable_scales=True),
    "activation": lambda: QSPActivation(2, 2),
    "direct signal": lambda: QSPActivation(2, 3, signal="direct", readout="plus"),
    "probability": lambda: QSPKANLayer(2, 2, 2, readout="probability", squash="clamp"),
    "learned": lambda: QSPKANLayer(2, 2, 1, mixing="learned"),
    "direct sum": lambda: QSPKANLayer(2, 2, 1, circuit="direct-sum"),
    "qubitized": lambda: QSPKANLayer(1, 1, 1, circuit="qubitized", readout="probability"),
    "stack": lambda: QSPKAN([2, 2, 1], 2, mixing="edge"),
    "coherent": lambda: QSPKAN([1, 1, 1], 1, coherent=True),
}


@pytest.mark.parametrize("rows", [1, 26])
@pytest.mark.parametrize("name", LAYERS)
def test_planned_programs_give_the_simulators_values_and_gradients_at_the_estimated_cost(
    name, rows
):
    layer = LAYERS[name]().double()
    x = torch.rand(rows, layer.in_features, dtype=torch.float64).sub(0.5).requires_grad_()

    def results():
        y = layer(x)
        return y, *torch.autograd.grad(y.exp().sum(), [x, *layer.parameters()])

    expected = results()
    with use_backend(layer, Exact()) as device:
        torch.testing.assert_close(results(), expected, atol=1e-6, rtol=0)
    assert estimate_cost(layer, x, device, backward=True) == device.spent


@pytest.mark.parametrize(
    ("options", "bill"),
    [
        ({}, Cost(8.3, 1, 1, 100)),
        ({"pack": False}, Cost(74.7, 9, 9, 900)),
        ({"interpolate": False}, Cost(49.8, 6, 6, 600)),
        ({"pack": False, "interpolate": False}, Cost(830, 100, 100, 10_000)),
        ({"pack": False, "limits": {"set_programs": 4}}, Cost(72.9, 3, 9, 900)),
        ({"pack": False, "limits": {"set_programs": 9, "set_shots": 500}}, Cost(72.6, 2, 9, 900)),
        (
            {"pack": False, "program_sets": False, "limits": {"set_programs": 9}},
            Cost(74.7, 9, 9, 900),
        ),
        ({"limits": {"max_gates": 150}}, Cost(24.9, 3, 3, 300)),
    ],
)
def test_each_reduction_changes_the_bill_and_not_the_curve(options, bill):
    layer, x = FourierQNN(1), torch.linspace(0, 2 * math.pi, 100).unsqueeze(1)
    expected = layer(x)
    with use_backend(layer, Exact(**options)) as device:
        torch.testing.assert_close(layer(x), expected)
    assert device.spent == bill == estimate_cost(layer, x, device)


def test_debiasing_is_asked_for_and_keeps_programs_out_of_sets():
    device = Exact(2500, debias=True, pack=False, limits={"set_programs": 100})
    FourierQNN(1, backend=device)(torch.rand(2, 1))
    assert [(task.debias, task.shots, len(task.programs)) for task in device.tasks] == [
        (True, 2500, 1)
    ] * 2


def test_spare_qubits_repeat_circuits_one_after_another():
    FourierQNN(1, backend=(device := Exact()))(torch.rand(100, 1))
    ((program,),) = (task.programs for task in device.tasks)
    seats = [gate.wires[0] // 2 for gate in program.gates]
    assert program.qubits == 36
    assert seats == sorted(seats)
    angles = [gate.angle for gate in program.gates]
    assert angles[: len(angles) // 2] == angles[len(angles) // 2 :]


@given(st.integers(1, 60), st.integers(2, 36), st.integers(1, 5))
def test_any_number_of_circuits_is_seated_billed_and_read_back(size, qubits, set_programs):
    device = Exact(limits={"qubits": qubits, "set_programs": set_programs})
    packing = device.packing(FourierQNN(1, depth=1).quantum_circuit)
    batch = Batch(packing, size, lambda n: np.zeros((len(n), len(packing.circuit.offsets))))
    programs = [program for task in batch.tasks() for program in task.programs]
    assert len(programs) == math.ceil(size / (qubits // 2))
    assert batch.cost == price_of(batch.tasks(), device.spec)
    assert np.ptp(batch.repeats()) <= 1
    ones = [Outcomes(np.ones((1, program.qubits), np.uint8), np.ones(1)) for program in programs]
    assert batch.read(ones).tolist() == [[-1]] * size


def test_a_kan_costs_the_same_for_any_number_of_rows():
    device = IonQEmulator()
    assert estimate_cost(QSPKANLayer(8, 8, 7), torch.randn(1000, 8), device).dollars <= 20
    few, many = (estimate_cost(QSPKAN([4, 5, 1]), torch.randn(n, 4), device) for n in (200, 2000))
    assert few == many


def test_no_rows_cost_nothing():
    layer = FourierQNN(1, 2, backend=(device := Exact()))
    y = layer(torch.zeros(0, 1))
    y.sum().backward()
    assert y.shape == (0, 2)
    assert not layer.weight.grad.any()
    assert not device.tasks
