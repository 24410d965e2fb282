"""Every circuit form against the layer that it stands for."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch

from qtorch import QSPKAN, QSPActivation, QSPKANLayer, use_backend
from qtorch.backends import PennyLane, Simulator
from qtorch.circuits.qsp_lcu import SignalLCU
from qtorch.circuits.steps import Rotation
from tests.layers.qsp.reference import MIXINGS, scrambled, unitary

FORMS = ["separate", "direct-sum", "qubitized"]


def layer_maker(*arguments, **options):
    return lambda: scrambled(arguments[0](*arguments[1:], **options))


LAYERS = {
    f"activation-{signal}-{readout}": layer_maker(
        QSPActivation, 2, 3, signal=signal, readout=readout
    )
    for signal in ("half-angle", "direct")
    for readout in ("real", "probability", "plus")
}
LAYERS |= {
    f"{form}-{mixing}-{readout}": layer_maker(
        QSPKANLayer, 3, 2, 2, circuit=form, mixing=mixing, readout=readout
    )
    for form in FORMS
    for mixing in MIXINGS
    for readout in ("real", "probability")
}
LAYERS |= {
    f"coherent-{mixing}-{len(widths) - 1}": layer_maker(
        QSPKAN, widths, degree, mixing=mixing, coherent=True
    )
    for mixing in MIXINGS
    for widths, degree in [([2, 3, 2], [2, 1]), ([1, 1, 2, 1], [1, 1, 2])]
}
LAYERS |= {
    "one-slot": layer_maker(QSPKANLayer, 1, 1, 2, circuit="direct-sum", mixing="learned"),
    "spread": layer_maker(QSPKANLayer, 3, 7, 1, circuit="direct-sum", mixing="learned"),
}


def values_and_gradients(layer, function, x):
    y = function(x)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view_as(y)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], weights)


def inputs_for(layer, count=3):
    return torch.randn(count, layer.in_features, dtype=torch.float64, requires_grad=True)


def random_arguments(circuit):
    sizes = circuit.num_inputs, circuit.num_weights
    return [torch.randn(size, dtype=torch.float64) for size in sizes]


def operations(circuit, inputs, weights):
    return qml.tape.make_qscript(circuit)(inputs, weights).operations


@pytest.mark.parametrize("name", [*LAYERS, "stack"])
def test_torch_layer_equals_the_layer(name):
    layer = LAYERS.get(name, layer_maker(QSPKAN, [2, 3, 1], 2, circuit="direct-sum"))()
    x, wrapped = inputs_for(layer), layer.torch_layer("default.qubit")
    assert isinstance(wrapped, qml.qnn.TorchLayer)
    torch.testing.assert_close(
        values_and_gradients(layer, wrapped, x),
        values_and_gradients(layer, layer, x),
        rtol=0,
        atol=1e-10,
    )


@pytest.mark.parametrize("method", ["parameter-shift", "adjoint"])
@pytest.mark.parametrize("readout", ["real", "probability"])
@pytest.mark.parametrize("form", FORMS)
def test_hardware_gradients(form, readout, method):
    layer = scrambled(QSPKANLayer(2, 1, 1, circuit=form, readout=readout))
    x = inputs_for(layer, 1)
    expected = values_and_gradients(layer, layer, x)
    device = "lightning.qubit" if method == "adjoint" else "default.qubit"
    layer.backend = PennyLane(device, diff_method=method)
    torch.testing.assert_close(values_and_gradients(layer, layer, x), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", LAYERS)
def test_gates_are_elementary_counted_and_affine(name):
    layer = LAYERS[name]()
    circuit, needs = layer.quantum_circuit, layer.resources()
    one, other = random_arguments(circuit), random_arguments(circuit)
    gates = operations(circuit, *one)
    assert {gate.name for gate in gates} <= {"RX", "RY", "RZ", "Hadamard", "CNOT"}
    assert (needs.gates, needs.cnots) == (len(gates), sum(gate.name == "CNOT" for gate in gates))
    assert {wire for gate in gates for wire in gate.wires} == set(range(needs.qubits))

    def angles(arguments):
        return np.array([float(p) for gate in operations(circuit, *arguments) for p in gate.data])

    between = [0.3 * u + 0.7 * v for u, v in zip(one, other, strict=True)]
    np.testing.assert_allclose(angles(between), 0.3 * angles(one) + 0.7 * angles(other), atol=1e-12)


@pytest.mark.parametrize("name", LAYERS)
def test_nodes_fix_the_outputs_everywhere(name):
    circuit = LAYERS[name]().quantum_circuit
    interpolation = circuit.interpolation()
    nodes = interpolation.nodes()
    assert nodes.shape == (interpolation.size, circuit.num_inputs)
    weights = random_arguments(circuit)[1].unsqueeze(0)
    inputs = 3 * torch.randn(4, 1, circuit.num_inputs, dtype=torch.float64)
    both = Simulator().run(circuit, torch.cat([inputs, nodes.unsqueeze(1)]), weights)
    evaluated = interpolation.evaluate(both[4:], inputs)
    torch.testing.assert_close(evaluated, both[:4], rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if not name.startswith(("coherent-learned", "spread"))]
)
def test_shots_on_a_device_and_on_the_simulator_spread_alike(name):
    layer, repeats, precision = LAYERS[name](), 150, 0.05
    shots = layer.resources(precision=precision).shots
    x = inputs_for(layer, 1).detach().expand(repeats, -1)
    exact, spreads = layer(x[0]).detach(), []
    for backend in (Simulator(shots), PennyLane(qml.device("default.qubit", seed=0), shots)):
        with use_backend(layer, backend), torch.no_grad():
            spread, mean = torch.std_mean(layer(x), 0)
        # Four standard errors of a mean, and of a standard deviation, of this many draws.
        assert (mean - exact).abs().max() < 4 * precision / math.sqrt(repeats)
        assert 0 < spread.max() < 1.25 * precision
        spreads.append(spread)
    torch.testing.assert_close(*spreads, rtol=0.35, atol=0)


@pytest.mark.parametrize("form", FORMS)
def test_simulated_shots_keep_exact_gradients(form):
    layer = scrambled(QSPKANLayer(3, 2, 2, circuit=form))
    x = inputs_for(layer)
    y, *expected = values_and_gradients(layer, layer, x)
    layer.backend = Simulator(shots=50, gradient="simulated")
    noisy, *gradients = values_and_gradients(layer, layer, x)
    assert not torch.allclose(noisy, y)
    torch.testing.assert_close(gradients, expected)


def test_eq_9_block_encodes_the_signal_operator():
    circuit, x = SignalLCU(), 0.3
    theta, none = torch.tensor([x], dtype=torch.float64).acos(), torch.zeros(0)
    matrix = qml.matrix(qml.tape.make_qscript(circuit.apply)(theta, none), wire_order=[0, 1])
    signal = unitary(np.zeros(2), np.array([x]))[0]
    np.testing.assert_allclose(math.sqrt(2) * np.asarray(matrix)[:2, :2], signal, atol=1e-12)
    measured = Simulator().run(circuit, theta.view(1, 1, 1), none.double().view(1, 0))
    np.testing.assert_allclose(measured.flatten(), [0, 2 * x * x - 1], atol=1e-12)


@pytest.mark.parametrize("axis", "XYZ")
def test_a_multiplexed_rotation_is_a_direct_sum_and_has_an_inverse(axis):
    angles = np.array([0.3, -1.2, 2.5, 0.7])
    blocks = [torch.tensor(getattr(qml, f"R{axis}")(angle, 0).matrix()) for angle in angles]
    expected = torch.block_diag(*blocks).numpy()
    for inverse in (False, True):
        tape = qml.tape.make_qscript(Rotation(axis, 2, angles, [0, 1]).queue)(inverse)
        actual = qml.matrix(tape, wire_order=[0, 1, 2])
        np.testing.assert_allclose(actual, expected.conj().T if inverse else expected, atol=1e-12)


def test_resources_of_each_form():
    layer = QSPKANLayer(5, 3, degree=4)
    separate, summed, qubitized = (layer.resources(form, precision=0.1) for form in FORMS)
    assert (separate.circuits, separate.qubits, separate.cnots, separate.shots) == (8, 1, 0, 13)
    assert (summed.circuits, summed.qubits, summed.shots) == (1, 5, 100)
    assert (qubitized.circuits, qubitized.qubits, qubitized.shots) == (8, 9, 2**7 * 100 // 8)
    assert QSPKAN([5, 3, 1], 4).resources().circuits == 8 + 4
    with pytest.raises(ValueError, match="positive standard error"):
        layer.resources(precision=0)


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda: QSPKANLayer(2, 2, 20, circuit="qubitized"), 'circuit="separate"'),
        (lambda: QSPKANLayer(4096, 4096, circuit="direct-sum"), 'circuit="separate"'),
        (lambda: QSPKAN([256] * 7, coherent=True), "coherent=False"),
        (lambda: QSPKAN([2] * 7, coherent=True), "coherent=False"),
    ],
)
def test_a_circuit_too_large_is_refused_but_still_simulated_and_counted(make, cure):
    layer = make()
    x = torch.randn(2, layer.in_features)
    assert layer(x).isfinite().all()
    needs = layer.resources()
    layer.backend = "default.qubit"
    with pytest.raises(
        ValueError, match=f"{needs.qubits} qubits and {needs.gates:,} gates.*{cure}"
    ):
        layer(x)
