import math
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pennylane as qml
import pytest
import torch

from qtorch import FourierQNN, QSPActivation, QSPKANLayer, estimate_cost, use_backend
from qtorch.backends import BudgetExceeded, Cost, DeviceLimitError, IonQEmulator
from qtorch.hardware import sampling
from tests.hardware.exact import FORTE, GATES, Exact

CURVE = torch.linspace(0, 2 * math.pi, 100).unsqueeze(1)
PERFECT = replace(FORTE, one_qubit_fidelity=1, two_qubit_fidelity=1, readout_fidelity=1)


@torch.no_grad()
def rms_error(layer, x, runs=1, **options):
    exact = layer(x)
    with use_backend(layer, IonQEmulator(**options)):
        return torch.stack([layer(x) - exact for _ in range(runs)]).square().mean().sqrt()


def density_matrix_values(program, spec):
    """Z on each qubit, from PennyLane's channels after every gate."""
    two = 1.25 * (1 - spec.two_qubit_fidelity)
    paulis = [kind.compute_matrix() for kind in (qml.I, qml.X, qml.Y, qml.Z)]
    words = [np.kron(*pair) for pair in product(paulis, repeat=2)]
    kraus = [np.sqrt(p) * word for p, word in zip([1 - two] + [two / 15] * 15, words, strict=True)]

    @qml.qnode(qml.device("default.mixed", wires=program.qubits))
    def circuit():
        for name, wires, angle in program.gates:
            GATES[name](*([] if angle is None else [angle]), wires=wires)
            if len(wires) == 1:
                qml.DepolarizingChannel(1.5 * (1 - spec.one_qubit_fidelity), wires)
            else:
                qml.QubitChannel(kraus, wires)
        for wire in range(program.qubits):
            qml.BitFlip(1 - spec.readout_fidelity, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(program.qubits)]

    return torch.tensor(np.array(circuit()), dtype=torch.float32)


@pytest.mark.parametrize(
    "fidelities",
    [
        {"one_qubit_fidelity": 0.98},
        {"two_qubit_fidelity": 0.93},
        {"readout_fidelity": 0.85},
        {"one_qubit_fidelity": 0.99, "two_qubit_fidelity": 0.97, "readout_fidelity": 0.95},
    ],
)
@torch.no_grad()
def test_noise_matches_a_density_matrix_simulation_of_the_submitted_program(fidelities):
    layer, x = FourierQNN(1, 3, encoding="golomb", depth=1), torch.tensor([[0.4]])
    layer.weight.mul_(0.15)  # Small angles leave values large enough to show their damping.
    spec, shots = replace(PERFECT, max_shots=10**5, **fidelities), 40_000
    with use_backend(layer, Exact(pack=False)) as recorder:
        ideal = layer(x)[0]
    expected = density_matrix_values(recorder.tasks[0].programs[0], spec)
    with use_backend(layer, IonQEmulator(spec, shots, pack=False)):
        emulated = layer(x)[0]
    tolerance = 4 / math.sqrt(shots)
    assert (expected - ideal).abs().max() > 3 * tolerance
    torch.testing.assert_close(emulated, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("pack", "seats"), [(False, 1), (True, 36)])
def test_shot_noise_is_binomial_and_falls_with_the_repeats(pack, seats):
    layer, x = QSPActivation(1, 2), torch.tensor([[0.3]])
    deviation = ((1 - layer(x).item() ** 2) / (100 * seats)) ** 0.5
    assert rms_error(layer, x, 300, device=PERFECT, pack=pack) == pytest.approx(deviation, rel=0.15)


def test_the_curve_costs_a_hundredth_and_is_no_noisier():
    layer = FourierQNN(1)
    plain = {"pack": False, "interpolate": False}
    assert estimate_cost(layer, CURVE, IonQEmulator()).dollars == 8.3
    assert estimate_cost(layer, CURVE, IonQEmulator(**plain)).dollars == 800.3
    assert rms_error(layer, CURVE, 30) < rms_error(layer, CURVE, 30, **plain)


def test_harmony_is_noisier_and_narrower_than_forte():
    layer = FourierQNN(1)
    harmony, forte = (rms_error(layer, CURVE, device=d, shots=5000) for d in ("Harmony", "Forte-1"))
    assert harmony > 2 * forte
    with pytest.raises(DeviceLimitError, match="Harmony has 11"):
        FourierQNN(6, backend=IonQEmulator("Harmony"))(torch.zeros(6))


def test_a_wide_kan_layer_is_accurate_for_twenty_dollars():
    assert rms_error(QSPKANLayer(8, 8, 7), torch.randn(1000, 8), max_cost=20) < 0.1 / math.sqrt(4)


def test_chunks_may_cut_through_a_circuits_trajectories(monkeypatch):
    monkeypatch.setattr(sampling, "_CHUNK", 16 * 50)
    monkeypatch.setattr(sampling, "_DENSITY_COST", math.inf)
    spec = replace(PERFECT, two_qubit_fidelity=0.9999)
    assert rms_error(FourierQNN(2, 2), torch.rand(30, 2), device=spec, shots=5000) < 0.02


def test_noise_follows_the_seed_or_else_torchs():
    def curves(torch_seed, **options):
        torch.manual_seed(torch_seed)
        with use_backend(layer, IonQEmulator(**options)):
            return torch.stack([layer(CURVE), layer(CURVE)])

    layer = FourierQNN(1)
    assert torch.equal(curves(1), curves(1))
    assert not torch.equal(curves(1), curves(2))
    assert torch.equal(curves(1, seed=5), curves(2, seed=5))
    assert not torch.equal(curves(1, seed=5), curves(1, seed=6))
    assert not torch.equal(*curves(1, seed=5))


def test_it_keeps_the_bill_and_an_optional_cap():
    layer = FourierQNN(1, backend=(device := IonQEmulator(max_cost=24.9)))
    for _ in range(3):
        layer(CURVE)
    with pytest.raises(BudgetExceeded, match=r"only \$0.00 of max_cost=\$24.90"):
        layer(CURVE)
    assert device.spent == Cost(24.9, 3, 3, 300)


def test_a_circuit_too_wide_to_emulate_is_refused():
    layer = FourierQNN(18, depth=1, backend=(device := IonQEmulator()))
    with pytest.raises(DeviceLimitError, match="36 qubits, but the emulator's limit is 27"):
        layer(torch.zeros(18))
    assert device.spent == Cost()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "Forte1"}, "Did you mean 'Forte-1'"),
        ({"gradient": "parameter_shift"}, "Did you mean 'parameter-shift'"),
        ({"shots": 50}, "from 100 to 5,000"),
        ({"shots": None}, "whole number"),
        ({"pack": "false"}, "True or False"),
        ({"max_cost": math.nan}, "number of dollars"),
        ({"debias": True}, "2,500 shots"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        IonQEmulator(**options)


def test_it_loads_nothing_of_aws():
    script = (
        "import sys, torch, qtorch\n"
        "layer = qtorch.QSPActivation(1, backend=qtorch.backends.IonQEmulator())\n"
        "layer(torch.rand(9, 1)).sum().backward()\n"
        "print(sorted({'braket', 'boto3', 'botocore'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
