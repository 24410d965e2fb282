"""Calling a function once: to trace it, or to run the gates of that one call."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, cast

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_exporting, unbound_copies
from qtorch.billing.account import as_one_call
from qtorch.frontend import pace
from qtorch.frontend.call import Call
from qtorch.frontend.target import Target, TraceOptions
from qtorch.ir.traced_circuit import Job, Unsupported
from qtorch.maths.float64 import float64_device
from qtorch.tracing.cache import guard_a_call
from qtorch.tracing.guards import Guards
from qtorch.tracing.leaves import RecordedAngles
from qtorch.tracing.pennylane.batching import BatchReading, Recordings
from qtorch.tracing.pennylane.decomposed_tape import DecomposedTape, TapeOptions
from qtorch.tracing.pennylane.layout import Layout, MeasuredState, MeasurementLayout, StateLayout
from qtorch.tracing.pennylane.recording import Recording, in_standard_order, record
from qtorch.tracing.pennylane.state_results import StateResults, needs_state
from qtorch.tracing.pennylane.states import DensityTape, StateTape
from qtorch.tracing.symbolic import Untraceable
from qtorch.tracing.trace import Trace
from qtorch.tracing.tracer import Tracer

#: What decides, beside its transforms, whether a trace stands for a QNode.
_qnode_settings = operator.attrgetter(
    "func", "device", "device.tracker.active", "diff_method", "shots", "_interface"
)


class RecordedCall:
    """A call of one copy, recorded on the whole batch or, if the function needs that, row by row.

    Args:
        call: What to record.
        options: The backend's.
        tracing: Whether to follow the call with a tracer, if the function allows guards.
        reading: What is known of how the function takes a batch. By default, nothing.

    Attributes:
        failure: Why there is no trace, if one was wanted.
    """

    def __init__(
        self, call: Call, options: TraceOptions, tracing: bool, reading: BatchReading | None = None
    ) -> None:
        self.call, self._options = call, options
        self.failure: str | None = None
        # Aliases, since tensors that are one object in this call need not be in the next.
        self._weights = [tensor.view_as(tensor) for tensor in call.weights]
        self._guarded: tuple[Guards, Callable[[], None]] | None = None
        reading = reading or BatchReading(warns=False)
        # An export's tensors have no values for a tracer to read.
        may_be_misread = not (call.circuit or is_exporting()) and reading.needs_tracer(call.batch)
        follows = tracing or may_be_misread
        if follows:
            self._guard(tracing)
        variables = self._weights + (self._guarded[0].variables if self._guarded else [])

        def new_tracer(inputs: Tensor) -> Tracer | None:
            return Tracer(inputs, variables) if follows else None

        queue, batch = partial(call.queue, weights=self._weights), call.batch.view_as(call.batch)
        if call.circuit:  # A `Circuit` promises to take batches.
            self._found = Recordings(
                record(partial(queue, batch), new_tracer(batch)), False, iter(())
            )
        else:
            self._found = reading.record(call.name, queue, batch, new_tracer, self._is_pure)
        self.by_row = self._found.by_row

    @functools.cached_property
    def recordings(self) -> list[Recording]:
        """One recording, or one for each row. The later rows are only recorded on request."""
        return [self._found.first, *self._found.others]

    @functools.cached_property
    def _first_tape(self) -> DecomposedTape:
        return self.decomposed(self._found.first)

    def tapes(self) -> list[DecomposedTape]:
        """The gates of each recording, or `Unsupported`."""
        return [self._first_tape, *map(self.decomposed, self.recordings[1:])]

    def is_outpaced(self) -> bool:
        """Whether the QNode's own device would be quicker than the engine, or `Unsupported`."""
        gates, device = self._first_tape.num_gates, self.call.qnode.device
        return pace.is_outpaced(self._found.first.tape, gates, device.name)

    def layout(self) -> Layout:
        """How the outputs are arranged, or `Unsupported`."""
        if self.call.wants_state:
            return self._state_layout()
        recording = self._found.first
        batched = self.call.inputs.dim() > 1 and not self.by_row
        if needs_state(recording.tape):
            state, results = self._state_and_results()
            layout = MeasurementLayout.of(recording, results.row_shapes(), batched)
            return MeasuredState(state, results, layout.assembled)
        return MeasurementLayout.of(recording, self._first_tape.measurements.shapes, batched)

    def trace(self, checked: bool) -> Trace | None:
        """A trace that stands for this call and later ones, if there is one.

        Args:
            checked: Whether it will be run on values, so that its assumptions can be checked.
        """
        layout = self.layout()
        if self._guarded is None:
            return None
        guards, refuse_side_effects = self._guarded
        try:
            refuse_side_effects()
            trace = Trace.of(guards, self._first_tape, checked, self._weights, layout)
        except Untraceable as error:
            self.failure = str(error)
            return None
        reads_length = self._tracer is not None and self._tracer.row_labels.reads_length
        return self._with_settings_guarded(trace._replace(reads_length=reads_length))

    def _guard(self, wants_trace: bool) -> None:
        """Take a snapshot of what the function can read, if it allows one."""
        call = self.call
        roots = [
            call.circuit or call.qnode.func,
            self._options.noise_rules,
            *call.signature.objects,
        ]
        try:
            self._guarded = guard_a_call(roots, call.inputs.device)
        except Untraceable as error:
            self.failure = str(error) if wants_trace else None

    def _with_settings_guarded(self, trace: Trace) -> Trace:
        if not self.call.circuit:
            trace.guards.require_same(_qnode_settings, self.call.qnode)
            trace.guards.require_same(len, self.call.qnode.compile_pipeline)
        if not self.call.is_built_in:
            trace.guards.require_same(operator.call, torch.get_default_dtype)
        return trace

    def _state_layout(self) -> StateLayout:
        tape = cast(StateTape | DensityTape, self._first_tape)
        is_matrix = isinstance(tape, DensityTape)
        on_mixed_device = not self.call.circuit and self.call.qnode.device.name == "default.mixed"
        return StateLayout((*tape.shape, 2), is_matrix, is_matrix or on_mixed_device)

    def _state_and_results(self) -> tuple[StateLayout, StateResults]:
        """For a function whose measurements follow from its state."""
        tape, (for_hardware, noise_rules) = self._found.first.tape, self._options
        if for_hardware or self.call.circuit:
            raise Unsupported("it returns a state or samples, not means or probabilities")
        results = StateResults.of(tape, self._state_wires(tape), self.call.shots, bool(noise_rules))
        return self._state_layout(), results

    def _state_wires(self, tape: qml.tape.QuantumScript) -> list[Hashable]:
        """The device's wires, without the idle ones unless a measurement takes them all."""
        own = self.call.qnode.device.wires
        if own and not set(tape.wires) <= set(own):
            raise Unsupported("it uses wires that its device does not have")
        takes_all = not all(each.wires for each in tape.measurements)
        return list(own) if own and takes_all else in_standard_order(tape)

    @property
    def _tracer(self) -> Tracer | None:
        return self._found.first.tracer

    def _is_pure(self) -> bool:
        """Whether the call is known to have changed nothing, and drawn no random numbers."""
        if self._guarded is None:
            return False
        _, refuse_side_effects = self._guarded
        try:
            refuse_side_effects()
        except Untraceable:
            return False
        return True

    def _matrix_dtype(self, recording: Recording) -> torch.dtype:
        """The precision to which the function's matrices must be unitary."""
        return self.call.dtype

    def decomposed(self, recording: Recording) -> DecomposedTape:
        """The gates of a recording of this call, or `Unsupported`."""
        call, (for_hardware, noise_rules) = self.call, self._options
        options = TapeOptions(self._matrix_dtype(recording), None, not for_hardware, noise_rules)
        if not call.circuit or call.wants_state:
            wires = call.qnode.device.wires
            options = options._replace(device_wires=wires and list(wires))
        elif for_hardware:
            options = options._replace(
                device_wires=range(call.circuit.num_wires),
                is_declared=True,
                elementary=call.circuit.elementary_on_hardware,
            )
        if not call.wants_state:
            if call.circuit or not needs_state(recording.tape):
                return DecomposedTape(recording, options)
            options = options._replace(device_wires=self._state_wires(recording.tape))
        has_channel = any(isinstance(op, qml.operation.Channel) for op in recording.tape.operations)
        is_noisy = has_channel or for_hardware or noise_rules
        return DensityTape(recording, options) if is_noisy else StateTape(recording, options)


