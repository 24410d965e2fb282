from dataclasses import dataclass

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch import FourierQNN
from qtorch.backends import DeviceLimitError
from qtorch.circuits.circuit import Circuit
from qtorch.ir.gates import Gate
from tests.hardware.exact import FORTE, GATES, Exact, matrix
from tests.layers.torch_layer.pairs import with_gradients

WIRES = 3


@dataclass(frozen=True)
class Listed(Circuit):
    """Gates from a list. Each angle is 0.3 plus a multiple of one input or weight."""

    gates: tuple
    observed: tuple = ((0,),)
    num_wires: int = WIRES
    num_inputs: int = 1
    num_weights: int = 2

    def apply(self, inputs, weights):
        sources = [inputs[..., 0], weights[0], -2 * weights[0], weights[1]]
        for kind, wires, source in self.gates:
            kind(*[0.3 + sources[source]] * kind.num_params, wires=wires[: kind.num_wires])

    def observables(self):
        return [qml.prod(*(qml.Z(wire) for wire in word)) for word in self.observed]


KINDS = [qml.RX, qml.RY, qml.RZ, qml.RZ, qml.CNOT, qml.CNOT, qml.H, qml.CZ, qml.IsingZZ, qml.CRY]
wire_orders = st.permutations(range(WIRES)).map(tuple)
circuits = st.builds(
    Listed,
    st.lists(st.tuples(st.sampled_from(KINDS), wire_orders, st.integers(0, 3)), max_size=12).map(
        tuple
    ),
    st.sampled_from([((0,),), ((1,), (2,)), ((0, 2),)]),
)


@settings(max_examples=60)
@given(circuits)
def test_any_circuit_keeps_its_values_and_gradients(circuit):
    inputs = torch.tensor([[[0.4]], [[-1.3]]], dtype=torch.float64, requires_grad=True)
    weights = torch.tensor([[0.7, 2.1]], dtype=torch.float64, requires_grad=True)

    def results(values):
        loss = values.sin().sum() + 0 * (inputs.sum() + weights.sum())
        return values, *torch.autograd.grad(loss, (inputs, weights))

    qnode = qml.QNode(lambda x, w: circuit(x, w), qml.device("default.qubit"), interface="torch")
    expected = torch.stack([torch.stack(qnode(row[0], weights[0])) for row in inputs])[:, None]
    planned = Exact(limits={"qubits": 9}).run(circuit, inputs, weights)
    torch.testing.assert_close(results(planned), results(expected), atol=1e-7, rtol=0)


@pytest.mark.parametrize("name", GATES)
def test_the_reference_gates_are_pennylanes(name):
    kind = GATES[name]
    gate = Gate(name, (0, 1)[: kind.num_wires], 0.7)
    np.testing.assert_allclose(matrix(gate), kind.compute_matrix(*[0.7] * kind.num_params))


def compiled_names(gates, /, **limits):
    return [gate.name for gate in Exact(limits=limits).packing(Listed(gates)).circuit.gates]


def test_gates_that_change_no_outcome_are_left_out():
    order = (0, 1, 2)
    gates = [qml.RZ, qml.CNOT, qml.RY, qml.RY, qml.CNOT, qml.RZ]
    # Qubits 1 and 2 are then idle, and get the RZ(0) that stands for an identity.
    assert compiled_names(tuple((kind, order, 1) for kind in gates)) == ["ry", "rz", "rz"]


def test_an_ising_gate_is_one_two_qubit_gate_where_the_device_has_it():
    kinds = [(qml.RY, (0,)), (qml.RY, (1,)), (qml.IsingZZ, (0, 1)), (qml.RX, (0,))]
    gates = tuple((kind, wires, 1) for kind, wires in kinds)
    assert compiled_names(gates) == ["ry", "ry", "zz", "rx", "rz"]
    assert compiled_names(gates, gates=FORTE.gates - {"zz"}).count("cnot") == 2


