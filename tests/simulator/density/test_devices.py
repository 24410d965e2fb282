"""A device's name as the noise model: the mean of its emulator."""

from dataclasses import replace

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.backends import DeviceLimitError, Emulator, Simulator
from qtorch.hardware import sampling
from qtorch.hardware.device_spec import Calibration
from qtorch.hardware.presets import PRESETS
from tests.hardware.exact import GATES, Exact
from tests.layers.torch_layer.pairs import pair, rows, with_gradients

GARNET = replace(PRESETS["Garnet"], max_shots=10**6)
NOISY_IONS = replace(
    PRESETS["Forte-1"], one_qubit_fidelity=0.99, two_qubit_fidelity=0.95, readout_fidelity=0.97
)
PERFECT = {"one_qubit_fidelity": 1, "two_qubit_fidelity": 1, "readout_fidelity": 1}
UNEVEN = replace(
    GARNET,
    calibration=Calibration(
        {pair: 0.92 + 0.01 * (k % 8) for k, pair in enumerate(GARNET.couplers)},
        {qubit: 0.8 + 0.01 * qubit for qubit in GARNET.labels},
    ),
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def angles(inputs, weights):
    qml.AngleEmbedding(inputs[:, :3].tanh(), [*"bca"])
    qml.StronglyEntanglingLayers(weights, [*"abc"])
    qml.IsingZZ(weights[0, 0, 0], ["a", "c"])
    return [qml.expval(qml.Z("c")), qml.expval(qml.X("c") @ qml.Y("a")), qml.var(qml.Z("b"))]


def amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs, ["a", "b"], normalize=True)
    qml.StronglyEntanglingLayers(weights, [*"abc"])
    return qml.probs(["c", "a"])


def complex_amplitudes(inputs, weights):
    qml.StatePrep(np.array([0.5, 0.5j, 0, (0.5 - 0.5j)]), ["a", "b"])
    return angles(inputs, weights)


def users(function):
    return pair(function, {"weights": (1, 3, 3)})[0]


LAYERS = {
    "angles": lambda: users(angles),
    "amplitudes": lambda: users(amplitudes),
    "complex amplitudes": lambda: users(complex_amplitudes),
    "Fourier": lambda: qtorch.FourierQNN(4, 2, groups=2, repeats=2, depth=1),
    "KAN layer": lambda: qtorch.QSPKANLayer(4, 1, degree=3),
}


def on(backend, layer, x):
    with qtorch.use_backend(layer, backend):
        return layer(x)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("spec", [GARNET, NOISY_IONS], ids=["lattice", "ions"])
def test_a_perfect_device_changes_neither_values_nor_gradients(name, spec):
    layer, x = LAYERS[name]().double(), rows(3, 4)
    found = on(Simulator(noise_model=replace(spec, **PERFECT)), layer, x)
    tensors = [x, *layer.parameters()]
    assert_close(with_gradients(found, tensors), with_gradients(layer(x), tensors))


def test_amplitudes_of_zero_have_finite_gradients():
    layer, x = users(amplitudes), torch.tensor([[0, 0, 0.6, 0.8]]).double().requires_grad_()
    y = on(Simulator(noise_model="Garnet"), layer, x)
    for again in (False, True):
        assert (
            torch.autograd.grad(y[0, 0], x, retain_graph=True, create_graph=again)[0]
            .isfinite()
            .all()
        )


def test_it_is_default_mixed_on_the_program_that_the_device_would_get():
    layer, x, sent = qtorch.FourierQNN(1, 2).double(), rows(1, 1), Exact(pack=False)
    on(sent, layer, x)
    [program] = sent.tasks[0].programs
    words = [qml.matrix(word, [0, 1]) for word in qml.pauli.pauli_group(2)]

    @qml.qnode(qml.device("default.mixed"))
    def noisy():
        for name, wires, angle in program.gates:
            GATES[name](*[angle] * (angle is not None), wires=wires)
            if len(wires) == 1:
                qml.DepolarizingChannel(1.5 * (1 - NOISY_IONS.one_qubit_fidelity), wires)
                continue
            fault = 1.25 * (1 - NOISY_IONS.two_qubit_fidelity)
            chances = [1 - fault, *[fault / 15] * 15]
            qml.QubitChannel([p**0.5 * w for p, w in zip(chances, words, strict=True)], wires)
        for wire in range(program.qubits):
            qml.BitFlip(1 - NOISY_IONS.readout_fidelity, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    found = on(Simulator(noise_model=NOISY_IONS), layer, x)
    assert_close(found[0], torch.tensor(noisy()), atol=1e-7, rtol=0)


@pytest.mark.parametrize("name", ["amplitudes", "Fourier"])
@pytest.mark.parametrize("by_states", [False, True])
def test_it_is_the_emulators_mean_over_uneven_seats(name, by_states, monkeypatch):
    """One circuit fills every seat of a program. State vectors check the density matrices."""
    monkeypatch.setattr(sampling, "_DENSITY_COST", 1e9 * by_states)
    layer = (
        users(amplitudes) if name == "amplitudes" else qtorch.FourierQNN(4, 3, repeats=1, depth=1)
    )
    x = torch.rand(1, 4)
    mean = on(Simulator(noise_model=UNEVEN), layer, x)
    assert_close(on(Emulator(UNEVEN, 30_000, seed=0), layer, x), mean, atol=0.01, rtol=0)
    assert_close(on(Simulator(10**6, noise_model=UNEVEN), layer, x), mean, atol=0.005, rtol=0)
    assert (layer(x) - mean).abs().max() > 0.03


def test_nodes_leave_the_mean_of_a_fourier_layer_as_it_is():
    layer, x = qtorch.FourierQNN(1), torch.linspace(0, 6, 30)[:, None]
    mean = on(Simulator(noise_model="garnet"), layer, x)
    assert_close(on(Emulator(GARNET, 10**6, seed=0), layer, x), mean, atol=0.005, rtol=0)


def test_shots_are_those_of_one_circuit_however_many_seats_differ():
    layer, x = qtorch.FourierQNN(1), torch.ones(3000, 1)
    drawn, mean = (on(Simulator(shots, noise_model=UNEVEN), layer, x) for shots in (20, None))
    assert drawn.var().item() == pytest.approx((1 - mean[0].item() ** 2) / 20, rel=0.1)


def test_it_refuses_what_the_device_refuses():
    def flipped(inputs, weights):
        qml.BitFlip(0.1, "a")
        return angles(inputs, weights)

    layer, x = users(flipped), rows(2, 4)
    layer(x)
    for backend in (Simulator(noise_model="Garnet"), Emulator("Garnet")):
        with pytest.raises(DeviceLimitError, match="BitFlip is a noise channel"):
            on(backend, layer, x)


def test_the_emulator_runs_what_is_too_wide_for_a_density_matrix():
    def ladder(inputs, weight):
        qml.RY(weight * inputs[:, 0], 0)
        for wire in range(11):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(11))

    layer, x = pair(ladder, {"weight": ()})[0], rows(1, 1)
    with pytest.raises(ValueError, match=r"12 qubits.*Emulator"):
        on(Simulator(noise_model="Forte-1"), layer, x)
    assert_close(on(Emulator("Forte-1", 500, seed=0), layer, x), layer(x), atol=0.15, rtol=0)
