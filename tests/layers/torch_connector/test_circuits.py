"""Circuits, observables and outcomes are read as Qiskit means them."""

import operator
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.quantum_info import (
    Pauli,
    SparseObservable,
    SparsePauliOp,
    random_clifford,
    random_statevector,
    random_unitary,
)
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qtorch
from tests.layers.torch_connector.networks import (
    assert_close,
    assert_reads,
    estimator,
    observables,
    pair,
    sampler,
    small_circuit,
    step,
)

X, W = ParameterVector("x", 2), ParameterVector("w", 4)
STANDARD = {
    name: gate
    for name, gate in library.get_standard_gate_name_mapping().items()
    if isinstance(gate, Gate)
}


def standard(name, angles):
    gate = STANDARD[name]
    return gate.base_class(*angles[: len(gate.params)]) if gate.params else gate


def around(gate, spare=1):
    """The gate on shuffled qubits of an entangled state that depends on an input and a weight."""
    width = max(gate.num_qubits + spare, 2)
    circuit, rng = QuantumCircuit(width), np.random.default_rng(width)
    for qubit in range(width):
        circuit.ry(X[0] + qubit, qubit)
        circuit.rx(W[0] * rng.uniform(1, 2), qubit)
    circuit.cx(0, 1)
    circuit.append(gate, rng.permutation(width)[: gate.num_qubits].tolist())
    circuit.h(range(width))
    return circuit


def assert_circuit_read(circuit):
    assert_reads(estimator(circuit, observables=observables(circuit.num_qubits)), rows=1)


def block():
    circuit = QuantumCircuit(2, global_phase=W[2] + 0.3)
    circuit.ry(W[1], 0)
    circuit.sdg(1)
    circuit.rzx(X[1] * W[2], 0, 1)
    return circuit.to_gate()


class MatrixOnly(Gate):
    def __init__(self):
        super().__init__("matrix_only", 2, [])

    def __array__(self, dtype=None, copy=None):
        return random_unitary(4, seed=3).data


COMMUTING = SparsePauliOp(["XXI", "YYI", "IIZ", "III"], [0.3, -0.7, 1.1, 0.4])
GATES = {
    "open controls": lambda: library.RYGate(W[1]).control(2, ctrl_state=1, annotated=False),
    "open cu": lambda: library.CUGate(W[1], W[2], X[1], W[3], ctrl_state=0),
    "mcx": lambda: library.MCXGate(3, ctrl_state="011"),
    "mcphase": lambda: library.MCPhaseGate(W[1], 2, ctrl_state=2),
    "mcmt": lambda: library.MCMTGate(library.HGate(), 1, 2),
    "nested": block,
    "nested inverse": lambda: block().inverse(),
    "nested control": lambda: block().control(1, ctrl_state=0, annotated=False),
    "annotated": lambda: (
        library.RXGate(W[1])
        .control(1, ctrl_state=0, annotated=True)
        .inverse(annotated=True)
        .control(2, ctrl_state=1, annotated=True)
    ),
    "annotated phase": lambda: library.ECRGate().inverse(annotated=True).control(annotated=True),
    "annotated root": lambda: library.SwapGate().power(0.3, annotated=True),
    "evolution": lambda: library.PauliEvolutionGate(COMMUTING, W[1] * X[1]),
    "projector evolution": lambda: library.PauliEvolutionGate(SparseObservable("1X"), W[1]),
    "fixed evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XI", "ZY"]), 0.7),
    "unitary": lambda: library.UnitaryGate(random_unitary(8, seed=1)),
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(2, seed=2)).control(1),
    "matrix only": MatrixOnly,
    "permutation": lambda: library.PermutationGate([1, 2, 0]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(4) ** 2)),
    "qft": lambda: library.QFTGate(3),
    "clifford": lambda: random_clifford(2, seed=0),
    "pauli": lambda: library.PauliGate("XYZ"),
    "state preparation": lambda: library.StatePreparation(random_statevector(4, seed=0)),
}


@pytest.mark.parametrize("name", STANDARD)
def test_standard_gate(name):
    assert_circuit_read(around(standard(name, [W[1], X[1], W[2] - X[1], W[3]]), spare=0))


@pytest.mark.parametrize("name", GATES)
def test_composite_gate(name):
    assert_circuit_read(around(GATES[name](), spare=0))


def blueprint():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return library.ZZFeatureMap(3).compose(library.EfficientSU2(3, reps=1))


def initialised(*states):
    circuit = QuantumCircuit(3)
    circuit.reset(0)
    circuit.ry(X[0], 1)
    circuit.initialize(*states, [2, 0])
    circuit.barrier()
    circuit.delay(10, 0)
    return circuit.compose(library.real_amplitudes(3, reps=1))


def amplitudes():
    circuit = QuantumCircuit(3)
    circuit.h(1)
    return circuit.compose(raw_feature_vector(4), [2, 0]).compose(library.efficient_su2(3, reps=1))


def encoded(ansatz):
    return library.z_feature_map(ansatz.num_qubits, reps=1).compose(ansatz)