def run_recorded(call: Call, copies: Sequence[RecordedCall], backend: Target) -> Any:
    """A call's result, from the angles that torch worked out while each copy was recorded."""
    layout, by_row = copies[0].layout(), copies[0].by_row
    if call.arguments:
        call = copies[0].call
    tapes = [tape for copy in copies for tape in copy.tapes()]
    rows = [None if by_row else call.rows] * len(tapes)
    outputs = _stacked(run_tapes(call, tapes, rows, backend, float64_device(call.inputs.device)))
    return layout.arranged(outputs.reshape(call.result_shape(layout.shape)))


def run_tapes(
    call: Call,
    tapes: Sequence[DecomposedTape],
    rows: Sequence[int | None],
    backend: Target,
    device: torch.device,
) -> list[Tensor]:
    """Each tape's `(rows, outputs)`, as one bill. A tape that has no batch, None, gives one row.

    Tapes with the same gates run as one job: as its rows, or as its copies if they have batches.
    """
    pooled = not backend.trace_options.for_hardware
    members, leaves = defaultdict(list), []
    for number, (tape, batch) in enumerate(zip(tapes, rows, strict=True)):
        circuit, own = tape.recorded(RecordedAngles(batch or 1, device, batch is None, pooled))
        members[circuit, batch].append(number)
        leaves.append(own)

    # A `Circuit` is always recorded in float64, which says nothing of what its layer wants.
    state_dtype = call.state_dtype(() if call.circuit or not tapes else tapes[0].tensors)

    def run_jobs() -> list[Tensor]:
        outputs: dict[int, Tensor] = {}
        for (circuit, batch), numbers in members.items():
            sizes = (len(numbers), 1) if batch is None else (batch, len(numbers))
            shape = batch or 1, len(numbers), circuit.outputs
            run = backend.prepare(Job(circuit, *sizes, shape, call.dtype, call.shots, state_dtype))
            by_leaf = zip(*(leaves[number] for number in numbers), strict=True)
            # Copies, since a caller may not change a view of a kernel's result in place.
            parts = unbound_copies(run(list(map(_stacked, by_leaf))), 1)
            outputs |= zip(numbers, parts, strict=True)
        return [tape.measurements.weighted(outputs[k]) for k, tape in enumerate(tapes)]

    is_shared_bill = backend.billed and len(members) > 1
    return as_one_call(run_jobs, backend, rehearse=run_jobs) if is_shared_bill else run_jobs()


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    """The same numbers as a stack before the last dimension, in whatever shape is quickest."""
    return parts[0] if len(parts) == 1 else torch.stack(list(parts), -2)
