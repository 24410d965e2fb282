"""Deciding, call by call, how a quantum function runs.

1. A trace whose guards hold runs at once, and the function is not called.
2. Otherwise the function is called, once. If that call can be traced, the trace is cached.
3. If not, the function is recorded at every call: its gates run with this call's angles.
4. What cannot be written in the IR's gates falls back on PennyLane, as it was recorded.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_exporting, is_transformed
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call, Signature
from qtorch.frontend.fallback import Fallback
from qtorch.frontend.graphs import GraphTraces
from qtorch.frontend.recorded_call import RecordedCall, run_recorded, stand_in_trace
from qtorch.frontend.target import Target
from qtorch.ir.traced_circuit import AssumptionFailed, Job, Unsupported
from qtorch.simulator.autograd import Kernel, tensor_type
from qtorch.simulator.engine import Simulation
from qtorch.tracing.cache import Trace, TraceCache
from qtorch.tracing.pennylane.batching import BatchReading
from qtorch.tracing.pennylane.layout import MeasurementLayout

_MAX_PREPARED = 256


class _PreparedCall(NamedTuple):
    """The simulation of a whole forward pass on the CPU, valid while its trace's guards hold.

    Attributes:
        kernel: The one kernel that does all of the simulation, if one does.
        owners: The objects whose ids are in its key, kept so that no others take those ids.
    """

    trace: Trace
    simulation: Simulation
    kernel: Kernel | None
    owners: tuple[Signature, Target]


class FrontEnd:
    """The cached traces of its functions, and the reasons why the latest call was slow, if it was.

    Attributes:
        recording_reason: Why the function is recorded at every call.
        fallback_reason: Why it ran through PennyLane.
    """

    def __init__(self) -> None:
        self.recording_reason: str | None = None
        self.fallback_reason: str | None = None
        self._cache, self._graphs = TraceCache(), GraphTraces()
        self._prepared: dict[Hashable, _PreparedCall] = {}
        self._reading = BatchReading()
        self._has_fallen_back = False

    def run(self, call: Call, backend: Target) -> Tensor:
        """The call's result on a backend."""
        if not torch.compiler.is_compiling():
            return self._eager(call, backend)
        outputs = self._graphs.run(call, backend)
        if outputs is not None:
            return outputs
        if is_exporting() and torch.SymInt in map(type, call.inputs.shape):
            raise RuntimeError(
                "This circuit cannot be exported with dynamic shapes, because it has no trace that "
                "holds for every batch. Export it for one shape, or have it read only its "
                "arguments and parameters, and not branch on their values."
            )
        return torch.compiler.disable(self._eager)(call, backend)

    def repeat(
        self, function: qml.QNode | Circuit, signature: Signature, backend: Target, *tensors: Tensor
    ) -> Tensor | None:
        """The result for the inputs and the weights, if such a call has been simulated before.

        A small circuit takes less time than building a `Call` and choosing its route, so a layer
        asks here first. It must not ask under a transform or a compiler.
        """
        prepared = self._prepared.get(_call_key(function, signature, backend, tensors))
        if prepared is None:
            return None
        (guards, _, sources, captured, layout, _), simulation, kernel, _ = prepared
        if not guards.hold():
            return None
        others = tensors[1:] + captured
        leaves = (tensors[0], *map(others.__getitem__, sources))
        try:
            if kernel and all(map(Tensor.is_contiguous, leaves)):
                return layout.arranged(kernel.launch(*leaves))
            # Unlike a kernel, torch's operations would follow autocast, which a layer turns off.
            return None if torch.is_autocast_enabled("cpu") else layout.arranged(simulation(leaves))
        except AssumptionFailed:
            return None

    def trace_for_any_batch(self, call: Call, backend: Target) -> Trace | None:
        """A trace that checks no values, and holds for any batch unless it `reads_length`."""
        return self._stand_in_trace(call, backend)

    def _stand_in_trace(self, call: Call, backend: Target, *lengths: int) -> Trace | None:
        key = _cache_key(call, backend, for_any_batch=True), lengths
        trace = next(self._cache.valid(key), None)
        if trace is not None:
            self._cache.hit(key)
        elif _may_trace(call, backend) and self._cache.worth_tracing(key):
            trace = stand_in_trace(call, backend.trace_options, lengths)
            if trace is not None:
                self._cache.add(key, trace)
        return trace

    def _eager(self, call: Call, backend: Target) -> Tensor:
        # What PennyLane would check, such as a state's norm, is checked wherever there are values.
        has_values = call.rows > 0 and not (call.inputs.is_meta or is_transformed())
        if call.is_built_in or not has_values:
            trace = self.trace_for_any_batch(call, backend)
            if trace and trace.reads_length and call.rows:
                trace = self._stand_in_trace(call, backend, call.rows)
            if trace:
                with suppress(Unsupported):
                    return self._run_trace(call, backend, trace, has_values)
            return self._record(call, backend, key=None)
        key = _cache_key(call, backend, for_any_batch=False)
        for trace in self._cache.valid(key):
            try:
                result = self._run_trace(call, backend, trace, has_values)
            except AssumptionFailed:
                continue
            except Unsupported:
                break
            self._cache.hit(key)
            return result
        return self._record(call, backend, key)

    def _run_trace(self, call: Call, backend: Target, trace: Trace, has_values: bool) -> Tensor:
        leaves, shape = trace_leaves(trace, call), call.result_shape(trace.layout.shape)
        precision = call.state_dtype(trace.captured)
        job = Job(trace.circuit, call.rows, call.copies, shape, call.dtype, call.shots, precision)
        run = backend.prepare(job)
        outputs = run(leaves)
        self.recording_reason = self.fallback_reason = None
        # A repeat converts no tensor, so the captured ones must be usable as they are.
        as_they_are = all(tensor.is_cpu and call.copies == 1 for tensor in trace.captured)
        may_repeat = has_values and as_they_are and call.inputs.is_cpu and not call.wants_state
        # Weights that were rounded from float64 look like any others in a repeat's key.
        may_repeat &= not call.in_float64 or call.dtype == torch.float64
        # A repeat knows a function by equality, which a user's `Circuit` may define loosely.
        is_known = call.is_built_in or not call.circuit
        if may_repeat and is_known and isinstance(run, Simulation):
            if len(self._prepared) > _MAX_PREPARED:
                self._prepared = {}
            key = _call_key(call.function, call.signature, backend, (call.inputs, *call.weights))
            owners = call.signature, backend
            self._prepared[key] = _PreparedCall(trace, run, run.kernel(leaves), owners)
        return trace.layout.arranged(outputs)

    def _record(self, call: Call, backend: Target, key: Hashable | None) -> Tensor:
        """Call the function. With a key, trace it too, unless that has failed too often."""
        if call.rows == 0:
            return self._without_rows(call, backend)
        reason = _fallback_reason(call, backend)
        may_trace = key is not None and _may_trace(call, backend)
        tracing = may_trace and self._cache.worth_tracing(key)
        if may_trace and not (tracing or self.recording_reason):
            self.recording_reason = "something that it reads changes at every call"
        copies = [
            RecordedCall(each, backend.trace_options, tracing and not number, self._reading)
            for number, each in enumerate(call.each_copy())
        ]
        if reason is None:
            try:
                return self._run_recorded(call, backend, copies, key if tracing else None)
            except Unsupported as unsupported:
                reason = str(unsupported)
        recordings = [each.recordings for each in copies]
        request = Fallback(call, recordings, copies[0].by_row, reason, not self._has_fallen_back)
        outputs = backend.fallback(request)
        self.fallback_reason = reason
        # All circuits share a front end, and the user is to hear of each that falls back.
        self._has_fallen_back = not call.circuit
        return outputs

    def _run_recorded(
        self, call: Call, backend: Target, copies: Sequence[RecordedCall], key: Hashable | None
    ) -> Tensor:
        if key is not None and (trace := copies[0].trace(checked=True)):
            self._cache.add(key, trace)
            # This fails if only the first row was recorded, and PennyLane would refuse another.
            with suppress(AssumptionFailed):
                return self._run_trace(call, backend, trace, has_values=True)
        self.recording_reason = copies[0].failure or self.recording_reason
        outputs = run_recorded(call, copies, backend)
        self.fallback_reason = None
        return outputs

    def _without_rows(self, call: Call, backend: Target) -> Tensor:
        """PennyLane takes no empty batch, so the shape of the result comes from made-up rows."""
        options = backend.trace_options
        recorded = RecordedCall(call.with_stand_ins(2), options, tracing=False)
        try:
            layout = recorded.layout()
        except Unsupported:
            if not call.circuit or call.wants_state:
                raise ValueError(
                    "This circuit runs through PennyLane, which needs a row."
                ) from None
            layout = MeasurementLayout((len(call.circuit.observables()),), stacked=False)
        # The sum ties the result to every argument, so that a backward pass works.
        nothing = sum(tensor.sum() for tensor in (call.inputs, *call.weights))
        outputs = nothing + call.inputs.new_zeros(call.result_shape(layout.shape))
        return layout.arranged(outputs.real.to(call.dtype))


