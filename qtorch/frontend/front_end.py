"""Deciding, call by call, how a quantum function runs.

1. A trace whose guards hold runs at once, and the function is not called.
2. Otherwise the function is called, once. If that call can be traced, the trace is cached.
3. If not, the function is recorded at every call: its gates run with this call's angles. So is one
   whose QNode has a transform, which turns those gates into the circuits that run.
4. What cannot be written in the IR's gates falls back on PennyLane, as it was recorded. So does a
   function of step 3 whose own device is quicker.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_exporting, is_functional, is_transformed, may_reach_kernels
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call
from qtorch.frontend.fallback import Fallback
from qtorch.frontend.graphs import GraphTraces
from qtorch.frontend.pace import Pace, may_be_outpaced
from qtorch.frontend.recorded_call import RecordedCall, run_recorded
from qtorch.frontend.recorded_qnode import RecordedQNode
from qtorch.frontend.signature import Signature
from qtorch.frontend.stand_ins import stand_in_trace
from qtorch.frontend.target import Target
from qtorch.frontend.transformed_call import run_transformed
from qtorch.frontend.transforms import acting_transform
from qtorch.frontend.usage import Usage
from qtorch.ir.traced_circuit import AssumptionFailed, Job, Unsupported
from qtorch.simulator.autograd import Kernel, tensor_type
from qtorch.simulator.engine import Simulation
from qtorch.tracing.cache import MAX_VARIANTS, Entry, TraceCache
from qtorch.tracing.pennylane.batching import BatchReading
from qtorch.tracing.pennylane.layout import MeasurementLayout
from qtorch.tracing.pennylane.qnode_layout import NotForTorch
from qtorch.tracing.trace import Trace

_MAX_PREPARED = 256


class _PreparedCall(NamedTuple):
    """The simulation of a whole forward pass, valid while its trace's guards hold.

    Attributes:
        kernel: The one kernel that does all of the simulation, if one does.
        entry: Where the trace is cached.
        owners: The objects whose ids are in its key, kept so that no others take those ids.
    """

    trace: Trace
    simulation: Simulation
    kernel: Kernel | None
    entry: Entry
    owners: tuple[Signature, Target]


class FrontEnd:
    """The cached traces of its functions, and the reasons why the latest call was slow, if it was.

    Args:
        usage: Where to count the calls.

    Attributes:
        recording_reason: Why the function is recorded at every call.
        fallback_reason: Why it ran through PennyLane.
    """

    def __init__(self, usage: Usage | None = None) -> None:
        self.usage = usage or Usage("")
        self.recording_reason: str | None = None
        self.fallback_reason: str | None = None
        self._cache, self._graphs = TraceCache(), GraphTraces()
        self._prepared: dict[Hashable, tuple[_PreparedCall, ...]] = {}
        self._reading = BatchReading()
        self._has_fallen_back = False

    def slow_route(self, qnode: qml.QNode, backend: Target) -> str:
        """What a `repr` adds if a QNode is not traced."""
        if reason := backend.fallback_reason(qnode) or self.fallback_reason:
            return f", through PennyLane because {reason}"
        if reason := self.recording_reason:
            return f", recorded at every call because {reason}"
        return ""

    def run(self, call: Call, backend: Target) -> Any:
        """The call's result on a backend."""
        if call.arguments or not torch.compiler.is_compiling():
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
        self, function: qml.QNode | Circuit, template: Hashable, backend: Target, *tensors: Tensor
    ) -> Any:
        """The result for a call's tensors, or None unless such a call has been simulated before.

        A small circuit takes less time than building a `Call` and choosing its route, so a layer
        asks here first. It must only ask while it `may_reach_kernels`.
        """
        key = _repeat_key(function, template, backend, tensors)
        for trace, simulation, kernel, entry, _ in self._prepared.get(key, ()):
            if not trace.guards.hold():
                continue
            try:
                if trace.roles:
                    leaves = trace.leaves(trace.roles.no_inputs, trace.roles.weights(tensors))
                else:
                    leaves = trace.leaves(tensors[0], tensors[1:])
                if kernel and all(map(Tensor.is_contiguous, leaves)):
                    outputs = kernel.launch(*leaves)
                # Unlike a kernel, torch's operations follow autocast, which a layer turns off.
                elif torch.is_autocast_enabled(leaves[0].device.type):
                    return None
                else:
                    outputs = simulation(leaves)
            except AssumptionFailed:
                continue
            entry.hits += 1
            self.usage.traced += 1
            return trace.results(outputs, leaves)
        return None

    def trace_for_any_batch(self, call: Call, backend: Target) -> Trace | None:
        """A trace that checks no values, and holds for any batch unless it `reads_length`."""
        return self._stand_in_trace(call, backend)

    def _stand_in_trace(self, call: Call, backend: Target, *lengths: int) -> Trace | None:
        entry = self._cache[_cache_key(call, backend, for_any_batch=True), lengths]
        trace = next(entry.valid(), None)
        if trace is not None:
            entry.hits += 1
        elif _may_trace(call, backend) and entry.worth_tracing():
            trace = stand_in_trace(call, backend.trace_options, lengths)
            if trace is not None:
                entry.add(trace)
        return trace

    def _eager(self, call: Call, backend: Target) -> Any:
        # What PennyLane would check, such as a state's norm, is checked wherever there are values.
        has_values = call.rows > 0 and not (call.inputs.is_meta or is_transformed())
        if call.is_built_in or not has_values:
            trace = self.trace_for_any_batch(call, backend)
            if trace and trace.reads_length and call.rows:
                trace = self._stand_in_trace(call, backend, call.rows)
            if trace:
                repeats = call.rows > 0 and may_reach_kernels()
                with suppress(Unsupported):
                    return self._run_trace(call, backend, trace, Entry() if repeats else None)
            return self._record(call, backend, entry=None)
        entry = self._cache[_cache_key(call, backend, for_any_batch=False)]
        for trace in entry.valid():
            try:
                result = self._run_trace(call, backend, trace, entry)
            except AssumptionFailed:
                continue
            except Unsupported:
                break
            entry.hits += 1
            return result
        return self._record(call, backend, entry)

    def _run_trace(self, given: Call, backend: Target, trace: Trace, entry: Entry | None) -> Any:
        """Run a trace. With its entry in the cache, prepare for a repeat of the call as well."""
        call = given
        if roles := trace.roles:
            weights = roles.weights(call.weights)
            call = call._replace(
                inputs=roles.no_inputs, weights=weights, dtype=roles.no_inputs.dtype
            )
        leaves = trace.leaves(call.inputs, call.weights, call.copies)
        shape, precision = call.result_shape(trace.row_shape), call.state_dtype(trace.captured)
        job = Job(trace.circuit, call.rows, call.copies, shape, call.dtype, call.shots, precision)
        run = backend.prepare(job)
        outputs = run(leaves)
        self.recording_reason = self.fallback_reason = None
        self.usage.traced += 1
        if entry and isinstance(run, Simulation) and _may_repeat(call, trace):
            if len(self._prepared) > _MAX_PREPARED:
                self._prepared = {}
            tensors = given.weights if roles else (call.inputs, *call.weights)
            key = _repeat_key(call.function, call.signature.template, backend, tensors)
            prepared = _PreparedCall(
                trace, run, run.kernel(leaves), entry, (call.signature, backend)
            )
            others = [each for each in self._prepared.get(key, ()) if each.trace is not trace]
            self._prepared[key] = (prepared, *others)[:MAX_VARIANTS]
        return trace.results(outputs, leaves)

    def _record(self, call: Call, backend: Target, entry: Entry | None) -> Any:
        """Call the function. With an entry, trace it too, unless that has failed too often."""
        if call.rows == 0:
            return self._without_rows(call, backend)
        reason, options = _fallback_reason(call, backend), backend.trace_options
        if entry and not (_may_trace(call, backend) and self._worth_tracing(call, entry)):
            entry = None
        pace, is_due = self._pace(call) if reason is None else (Pace(), False)
        is_expected = pace.is_outpaced and not (is_due or entry)
        if is_expected:
            cause = self.recording_reason or "it has no trace"
            reason = f"that is quicker than recording it at every call, as {cause}"
        copies: list[RecordedCall]
        if call.arguments:
            # Transforms such as `qml.metric_tensor` need the function itself, not its gates.
            copies = [] if reason else [RecordedQNode(call, options, entry is not None)]
        else:
            copies = [
                RecordedCall(each, options, entry is not None and not number, self._reading)
                for number, each in enumerate(call.each_copy())
            ]
        if reason is None:
            try:
                outputs = self._run_recorded(call, backend, copies, entry)
                if is_due:
                    pace.is_outpaced = copies[0].is_outpaced()
                return outputs
            except Unsupported as unsupported:
                reason, is_expected = str(unsupported), isinstance(unsupported, NotForTorch)
        recordings, by_row = [each.recordings for each in copies], any(c.by_row for c in copies)
        warns = not (self._has_fallen_back or is_expected)
        outputs = backend.fallback(Fallback(call, recordings, by_row, reason, warns))
        self.fallback_reason = self.usage.reason = reason
        self.usage.delegated += 1
        # All circuits share a front end, and the user is to hear of each that falls back.
        self._has_fallen_back |= warns and not call.circuit
        return outputs

    def _pace(self, call: Call) -> tuple[Pace, bool]:
        """How the engine compares with a call's own device, and whether to compare them again."""
        if not may_be_outpaced(call):
            return Pace(), False
        shapes = (tensor.shape for tensor in (call.inputs, *call.weights))
        pace = self.usage.pace((call.qnode.device.name, torch.is_grad_enabled(), *shapes))
        return pace, pace.is_due()

    def _worth_tracing(self, call: Call, entry: Entry) -> bool:
        if not entry.worth_tracing():
            if not entry.traces:  # Each attempt has failed, and has given its own reason.
                return False
            has_fixed_arguments = any(each.roles and each.roles.fixed for each in entry.traces)
            reason = "something that it reads changes at every call"
            if has_fixed_arguments:
                reason = "it needs the value of an argument that changes at every call"
        elif call.arguments and entry.misses == 1 and not self.usage.tracing_pays:
            reason = "nearly every call has a new QNode, or other arguments than tensors"
        else:
            return True
        self.recording_reason = self.recording_reason or self.usage.located(reason)
        return False

    def _run_recorded(
        self, call: Call, backend: Target, copies: Sequence[RecordedCall], entry: Entry | None
    ) -> Any:
        if entry and (trace := copies[0].trace(checked=True)):
            entry.add(trace)
            self.usage.traces += 1
            # This fails if only the first row was recorded, and PennyLane would refuse another.
            with suppress(AssumptionFailed):
                return self._run_trace(call, backend, trace, entry)
        if reason := copies[0].failure:
            self.recording_reason = self.usage.located(reason)
        if transform := _transform(call):
            outputs, self.recording_reason = run_transformed(call, copies[0], backend), transform
        else:
            outputs = run_recorded(call, copies, backend)
        self.fallback_reason, self.usage.reason = None, self.recording_reason or self.usage.reason
        self.usage.recorded += 1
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


