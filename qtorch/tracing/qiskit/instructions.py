"""Qiskit's instructions as PennyLane's operators, whose angles are expressions.

Noise models name PennyLane's operators, and `Decomposer` takes those the rest of the way. A gate
that has no namesake there is read through its Qiskit definition. Wires are Qiskit's qubit indices.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np
import pennylane as qml
from qiskit import circuit as qiskit_circuit
from qiskit import quantum_info
from qiskit.circuit import Operation, ParameterExpression, QuantumCircuit, library
from qiskit_machine_learning.circuit.library.raw_feature_vector import ParameterizedInitialize

from qtorch.ir.operations import ADD, SQRT
from qtorch.ir.traced_circuit import Unsupported
from qtorch.tracing.pennylane.decomposition import MAX_MATRIX_WIRES, Operator
from qtorch.tracing.qiskit.angles import Angles

#: Gates that have the same matrix in both libraries, global phase included.
_NAMESAKES: dict[type, Callable[..., Operator]] = {
    library.IGate: qml.Identity,
    library.XGate: qml.X,
    library.YGate: qml.Y,
    library.ZGate: qml.Z,
    library.HGate: qml.Hadamard,
    library.SGate: qml.S,
    library.TGate: qml.T,
    library.SXGate: qml.SX,
    library.SwapGate: qml.SWAP,
    library.RXGate: qml.RX,
    library.RYGate: qml.RY,
    library.RZGate: qml.RZ,
    library.PhaseGate: qml.PhaseShift,
    library.U1Gate: qml.PhaseShift,
    library.UGate: qml.U3,
    library.U3Gate: qml.U3,
    library.RXXGate: qml.IsingXX,
    library.RYYGate: qml.IsingYY,
    library.RZZGate: qml.IsingZZ,
}


class Instructions:
    """What a circuit does, or `Unsupported`. It must be built inside a throwaway PennyLane queue.

    Attributes:
        operators: The gates in order of time, after a `qml.StatePrep` if the state is a parameter.
        measured: The qubit whose final measurement each classical bit holds, by their indices.
    """

    def __init__(self, circuit: QuantumCircuit, angles: Angles, keeps_barriers: bool) -> None:
        self._angles, self._keeps_barriers = angles, keeps_barriers
        self._used: set[int] = set()
        self._start: list[Operator] = []
        self.measured: dict[int, int] = {}
        gates: list[Operator] = []
        finished: set[int] = set()
        for instruction in circuit.data:
            wires = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
            if instruction.name == "measure":
                self.measured[circuit.find_bit(instruction.clbits[0]).index] = wires[0]
                finished.update(wires)
            elif instruction.name in ("barrier", "delay") or finished.isdisjoint(wires):
                gates += self._operation(instruction.operation, wires)
            else:
                raise Unsupported("it acts on a qubit after measuring it")
        # `measure_all` ends every circuit with a barrier, which keeps no gates apart.
        while gates and isinstance(gates[-1], qml.Barrier):
            gates.pop()
        self.operators = [*self._start, *(g for g in gates if type(g) is not qml.GlobalPhase)]

    def _operation(self, operation: Operation, wires: list[int]) -> Iterator[Operator]:
        if operation.num_clbits or isinstance(operation, qiskit_circuit.ControlFlowOp):
            raise Unsupported(f"its instruction {operation.name} is classically controlled")
        if isinstance(operation, qiskit_circuit.Barrier | qiskit_circuit.Delay):
            if self._keeps_barriers and isinstance(operation, qiskit_circuit.Barrier):
                yield qml.Barrier(wires)
            return
        if isinstance(operation, qiskit_circuit.Reset):
            self._require_unused(wires)
        elif isinstance(operation, ParameterizedInitialize) and _is_parameterised(operation):
            self._start_from(operation.params, wires)
        else:
            for operator in self._gates(operation, wires):
                self._used.update(operator.wires)
                yield operator

    def _gates(self, gate: Operation, wires: list[int]) -> Iterator[Operator]:
        kind = getattr(gate, "base_class", type(gate))
        if kind in _NAMESAKES:
            yield _NAMESAKES[kind](*map(self._angles.read, gate.params), wires=wires)
        elif kind is library.GlobalPhaseGate:
            yield qml.GlobalPhase(-self._angles.read(gate.params[0]))
        elif _is_controlled_namesake(gate):
            count = gate.num_ctrl_qubits
            [base] = self._gates(gate.base_gate, wires[count:])
            yield _controlled(base, wires[:count], gate.ctrl_state)
        elif kind is qiskit_circuit.AnnotatedOperation:
            yield from self._annotated(gate, wires)
        elif kind is library.PauliEvolutionGate:
            yield from self._evolution(gate, wires)
        elif kind is quantum_info.Clifford:
            yield from self._definition(gate.to_circuit(), wires)
        elif kind is library.UnitaryGate or gate.definition is None:
            yield _matrix(gate, wires)
        else:
            yield from self._definition(gate.definition, wires)

    def _definition(self, circuit: QuantumCircuit, wires: list[int]) -> Iterator[Operator]:
        # The phase matters if an annotation adds controls to the gate.
        yield qml.GlobalPhase(-self._angles.read(circuit.global_phase))
        for instruction in circuit.data:
            inner = [wires[circuit.find_bit(qubit).index] for qubit in instruction.qubits]
            yield from self._operation(instruction.operation, inner)

    def _annotated(self, gate: Operation, wires: list[int]) -> list[Operator]:
        if any(isinstance(each, qiskit_circuit.PowerModifier) for each in gate.modifiers):
            return [_matrix(gate, wires)]
        # Each control modifier puts its qubits in front of those that the gate has so far.
        first = len(wires) - gate.base_op.num_qubits
        operators = list(self._operation(gate.base_op, wires[first:]))
        for modifier in gate.modifiers:
            if isinstance(modifier, qiskit_circuit.InverseModifier):
                operators = [qml.adjoint(each) for each in reversed(operators)]
            else:
                controls = wires[first - modifier.num_ctrl_qubits : first]
                operators = [_controlled(each, controls, modifier.ctrl_state) for each in operators]
                first -= len(controls)
        return operators

    def _evolution(self, gate: library.PauliEvolutionGate, wires: list[int]) -> Iterator[Operator]:
        """exp(-i time H) itself, which Qiskit simulates whatever the gate's synthesis is."""
        parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
        terms = [
            (pauli_word(letters, [wires[k] for k in qubits]), self._angles.read(factor))
            for part in parts
            for letters, qubits, factor in _as_paulis(part).to_sparse_list()
        ]
        if all(a.commutes_with(b) for (a, _), (b, _) in combinations(terms, 2)):
            time = self._angles.read(gate.time)
            for word, factor in terms:
                if word:
                    yield qml.PauliRot(2 * factor * time, "".join(word.values()), list(word))
                else:
                    yield qml.GlobalPhase(factor * time)
        elif _is_parameterised(gate):
            raise Unsupported(
                "a PauliEvolutionGate has terms that do not commute, so Qiskit simulates one gate "
                "and differentiates another; circuit.decompose() chooses the product formula"
            )
        else:
            yield _matrix(gate, wires)

    def _start_from(self, amplitudes: Sequence[ParameterExpression], wires: list[int]) -> None:
        self._require_unused(wires)
        if self._start:
            raise Unsupported("it has more than one raw_feature_vector")
        graph = self._angles.graph
        values = [graph[self._angles.nodes(self._angles.read(each))[0]] for each in amplitudes]
        squares = [value * value for value in values]
        while len(squares) > 1:  # In pairs, so that the expression stays shallow.
            squares = list(map(ADD, squares[::2], squares[1::2]))
        norm = SQRT(squares[0])
        state = np.array([value / norm for value in values])
        self._start.append(qml.StatePrep(state, wires[::-1], validate_norm=False))
        self._used.update(wires)

    def _require_unused(self, wires: list[int]) -> None:
        if not self._used.isdisjoint(wires):
            raise Unsupported("it resets or initialises a qubit that it has already used")


