"""Barriers, folding, transforms that make several circuits, and the correction of readout."""

from dataclasses import replace

import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import qtorch
from qtorch.backends import Braket, BudgetExceeded, DeviceLimitError, Emulator, Simulator
from qtorch.hardware.device_spec import Calibration
from qtorch.hardware.presets import PRESETS
from tests.hardware.braket import qasm
from tests.hardware.braket.stand_in import stand_in

VERBATIM = ["Garnet", "Cepheus-1-108Q", "Forte-1"]
DEVICE = qml.device("default.qubit", wires=3)


def cnots(count, **settings):
    def circuit(inputs):
        qml.RY(inputs[..., 0], 0)
        for _ in range(count):
            qml.CNOT([0, 1])
            qml.Barrier(**settings)
        return qml.expval(qml.Z(1))

    return qtorch.TorchLayer(qml.QNode(circuit, DEVICE), {})


def entangling(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Z(2))]


def extrapolated(function=entangling, device=DEVICE):
    qnode, noise = qtorch.QNode(function, device), qml.noise
    return noise.mitigate_with_zne(
        qnode, [1, 3, 5], noise.fold_global, noise.richardson_extrapolate
    )


def layer_of(qnode, backend=None):
    torch.manual_seed(0)
    return qtorch.TorchLayer(qnode, {"weights": (2, 3, 3)}, backend=backend).double()


def parsed(model, x, device):
    circuits = qtorch.compiled_circuits(model, x, Emulator(device))
    return [qasm.parse(each.to_ir("OPENQASM").source) for each in circuits]


def joint_gates(circuit):
    return sum(len(qubits) == 2 for _, _, qubits in circuit.gates)


@pytest.mark.parametrize("device", VERBATIM)
@torch.no_grad()
def test_each_gate_between_barriers_is_sent_and_adds_its_noise(device):
    x, means = torch.tensor([0.3]), []
    [sent] = parsed(cnots(21), x, device)
    assert sent.is_verbatim
    assert joint_gates(sent) == 21
    # Only two-qubit gates err here. Each keeps a share (4F - 1) / 3 of any Pauli word's mean.
    spec = replace(PRESETS[device], one_qubit_fidelity=1, readout_fidelity=1)
    expected = x.cos() * ((4 * spec.two_qubit_fidelity - 1) / 3) ** 21
    for backend in (Simulator(noise_model=spec), Emulator(spec, shots=5000, seed=0)):
        with qtorch.use_backend(layer := cnots(21), backend):
            means.append(layer(x))
    assert_close(means[0], expected[0])
    assert abs(means[1] - expected) < 0.015


def test_a_barrier_that_is_only_drawn_changes_nothing():
    [sent] = parsed(cnots(21, only_visual=True), torch.ones(1), "Forte-1")
    assert (sent.is_verbatim, joint_gates(sent)) == (False, 1)


def test_barriers_are_refused_where_the_vendor_could_remove_them():
    with pytest.raises(DeviceLimitError, match="only_visual=True"):
        qtorch.estimate_cost(cnots(3), torch.ones(1), Emulator("Ibex-Q1"))


def test_qiskits_barriers_count_too():
    from qiskit.circuit import Parameter, QuantumCircuit
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    circuit = QuantumCircuit(2)
    circuit.ry(angle := Parameter("x"), 0)
    for _ in range(3):
        circuit.cx(0, 1)
        circuit.barrier()
    layer = qtorch.TorchConnector(EstimatorQNN(circuit=circuit, input_params=[angle]))
    assert joint_gates(*parsed(layer, torch.ones(1), "Garnet")) == 3


@pytest.mark.parametrize("device", VERBATIM)
@given(gates=st.lists(st.tuples(st.integers(0, 5), st.permutations(range(3))), max_size=12))
def test_native_gates_between_barriers_do_what_the_circuit_does(device, gates):
    def circuit(inputs):
        qml.AngleEmbedding(inputs, range(3), "Y")
        for number, (kind, wires) in enumerate(gates):
            gate = [qml.RX, qml.RZ, qml.CRY, qml.IsingZZ, qml.CNOT, qml.Barrier][kind]
            gate(*[1.0 + number] * gate.num_params, wires=wires[: gate.num_wires or 2])
        qml.Barrier()
        return qml.probs(range(3))

    qnode, x = qml.QNode(circuit, DEVICE), torch.tensor([0.4, 1.1, 2.3], dtype=torch.float64)
    [sent] = parsed(qtorch.TorchLayer(qnode, {}), x, device)
    assert_close(torch.from_numpy(qasm.probabilities(sent.gates, sent.measured)), qnode(x))