def trace_leaves(trace: Trace, call: Call) -> list[Tensor]:
    """The leaves of a trace's circuit in this call."""
    captured = [tensor.to(call.inputs.device) for tensor in trace.captured]
    if call.copies > 1:
        captured = [tensor.expand(call.copies, *tensor.shape) for tensor in captured]
    others = [*call.weights, *captured]
    return [call.inputs, *[others[source] for source in trace.sources]]


def _fallback_reason(call: Call, backend: Target) -> str | None:
    return None if call.circuit else backend.fallback_reason(call.qnode)


def _may_trace(call: Call, backend: Target) -> bool:
    # Journals know a task by its gates. A trace could simplify those of a user's `Circuit`, and
    # an interrupted run of an earlier release would then pay again.
    if call.circuit:
        return call.is_built_in or not backend.trace_options.for_hardware
    return backend.fallback_reason(call.qnode) is None


def _call_key(
    function: qml.QNode | Circuit, signature: Signature, backend: Target, tensors: Sequence[Tensor]
) -> Hashable:
    return function, id(signature), id(backend), torch.is_grad_enabled(), *map(tensor_type, tensors)


def _cache_key(call: Call, backend: Target, for_any_batch: bool) -> Hashable:
    """All that a trace depends on, beside what its guards check."""
    if call.is_built_in:
        return call.circuit, backend.trace_options, call.wants_state
    shape = call.inputs.shape
    batch = (len(shape) > 1, shape[-1:]) if for_any_batch else (shape, torch.is_grad_enabled())
    where = type(backend), backend.trace_options
    weights = (tensor.shape for tensor in call.weights)
    function = _identity(call.circuit) if call.circuit else call.function
    dtypes = call.dtype, call.inputs.is_complex()
    return function, call.signature, call.wants_state, where, dtypes, batch, *weights


def _identity(circuit: Circuit) -> Hashable:
    """A circuit's class and all its attributes, also those that its own `__eq__` leaves out."""
    attributes, tensors = Signature.of((), getattr(circuit, "__dict__", {}), None)
    return type(circuit), attributes, *map(id, tensors)