def _repeat_key(
    function: qml.QNode | Circuit, template: Hashable, backend: Target, tensors: Sequence[Tensor]
) -> Hashable:
    modes = torch.is_grad_enabled(), is_functional()
    return function, template, id(backend), modes, *map(tensor_type, tensors)


def _may_repeat(call: Call, trace: Trace) -> bool:
    """Whether a later call with the same key is sure to take the same route."""
    # A repeat knows a function by equality, which a user's `Circuit` may define loosely.
    is_known = call.is_built_in or not call.circuit
    # Weights that were rounded from float64 look like any others in a layer's key.
    is_rounded = call.in_float64 and call.dtype != torch.float64 and not call.arguments
    is_one_copy = call.copies == 1 or not trace.captured
    stays_on_its_device = call.inputs.is_cpu or (trace.is_one_job and not call.inputs.is_meta)
    return is_known and is_one_copy and stays_on_its_device and not (is_rounded or call.wants_state)


def _fallback_reason(call: Call, backend: Target) -> str | None:
    if call.circuit:
        return None
    return backend.fallback_reason(call.qnode) or (_transform(call) if call.wants_state else None)


def _transform(call: Call) -> str | None:
    return None if call.circuit else acting_transform(call.qnode)


def _may_trace(call: Call, backend: Target) -> bool:
    # Journals know a task by its gates. A trace could simplify those of a user's `Circuit`, and
    # an interrupted run of an earlier release would then pay again.
    if call.circuit:
        return call.is_built_in or not backend.trace_options.for_hardware
    return not (backend.fallback_reason(call.qnode) or _transform(call))


def _cache_key(call: Call, backend: Target, for_any_batch: bool) -> Hashable:
    """All that a trace depends on, beside what its guards check."""
    if call.is_built_in:
        return call.circuit, backend.trace_options, call.wants_state
    where = type(backend), backend.trace_options
    if call.arguments:
        types = ((each.shape, each.dtype, each.device) for each in call.weights)
        return call.signature, where, torch.is_grad_enabled(), for_any_batch, *types
    shape = call.inputs.shape
    batch = (len(shape) > 1, shape[-1:]) if for_any_batch else (shape, torch.is_grad_enabled())
    weights = (tensor.shape for tensor in call.weights)
    function = _identity(call.circuit) if call.circuit else call.function
    dtypes = call.dtype, call.inputs.is_complex()
    return function, call.signature, call.wants_state, where, dtypes, batch, *weights


def _identity(circuit: Circuit) -> Hashable:
    """A circuit's class and all its attributes, also those that its own `__eq__` leaves out."""
    attributes, tensors = Signature.of((), getattr(circuit, "__dict__", {}), None)
    return type(circuit), attributes, *map(id, tensors)
