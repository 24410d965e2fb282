"""A recording as a circuit that gives its final state in place of its measurements."""

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import cast

import pennylane as qml
from torch import Tensor

from qtorch.checkpointing import hidden_from_checkpoint
from qtorch.ir.expressions import ZERO, Expression, Graph
from qtorch.ir.gates import RX, RZ, Gate, Wires, pauli_x
from qtorch.ir.operations import COS, SIN
from qtorch.ir.traced_circuit import Amplitudes, TracedCircuit, Unsupported
from qtorch.maths.float64 import in_float64
from qtorch.tracing.pennylane.decomposed_tape import DecomposedTape, TapeOptions
from qtorch.tracing.pennylane.decomposition import Decomposer, Gates, Operator
from qtorch.tracing.pennylane.recording import Recording, in_standard_order

#: A wire that is always 1. A gate that it controls keeps its global phase, as an RZ of this wire.
_PHASE_WIRE = -1


class StateTape(DecomposedTape):
    """Gives the amplitudes, with their global phase and with the device's idle wires.

    Each mid-circuit measurement leaves its outcome on a further wire, after the device's.

    Attributes:
        shape: `(2^wires, 2^outcomes)`.
    """

    def __init__(self, recording: Recording, options: TapeOptions) -> None:
        tape, wires = _without_measurements(recording.tape.operations, options)
        decomposer = _PhaseKeepingDecomposer(options.dtype, True, recording.tracer)
        decomposer.wires(wires)
        options = options._replace(device_wires=wires)
        super().__init__(recording._replace(tape=tape), options, decomposer)
        self._num_wires = decomposer.num_wires
        self.shape = (2 ** len(wires), 2 ** (self._num_wires - len(wires)))

    def _finished(self, circuit: TracedCircuit) -> TracedCircuit:
        return _as_state(circuit, self._num_wires)


class DensityTape(DecomposedTape):
    """Gives the density matrix, without the noise that only a measurement sees.

    Attributes:
        shape: `(2^wires, 2^wires)`.
    """

    def __init__(self, recording: Recording, options: TapeOptions) -> None:
        operations = recording.tape.operations
        if rules := options.noise_rules:
            tracing = recording.tracer or nullcontext()
            with qml.queuing.AnnotatedQueue(), hidden_from_checkpoint(), tracing:
                operations = rules.noisy(operations)
        tape, wires = _without_measurements(operations, options)
        decomposer = Decomposer(options.dtype, options.takes_channels, recording.tracer)
        self._num_wires = len(decomposer.wires(wires))
        options = options._replace(device_wires=wires, noise_rules=None)
        super().__init__(recording._replace(tape=tape), options, decomposer)
        self.shape = (2**self._num_wires, 2**self._num_wires)

    def _finished(self, circuit: TracedCircuit) -> TracedCircuit:
        return _as_density_matrix(circuit, self._num_wires)


def with_outcomes_kept(
    tape: qml.tape.QuantumScript, wires: Sequence[Hashable]
) -> qml.tape.QuantumScript:
    """The tape with an `Identity` on each wire, if it has mid-circuit measurements.

    `qml.defer_measurements` copies an outcome to another wire only if the measured one is reused.
    """
    if not any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations):
        return tape
    return tape.copy(operations=[*tape.operations, *map(qml.Identity, wires)])


def _without_measurements(
    operations: list[Operator], options: TapeOptions
) -> tuple[qml.tape.QuantumScript, list[Hashable]]:
    """A tape of these operations alone, and the wires of its state."""
    tape = qml.tape.QuantumScript(operations)
    wires = list(options.device_wires or in_standard_order(tape))
    if not wires:
        raise Unsupported("it has no wires")
    with qml.queuing.AnnotatedQueue():  # So that the new operations join no queue of the caller's.
        return with_outcomes_kept(tape, wires), wires


class _PhaseKeepingDecomposer(Decomposer):
    """Controls every gate by `_PHASE_WIRE`, since a controlled gate's phase is never dropped."""

    def gates(self, operations: Iterable[Operator], controls: Wires = ()) -> Gates:
        return super().gates(operations, controls or (_PHASE_WIRE,))

    def _gate(self, op: Operator, controls: Wires) -> Gates:
        # X and `BasisState` are special cases, since they are cheap only without the extra control.
        has_tensor_bits = isinstance(op, qml.BasisState) and isinstance(op.data[0], Tensor)
        if type(op) is qml.X and len(controls) <= 2:
            yield pauli_x(self.wires(op.wires)[0], controls[1:])
        elif has_tensor_bits and controls == (_PHASE_WIRE,):
            angles = math.pi * in_float64(op.data[0])
            for k, wire in enumerate(self.wires(op.wires)):
                yield Gate(RX, (wire,), angles[k])
                yield Gate(RZ, (_PHASE_WIRE,), angles[k] / 2)
        else:
            yield from super()._gate(op, controls)


@functools.lru_cache(maxsize=128)
def _as_state(circuit: TracedCircuit, wires: int) -> TracedCircuit:
    """The circuit without `_PHASE_WIRE`, whose phase goes into the initial amplitudes."""
    graph = Graph(circuit.nodes)
    gates, fixed_phase, phase = [], 0.0, graph[ZERO]
    for gate in cast(Sequence[Gate[int]], circuit.gates):
        if gate.target != _PHASE_WIRE:
            gates.append(gate._replace(wires=tuple(w for w in gate.wires if w != _PHASE_WIRE)))
        elif (value := graph[gate.angle].value) is not None:
            fixed_phase += value
        else:
            phase += graph[gate.angle]
    phase, start = phase + fixed_phase, circuit.amplitudes
    if phase.node != ZERO:
        start = _with_phase(start or Amplitudes((), (graph.constant(1),), (ZERO,)), phase)
    return replace(
        circuit,
        nodes=tuple(graph.nodes),
        amplitudes=start,
        gates=tuple(gates),
        outputs=2 << wires,
        state_wires=wires,
    )


def _with_phase(start: Amplitudes, phase: Expression) -> Amplitudes:
    """The amplitudes times exp(i phase)."""
    graph, cos, sin = phase.graph, COS(phase), SIN(phase)

    def times(node: int, factor: Expression) -> Expression:
        return graph[ZERO] if node == ZERO else graph[node] * factor

    parts = list(zip(start.real, start.imaginary, strict=True))
    return Amplitudes(
        start.wires,
        tuple((times(real, cos) - times(imaginary, sin)).node for real, imaginary in parts),
        tuple((times(imaginary, cos) + times(real, sin)).node for real, imaginary in parts),
    )


@functools.lru_cache(maxsize=128)
def _as_density_matrix(circuit: TracedCircuit, wires: int) -> TracedCircuit:
    return replace(circuit, outputs=2 * 4**wires, state_wires=wires, is_mixed=True)