def pauli_word(letters: str, wires: Sequence[int]) -> qml.pauli.PauliWord:
    """The word with each letter on its wire."""
    return qml.pauli.PauliWord(dict(zip(wires, letters, strict=True)))


def _as_paulis(operator: object) -> quantum_info.SparsePauliOp:
    if isinstance(operator, quantum_info.SparseObservable):
        return quantum_info.SparsePauliOp.from_sparse_observable(operator)
    return quantum_info.SparsePauliOp(operator)


def _is_parameterised(gate: Operation) -> bool:
    values = getattr(gate, "params", ())
    return any(isinstance(each, ParameterExpression) and each.parameters for each in values)


def _is_controlled_namesake(gate: Operation) -> bool:
    """Some controlled gates are more than their base with controls: they add a phase or qubits."""
    return (
        isinstance(gate, qiskit_circuit.ControlledGate)
        and gate.base_gate.base_class in _NAMESAKES
        and gate.num_qubits == gate.num_ctrl_qubits + gate.base_gate.num_qubits
        and list(gate.params) == list(gate.base_gate.params)
    )


def _controlled(base: Operator, controls: list[int], state: int) -> Operator:
    return qml.ctrl(base, controls, [state >> place & 1 for place in range(len(controls))])


def _matrix(gate: Operation, wires: list[int]) -> Operator:
    if _is_parameterised(gate):
        raise Unsupported(f"its gate {gate.name} has parameters, and is only known as a matrix")
    if len(wires) > MAX_MATRIX_WIRES:
        raise Unsupported(f"its gate {gate.name} is a matrix on over {MAX_MATRIX_WIRES} qubits")
    # The first qubit is the lowest bit of Qiskit's matrices, and the highest of PennyLane's.
    return qml.QubitUnitary(quantum_info.Operator(gate).data, wires[::-1])
