"""From a recorded tape to a `TracedCircuit`."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qtorch.checkpointing import hidden_from_checkpoint
from qtorch.ir.expressions import ZERO
from qtorch.ir.gates import Channel, Gate
from qtorch.ir.operations import AT_MOST
from qtorch.ir.traced_circuit import (
    Amplitudes,
    Assumption,
    Instruction,
    TracedCircuit,
    Unsupported,
    interned,
)
from qtorch.tracing.derived import DerivedLeaves, TrainedFactors
from qtorch.tracing.leaves import RecordedAngles
from qtorch.tracing.pennylane.decomposition import Decomposer, Operator
from qtorch.tracing.pennylane.elementary import elementary_gates
from qtorch.tracing.pennylane.folding import is_folded, kept_apart
from qtorch.tracing.pennylane.measurements import Measurements
from qtorch.tracing.pennylane.noise_rules import NoiseRules
from qtorch.tracing.pennylane.recording import Recording, in_standard_order
from qtorch.tracing.symbolic import Symbolic, Untraceable
from qtorch.tracing.torch_rules import absolute, norm, total
from qtorch.tracing.tracer import Tracer

State: TypeAlias = Tensor | np.ndarray | Symbolic

#: How far from 1 a norm may be before PennyLane divides by it, or refuses it.
_NORM_TOLERANCE = 1e-5 + 1e-10
#: Each amplitude is a node, which takes microseconds to make and hundreds of bytes to run.
_MAX_STATE_WIRES = 18


class TapeOptions(NamedTuple):
    """How a tape is to be decomposed.

    Attributes:
        dtype: The precision to which a given matrix must be unitary.
        device_wires: The wires that the device has, if it limits them.
        takes_channels: Whether noise channels are allowed, which only a simulator can run.
        noise_rules: Noise to add.
        is_declared: The tape is that of a `Circuit` bound for hardware. Its wires then keep their
            numbers.
        elementary: Prefer PennyLane's own decompositions, if the call is traced.
    """

    dtype: torch.dtype
    device_wires: Sequence[Hashable] | None = None
    takes_channels: bool = True
    noise_rules: NoiseRules | None = None
    is_declared: bool = False
    elementary: bool = False


class TracedTape(NamedTuple):
    """A circuit as a function of a tracer's leaves, with the work that it leaves to torch.

    Attributes:
        sources: The tensor of each leaf, or None for one of the `derived`.
    """

    circuit: TracedCircuit
    sources: list[Tensor | None]
    derived: DerivedLeaves | None
    factors: TrainedFactors | None


class DecomposedTape:
    """A recording as gates and readouts whose angles are still tensors, or `Unsupported`.

    Args:
        recording: The call.
        options: How to decompose it.
        decomposer: A decomposer to use, if one has already numbered some wires.
    """

    def __init__(
        self, recording: Recording, options: TapeOptions, decomposer: Decomposer | None = None
    ) -> None:
        tape, _, self._tracer = recording
        if options.device_wires is not None and not set(tape.wires) <= set(options.device_wires):
            raise Unsupported("it uses wires that its device does not have")
        self._operations = tape.operations
        self._declared_wires = len(options.device_wires or ()) if options.is_declared else 0
        decomposer = decomposer or Decomposer(options.dtype, options.takes_channels, self._tracer)
        # Decomposing takes torch calls too, which the tracer must follow.
        tracing = self._tracer or nullcontext()
        try:
            # A throwaway queue, which unlike `stop_recording` holds PennyLane's thread lock.
            with qml.queuing.AnnotatedQueue(), hidden_from_checkpoint(), tracing:
                self._decompose(tape, options, decomposer)
        except Unsupported:
            raise
        except Exception as error:  # PennyLane may still run it whole, or will say what is wrong.
            raise Unsupported(f"it cannot be decomposed ({error})") from error
        self._is_random, self._needs_trace = decomposer.is_random, decomposer.needs_trace

    def _decompose(
        self, tape: qml.tape.QuantumScript, options: TapeOptions, decomposer: Decomposer
    ) -> None:
        every_wire, readout_noise = options.device_wires or in_standard_order(tape), []
        if rules := options.noise_rules:
            readout_noise = list(map(rules.before_reading, tape.measurements))
            tape = tape.copy(operations=rules.noisy(tape.operations))
        tape = _deferred(tape)
        operations = tape.operations
        if not options.takes_channels and is_folded(operations):
            operations = kept_apart(operations)
        if options.is_declared:
            decomposer.wires(every_wire)
        # Some of PennyLane's decompositions branch on values, which only a tracer notices.
        if options.elementary and self._tracer:
            operations = list(elementary_gates(operations))
        self._start = None
        if operations and _is_state(operations[0]):
            self._start, *operations = operations
        self._start_wires = decomposer.wires(self._start.wires if self._start else ())
        if len(self._start_wires) > _MAX_STATE_WIRES:
            raise Unsupported(f"it is given the amplitudes of over {_MAX_STATE_WIRES} wires")
        self._gates = list(decomposer.gates(operations))
        self.measurements = Measurements(tape.measurements, every_wire, decomposer, readout_noise)

    @property
    def rows(self) -> int | None:
        """The angles' batch size. Some templates only show theirs once they are decomposed."""
        angles = (gate.angle for gate in self._gates if isinstance(gate, Gate))
        return next((each.shape[0] for each in angles if getattr(each, "ndim", 0)), None)

    @property
    def num_gates(self) -> int:
        """How many gates there are, with those that change to the measurements' bases."""
        return len(self._gates) + sum(len(basis.change) for basis in self.measurements.bases)

    @property
    def tensors(self) -> Iterator[Tensor]:
        """The tensors among the operations' parameters."""
        parameters = (each for op in self._operations for each in op.data)
        return (each for each in parameters if isinstance(each, Tensor))

    def traced(self, checked: bool) -> TracedTape:
        """The circuit as a function of the tracer's leaves, or `Untraceable`.

        Args:
            checked: Whether the circuit will be run on values, so that assumptions can be checked.
        """
        tracer = self._tracer
        assert tracer is not None
        if tracer.failure or self._is_random:
            raise Untraceable(tracer.failure or "one of its templates has no seed")
        # `StatePrep` and `BasisState` convert their argument to NumPy, once, to check it. That is
        # not control flow in the user's code, and an assumption can repeat the check.
        checking = [op for op in self._operations if _checks_values(op, tracer)]
        if len(checking) != len(tracer.exported):
            raise Untraceable("it converts a tensor to NumPy" + tracer.export_site)
        state = self._start.data[0] if self._start else None
        if isinstance(state, Tensor) and tracer.varies(state):
            state = tracer.symbolic(state)
        assumptions = []
        for op, exported in zip(checking, tracer.exported, strict=True):
            value = tracer.symbolic(exported)
            if op is not self._start:
                not_bits = total(absolute(value * (value - 1)))
                assumptions.append(Assumption(tracer.nodes(not_bits)[0], answer=False))
                continue
            was_normalised = not bool(((exported.detach() - 1).abs() <= _NORM_TOLERANCE).all())
            is_off_norm = AT_MOST(AT_MOST(absolute(value - 1), _NORM_TOLERANCE), 0)
            assumptions.append(Assumption(tracer.nodes(is_off_norm)[0], answer=was_normalised))
            if state is not None and not (checked or was_normalised) and _normalises(op):
                state = state / norm(state, -1, keepdim=True)
        columns = [column for column, _, _ in self.measurements.trained]
        factors = [tracer.nodes(factor)[0] for _, _, factor in self.measurements.trained]
        circuit = self._circuit(tracer, state, assumptions if checked else [])
        return TracedTape(
            circuit,
            [None if k in tracer.derived else each for k, each in enumerate(tracer.sources)],
            DerivedLeaves(circuit, tracer.derived) if tracer.derived else None,
            TrainedFactors(circuit, columns, factors) if factors else None,
        )

    def recorded(self, angles: RecordedAngles) -> tuple[TracedCircuit, list[Tensor]]:
        """The circuit of this one call, and its leaves: the angles that torch has worked out."""
        if self._needs_trace:
            raise Unsupported("a SpecialUnitary is trainable, and this call has no trace")
        state = self._start.data[0] if self._start else None
        return self._circuit(angles, state, []), angles.tensors()

    def _finished(self, circuit: TracedCircuit) -> TracedCircuit:
        """A last pass, for subclasses."""
        return circuit

    def _circuit(
        self, source: Tracer | RecordedAngles, state: State | None, assumptions: list[Assumption]
    ) -> TracedCircuit:
        """The circuit in which each value is replaced by the node that `source` gives it."""
        graph = source.graph
        nodes: Callable[..., list[int]] = source.nodes

        def with_nodes(gate: Gate | Channel) -> Instruction:
            if isinstance(gate, Gate):
                return gate.mapped(lambda angle: nodes(angle)[0])
            # The zeros and ones of a transfer matrix are its structure, so they stay constants.
            return gate.mapped(lambda v: graph.constant(v) if type(v) is int else nodes(v)[0])

        amplitudes = None
        if state is not None:
            width = 2 ** len(self._start_wires)
            real, *imaginary = (tuple(nodes(part, width)) for part in _parts(state))
            amplitudes = Amplitudes(self._start_wires, real, *imaginary or [(ZERO,) * width])
        gates, found = tuple(map(with_nodes, self._gates)), self.measurements
        bases = tuple(
            basis._replace(
                change=(*map(with_nodes, noise), *(g.mapped(graph.constant) for g in basis.change))
            )
            for basis, noise in zip(found.bases, found.noise, strict=True)
        )
        circuit = interned(
            tuple(source.leaves),
            tuple(graph.nodes),
            amplitudes,
            gates,
            bases,
            found.outputs,
            found.variances,
            tuple(found.probabilities),
            tuple(assumptions),
            declared_wires=self._declared_wires,
        )
        return self._finished(circuit)


def _parts(state: State) -> tuple[State, ...]:
    if not isinstance(state, Symbolic) and "complex" in str(state.dtype):
        return state.real, state.imag
    return (state,)


def _is_state(op: Operator) -> bool:
    return isinstance(op, qml.StatePrep) and not op.is_sparse


def _normalises(op: Operator) -> bool:
    return bool(op.hyperparameters["normalize"] or op.hyperparameters["pad_with"] is not None)


def _checks_values(op: Operator, tracer: Tracer) -> bool:
    checks = isinstance(op, qml.BasisState) or (
        _is_state(op) and (_normalises(op) or op.hyperparameters["validate_norm"])
    )
    return checks and isinstance(op.data[0], Tensor) and tracer.varies(op.data[0])


def _deferred(tape: qml.tape.QuantumScript) -> qml.tape.QuantumScript:
    """Mid-circuit measurements as controls, on further wires where the measured ones are reused."""
    measured = [op for op in tape.operations if isinstance(op, qml.ops.MidMeasure)]
    if any(op.postselect is not None for op in measured):
        raise Unsupported("it postselects a measurement")
    return qml.defer_measurements(tape)[0][0] if measured else tape