@torch.no_grad()
def test_folding_inside_the_function_is_kept_too():
    def gates(inputs):
        qml.RY(inputs[0], 0)
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    layer = qtorch.TorchLayer(qml.QNode(qml.noise.fold_global(gates, 5), DEVICE), {})
    assert joint_gates(*parsed(layer, torch.ones(1), "Forte-1")) == 5


@pytest.mark.parametrize("device", ["Garnet", "Forte-1"])
def test_extrapolation_with_corrected_readout_removes_most_of_the_error(device):
    x, plain = torch.rand(20, 3, dtype=torch.float64), qml.QNode(entangling, DEVICE)

    def results(qnode, backend):
        layer = layer_of(qnode, backend)
        y = layer(x)
        return y, torch.autograd.grad(y.sum(), layer.weights)[0]

    exact, raw = results(plain, None), results(plain, Simulator(noise_model=device))
    mitigated = results(extrapolated(), Simulator(noise_model=device, correct_readout=True))
    for wanted, before, after in zip(exact, raw, mitigated, strict=True):
        assert (after - wanted).norm() < (before - wanted).norm() / 5


@pytest.mark.parametrize("wires", [3, 4, 6])
def test_folding_multiplies_the_swaps_too(wires):
    def circuit(inputs):
        qml.StronglyEntanglingLayers(inputs.expand(2, wires, 3), range(wires))
        return qml.expval(qml.Z(0))

    qnode = extrapolated(circuit, qml.device("default.qubit"))
    once, *folded = map(joint_gates, parsed(qnode, torch.ones(3), "Garnet"))
    assert once > 2 * wires
    assert folded == [3 * once, 5 * once]


def by_row(inputs, weights):
    for wire in range(3):
        qml.RY(inputs[wire] * weights[0, 0, wire], wire)
    qml.CNOT([0, 1])
    return qml.expval(qml.Z(1))


def probabilities(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.probs([0, 1])


def summed(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.expval(qml.X(0) + 2 * qml.Z(0) @ qml.Y(1))


TRANSFORMED = {
    "extrapolated": lambda: extrapolated(),
    "one row": lambda: extrapolated(by_row),
    "folded": lambda: qml.noise.fold_global(qtorch.QNode(probabilities, DEVICE), 2),
    "terms": lambda: qml.transforms.split_to_single_terms(qtorch.QNode(summed, DEVICE)),
    "inserted": lambda: qml.noise.insert(qtorch.QNode(summed, DEVICE), qml.RX, 0.3),
}


@pytest.mark.parametrize("name", TRANSFORMED)
@pytest.mark.parametrize("leading", [(), (1,), (2, 2)])
def test_a_transform_gives_pennylanes_results_on_the_engine(name, leading):
    qnode, x = TRANSFORMED[name](), torch.rand(*leading, 3, dtype=torch.float64)
    layer = layer_of(qnode, "simulator")
    found = layer(x)
    assert "recorded at every call because it has the transform" in repr(layer)
    by_rows = [qml.QNode.__call__(qnode, row, layer.weights) for row in x.view(-1, 3)]
    parts = qml.pytrees.flatten(by_rows)[0]
    expected = torch.stack(parts).view(found.shape)
    assert found.shape[: len(leading)] == leading
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), layer.weights) for y in (found, expected)))


@pytest.mark.parametrize("function", [entangling, summed])
@pytest.mark.parametrize("convert", [torch.as_tensor, torch.Tensor.numpy])
@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_a_bare_qnode_keeps_pennylanes_structure(function, convert, shape):
    qnode = extrapolated(function)
    given = [convert(torch.rand(each, dtype=torch.float64)) for each in (shape, (2, 3, 3))]
    found, expected = qnode.update(backend="simulator")(*given), qml.QNode.__call__(qnode, *given)
    assert type(found) is type(expected)
    assert_close(found, expected)


def test_all_circuits_of_a_transform_have_one_estimate_and_one_cap():
    layer, x = layer_of(extrapolated(by_row)), torch.rand(4, 3, dtype=torch.float64)
    exact = layer_of(qml.QNode(by_row, DEVICE))(x)
    with stand_in(program_sets=True) as service:
        layer.backend = backend = Braket(0, "Forte-1", shots=2000)
        forward, step = (qtorch.estimate_cost(layer, x, backend, each) for each in (False, True))
        backend.max_cost = forward.dollars - 0.01
        with pytest.raises(BudgetExceeded):
            layer(x)
        assert not service.tasks
        backend.max_cost = step.dollars
        (y := layer(x)).sum().backward()
    assert backend.spent == step
    assert service.bill == pytest.approx(step.dollars)
    assert_close(y, exact, atol=0.1, rtol=0)


@qml.transform
def with_halved_inputs(tape):
    """Two circuits that have the same gates, and other angles in each row."""
    first, *rest = tape.operations
    halved = tape.copy(operations=[qml.RY(first.data[0] / 2, 0), *rest])
    return [tape, halved], lambda results: results[0] - 2 * results[1]