@pytest.mark.parametrize(
    "observable",
    [
        qml.Z(1),
        qml.I(0),
        qml.Z(2) @ qml.Z(0),
        0.5 * qml.Z(0) - 2 * (qml.Z(1) @ qml.Z(2)),
        qml.Hamiltonian([1.5, -1], [qml.Z(0), qml.Z(2)]),
        qml.Projector([1, 0], [2, 0]) @ qml.Z(1),
        qml.Hermitian(np.diag([1.0, 2, 3, 5]), [2, 1]),
    ],
    ids=lambda observable: type(observable).__name__,
)
def test_observables_are_read_as_their_diagonals(observable):
    class Observed(Listed):
        def observables(self):
            return [observable]

    bits = (np.arange(8)[:, None] >> [2, 1, 0] & np.uint8(1)).astype(np.uint8)
    expected = qml.matrix(observable, wire_order=range(3)).diagonal()
    compiled = Exact().packing(Observed(())).circuit
    np.testing.assert_allclose(compiled.statistics.observe(bits)[:, 0], expected)


def squared(weights, wires):
    qml.RX(weights[0, 0, 0] ** 2, wires[0])
    qml.CNOT(wires)


def untraceable(weights, wires):
    angles = torch.einsum("abc->cab", weights).flatten()
    qml.RY(angles[0].sinh(), wires[0])
    qml.CRX(angles[1], wires)


def controlled(weights, wires):
    """At zero, PennyLane takes this gate for one of determinant 1, and decomposes its matrix."""
    qml.Hadamard(wires[0])
    qml.ctrl(qml.U3(weights[0, 0, 0], *(weights[0, 1, :2] - 1), wires[1]), wires[0])


@pytest.mark.parametrize("ansatz", [squared, untraceable, controlled])
@pytest.mark.parametrize("rows", [2, 10])
def test_an_ansatz_may_be_any_function_of_its_weights(ansatz, rows):
    layer = FourierQNN(2, 2, groups=2, depth=1, ansatz=ansatz).double()
    layer.weight.data[0] = 1
    x = torch.rand(rows, 2, dtype=torch.float64, requires_grad=True)
    expected = with_gradients(layer.torch_layer()(x), [x, layer.weight])
    layer.backend = Exact()
    found = with_gradients(layer(x), [x, layer.weight])
    torch.testing.assert_close(found, expected, atol=1e-7, rtol=0)


def noisy(weights, wires):
    qml.RX(weights[0, 0, 0], wires[0])
    qml.BitFlip(0.1, wires[0])


@pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")
@pytest.mark.parametrize(
    ("layer", "backend", "reason"),
    [
        ({"in_features": 19}, {}, "needs 38 qubits, but Forte-1 has 36"),
        ({"depth": 4}, {"limits": {"max_gates": 50}}, r"needs \d\d gates, .* at most 50"),
        ({"depth": 40}, {"limits": {"max_gates": 50}}, "more than 200 gates"),
        ({}, {"limits": {"gates": frozenset({"rx", "rz"})}}, "needs the gates cnot, ry"),
        ({"ansatz": noisy}, {}, "BitFlip is a noise channel"),
        ({}, {"shots": 99}, "from 100 to 5,000"),
        ({}, {"shots": 5001}, "from 100 to 5,000"),
        ({}, {"debias": True}, r"at least 2,500 shots.*\$200.30"),
        ({}, {"debias": True, "limits": {"debias_shots": None}}, "does not offer debiasing"),
    ],
)
def test_what_the_device_cannot_run_is_refused_with_the_reason(layer, backend, reason):
    device = Exact(**backend)
    model = FourierQNN(**{"in_features": 1, **layer}, backend=device)
    with pytest.raises(DeviceLimitError, match=reason):
        model(torch.zeros(3, model.in_features))
    assert not device.tasks


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_angles_that_are_not_finite_are_never_sent(bad):
    layer = FourierQNN(1, backend=(device := Exact()))
    with pytest.raises(DeviceLimitError, match="inputs hold NaN or infinity"):
        layer(torch.tensor([[0.1], [bad]]))
    layer.weight.data[0, 0, 1] = bad
    with pytest.raises(DeviceLimitError, match="weights hold NaN or infinity"):
        layer(torch.zeros(20, 1))
    assert not device.tasks