LIBRARY = {
    "pauli feature map": lambda: library.pauli_feature_map(3, paulis=["Y", "XZ", "ZYX"]),
    "efficient su2": lambda: encoded(library.efficient_su2(3, insert_barriers=True)),
    "excitation preserving": lambda: encoded(library.excitation_preserving(3, "fsim", reps=1)),
    "two design": lambda: encoded(library.pauli_two_design(3, seed=0)),
    "qaoa": lambda: encoded(library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"]), 2)),
    "blueprints": blueprint,
    "initialised": lambda: initialised(random_statevector(4, seed=1)),
    "initialised by label": lambda: initialised("r-"),
    "raw feature vector": amplitudes,
}


@pytest.mark.parametrize("name", LIBRARY)
def test_library_circuit(name):
    assert_circuit_read(LIBRARY[name]())


@pytest.mark.parametrize("make", [estimator, sampler])
def test_step_equals_qiskits(make):
    ours, theirs = pair(make())
    x = torch.rand(3, 2)
    for _ in ("first call", "cached kernel"):
        assert_close(step(ours, x), step(theirs, x))


_UNARY = [
    *map(operator.methodcaller, ["sin", "cos", "arctan", "conjugate", "__neg__"]),
    lambda a: a.sin().tan(),
    lambda a: a.cos().exp(),
    lambda a: (a.sin() / 2).arcsin(),
    lambda a: (a.sin() / 2).arccos(),
    lambda a: (a * a + 1).log(),
    lambda a: abs(a - 0.123),
    lambda a: (a - 0.123).sign(),
    lambda a: a.sin() ** 3,
    lambda a: 2 ** a.sin(),
    lambda a: 1.5 - a,
]
_BINARY = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / (2 + b.cos()),
    lambda a, b: (2 + a.sin()) ** b.cos(),
]
EXPRESSIONS = st.recursive(
    st.sampled_from([*X, *W]),
    lambda inner: (
        st.builds(operator.call, st.sampled_from(_UNARY), inner)
        | st.builds(operator.call, st.sampled_from(_BINARY), inner, inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("function", _UNARY)
def test_function_of_a_parameter(function):
    assert_circuit_read(around(library.RYGate(function(X[1] - W[1]))))


@st.composite
def circuits(draw):
    circuit = around(library.IGate(), spare=3)
    for name in draw(st.lists(st.sampled_from(sorted(STANDARD)), min_size=3, max_size=8)):
        gate = standard(name, [draw(EXPRESSIONS) for _ in STANDARD[name].params])
        circuit.append(gate, draw(st.permutations(range(4)))[: gate.num_qubits])
    return circuit


@given(circuits(), st.booleans())
def test_random_circuit(circuit, is_sampled):
    torch.manual_seed(0)
    if is_sampled:
        assert_reads(sampler(circuit, interpret=lambda k: k % 5, output_shape=5), rows=1)
    else:
        assert_circuit_read(circuit)


def test_parameters_take_the_order_of_their_lists():
    a, b, c, d = map(Parameter, "abcd")
    circuit = QuantumCircuit(1)
    for k, parameter in enumerate([a, b, c, d]):
        circuit.r(parameter, k, 0)
    assert_reads(estimator(circuit, input_params=[d, a], weight_params=[c, b]))


@pytest.mark.parametrize(
    "observable",
    [
        Pauli("-XY"),
        ["IZ", {"XI": 2.0, "YY": -1.0}],
        SparsePauliOp(["II"], [1.5]),
        SparsePauliOp(["ZI", "II", "ZI"], [1, 2, 3]),
    ],
    ids=str,
)
def test_observable(observable):
    assert_reads(estimator(observables=observable))


@pytest.mark.parametrize(
    ("interpret", "shape"),
    [
        (lambda k: k.bit_count() % 2, 2),
        (lambda k: k == 1, 3),
        (lambda k: np.int64(-1 - k), 5),
        (lambda k: (k % 2, k // 2), (2, 3)),
        (lambda k: np.array([0, k]), (1, 4)),
    ],
)
def test_interpret(interpret, shape):
    assert_reads(sampler(interpret=interpret, output_shape=shape))


@pytest.mark.parametrize("qubits", [[2, 0], [1, 2, 0], [1, 1]])
def test_final_measurements(qubits):
    circuit = encoded(library.real_amplitudes(3, reps=1))
    circuit.add_register(ClassicalRegister(1, "other"), meas := ClassicalRegister(3, "meas"))
    circuit.measure(0, 0)
    for qubit, bit in zip(qubits, meas, strict=False):
        circuit.measure(qubit, bit)
    assert_reads(sampler(circuit))


def test_other_registers_are_read_row_by_row_on_a_backend():
    circuit = small_circuit()
    circuit.add_register(ClassicalRegister(1, "a"), ClassicalRegister(1, "b"))
    circuit.measure([1, 0], [0, 1])
    ours, theirs = pair(sampler(circuit), backend="simulator")
    x = torch.rand(3, 2)
    assert_close(ours(x), torch.stack([theirs(row) for row in x]))


def test_transpiled_circuit():
    logical = library.zz_feature_map(3, reps=1).compose(library.real_amplitudes(3, reps=1))
    physical = transpile(
        logical,
        coupling_map=[[k, k + 1] for k in range(4)],
        basis_gates=["rz", "sx", "x", "ecr"],
        initial_layout=[4, 1, 2],
        seed_transpiler=0,
    )
    placed = [each.apply_layout(physical.layout) for each in observables(3)]
    assert_reads(estimator(physical, observables=placed))
    assert_reads(estimator(physical))
    assert_reads(sampler(physical))
    ours, theirs = qtorch.TorchConnector(sampler(physical)), pair(sampler(logical))[1]
    ours.load_state_dict(theirs.state_dict())
    x = torch.rand(1, 3)
    assert_close(ours(x), theirs(x))