@pytest.mark.parametrize("rows", [1, 2, 40])
@torch.no_grad()
def test_equal_circuits_of_a_transform_are_interpolated_each_at_its_own_rows(rows):
    ideal = replace(PRESETS["Forte-1"], max_shots=10**7, two_qubit_fidelity=1, readout_fidelity=1)
    layer, x = qtorch.TorchLayer(with_halved_inputs(cnots(1).qnode), {}), 3 * torch.rand(rows, 1)
    layer.backend = emulator = Emulator(ideal, 10**7)
    assert_close(layer(x), (x.cos() - 2 * (x / 2).cos())[:, 0], atol=3e-3, rtol=0)
    assert emulator.spent == qtorch.estimate_cost(layer, x, emulator)


def test_a_barrier_may_be_all_that_is_left_of_a_circuit():
    @qtorch.qnode(DEVICE, backend=Emulator("Garnet", 1000))
    def circuit(angle):
        qml.RZ(angle, 0)
        qml.Barrier([0, 1])
        return qml.expval(qml.Z(0))

    assert circuit(torch.tensor(1.0)) > 0.9


def test_the_exact_kernel_of_a_mitigated_layer_is_that_of_its_circuit():
    x, plain = torch.rand(3, 3, dtype=torch.float64), layer_of(qml.QNode(entangling, DEVICE))
    with pytest.warns(qtorch.backends.FallbackWarning):
        found = qtorch.analysis.kernel(layer_of(extrapolated()), x)
    assert_close(found, qtorch.analysis.kernel(plain, x))


def misreading_spec():
    """A line of qubits that are only misread, each in its own way, and more often when it is 1."""
    labels = range(8)
    readouts = {qubit: 0.95 - 0.01 * qubit for qubit in labels}
    return replace(
        PRESETS["Garnet"],
        qubits=8,
        couplers=[(qubit, qubit + 1) for qubit in labels[:-1]],
        one_qubit_fidelity=1,
        two_qubit_fidelity=1,
        calibration=Calibration({}, readouts, {qubit: 0.02 * (qubit % 4) for qubit in labels}),
    )


@pytest.mark.parametrize("function", [entangling, probabilities])
@torch.no_grad()
def test_corrected_readout_is_right_on_average(function):
    qnode, x = qml.QNode(function, DEVICE), torch.rand(2, 3, dtype=torch.float64)
    exact, spec = layer_of(qnode)(x), misreading_spec()
    assert (layer_of(qnode, Simulator(noise_model=spec))(x) - exact).abs().max() > 0.03
    for backend, tolerance in [
        (Simulator(noise_model=spec, correct_readout=True), 1e-9),
        (Simulator(10**10, noise_model=spec, correct_readout=True), 1e-4),
        (Emulator(replace(spec, max_shots=10**7), 10**7, correct_readout=True), 2e-3),
    ]:
        assert_close(layer_of(qnode, backend)(x), exact, atol=tolerance, rtol=0)


@torch.no_grad()
def test_corrected_readout_scatters_more():
    layer = cnots(1, only_visual=True)
    spec = replace(PRESETS["Forte-1"], readout_fidelity=0.8)
    layer.backend = Simulator(100, noise_model=spec, correct_readout=True)
    means = layer(torch.full((4000, 1), torch.pi / 2))
    assert means.std().item() == pytest.approx(0.1 / (2 * 0.8 - 1), rel=0.05)


@torch.no_grad()
def test_braket_corrects_each_qubit_by_its_own_calibration():
    with stand_in() as service:  # It never misreads, so a true 0 comes out above 1.
        qubits = service.devices["Garnet"]["standardized"]["oneQubitProperties"]
        for label in qubits:
            figures = {"READOUT_ERROR_0_TO_1": 0.001 * int(label), "READOUT_ERROR_1_TO_0": 0.05}
            listed = [{"fidelityType": {"name": k}, "fidelity": v} for k, v in figures.items()]
            qubits[label] = qubits[label] | {"oneQubitFidelity": listed}
        layer = cnots(1)
        layer.backend = Braket(1, "Garnet", pack=False, correct_readout=True)
        found = layer(torch.zeros(1))
    [task] = service.tasks.values()
    zero_as_one = 0.001 * qasm.parse(task.programs[0]["source"]).measured[1]
    assert found.item() == pytest.approx(1 + 2 * zero_as_one / (1 - zero_as_one - 0.05))


def test_a_noise_model_has_no_calibration_to_correct_by():
    with pytest.raises(ValueError, match="calibration"):
        Simulator(noise_model=qml.NoiseModel({}), correct_readout=True)
