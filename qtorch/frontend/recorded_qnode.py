"""Calling a bare QNode's function, whose arguments broadcast as they do in PennyLane.

The first call has the arguments as they were given. If it changed nothing, further calls go
unnoticed, and a tracer follows those: by then the number of rows is known.
"""

from functools import partial

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import version_of
from qtorch.frontend.call import Call
from qtorch.frontend.recorded_call import RecordedCall
from qtorch.frontend.signature import Arguments
from qtorch.frontend.target import TraceOptions
from qtorch.ir.traced_circuit import Unsupported
from qtorch.maths.float64 import CPU, float64_device
from qtorch.tracing.arguments import FLOATS, ArgumentRoles, as_leaf, row_guesses
from qtorch.tracing.guards import Guards
from qtorch.tracing.pennylane.batching import Recordings
from qtorch.tracing.pennylane.layout import Layout, MeasuredState
from qtorch.tracing.pennylane.qnode_layout import QNodeLayout, has_numpy_results
from qtorch.tracing.pennylane.recording import Recording, record
from qtorch.tracing.pennylane.state_results import needs_state
from qtorch.tracing.symbolic import MisplacedRows, Untraceable
from qtorch.tracing.trace import Trace
from qtorch.tracing.tracer import Tracer

_LIFTABLE = (*FLOATS, torch.int32, torch.int64)


class RecordedQNode(RecordedCall):
    """A call of a bare QNode. After `layout`, its `call` has the rows, dtype and device it showed.

    Args:
        call: What to record.
        options: The backend's.
        tracing: Whether a trace is wanted.
    """

    def __init__(self, call: Call, options: TraceOptions, tracing: bool) -> None:
        assert call.arguments is not None
        self.call, self._options, self._arguments = call, options, call.arguments
        self.failure, self._guarded, self.by_row = None, None, False
        if tracing:
            self._guard(wants_trace=True)
            self._versions = list(map(version_of, call.weights))
        function = partial(call.qnode.func, *self._arguments.args, **self._arguments.kwargs)
        self._found = Recordings(record(function), False, iter(()))
        self._layout: Layout | None = None

    def layout(self) -> Layout:
        if self._layout is not None:
            return self._layout
        recording = self._found.first
        tape = recording.tape
        if tape.batch_size == 0:
            raise Unsupported("its batch is empty")
        in_numpy = has_numpy_results(self.call.qnode, tape)
        rows = self._first_tape.rows if tape.batch_size is None else tape.batch_size
        parameters = tape.get_parameters(trainable_only=False)
        tensors = [each for each in parameters if isinstance(each, Tensor)]
        home = next((each.device for each in tensors if not each.is_cpu), CPU)
        device = float64_device(home)
        results = QNodeLayout.of(self.call.qnode, recording, rows, in_numpy)
        if device != home:
            results = results._replace(as_they_are=False, home=home)
        if needs_state(tape):
            self._layout = MeasuredState(*self._state_and_results(), results.assembled)
        else:
            self._layout = results._replace(shapes=tuple(self._first_tape.measurements.shapes))
        no_inputs = torch.empty((rows, 0) if rows else (0,), dtype=results.dtype, device=device)
        self.call = self.call._replace(inputs=no_inputs, dtype=results.dtype)
        return self._layout

    def trace(self, checked: bool) -> Trace | None:
        self.layout()
        if self._guarded is None:
            return None
        guards, refuse_side_effects = self._guarded
        tensors, given = self._arguments.tensors, self._arguments.given
        # Values that decide which gates there are must be built in. Tensors of floats never are,
        # since they seldom come back.
        liftable = [k for k, each in enumerate(tensors) if each.dtype in _LIFTABLE]
        floats = [k for k in liftable if given[k] is tensors[k] and tensors[k].dtype in FLOATS]
        choices = [liftable] if floats == liftable else [liftable, floats]
        try:
            refuse_side_effects()
            self._refuse_changed_arguments()
        except Untraceable as error:
            self.failure = str(error)
            return None
        for free in choices:
            fixed = [each for k, each in enumerate(tensors) if k not in free]
            if any(each.requires_grad for each in fixed):
                self.failure = "it trains a tensor that is complex or in half precision"
            elif fixed and not checked:
                self.failure = "it needs the values of its arguments"
            elif trace := self._trace_with(free, guards, checked):
                return self._with_settings_guarded(trace)
        return None

    def _matrix_dtype(self, recording: Recording) -> torch.dtype:
        parameters = recording.tape.get_parameters(trainable_only=False)
        dtypes = {str(getattr(each, "dtype", None)).removeprefix("torch.") for each in parameters}
        return torch.float32 if dtypes & {"float32", "complex64"} else torch.float64

    def _trace_with(self, free: list[int], guards: Guards, checked: bool) -> Trace | None:
        """A trace for any values at the free positions, and the present ones at the others."""
        tensors = {position: self._arguments.tensors[position] for position in free}
        for row_dimensions in row_guesses(tensors, self.call.rows):
            try:
                return self._trace_for(free, row_dimensions, guards, checked)
            except MisplacedRows as error:
                self.failure = str(error)
            except Untraceable as error:
                self.failure = str(error)
                break
            except Exception:  # The function has worked on what it was given, but not on tensors.
                self.failure = "it needs the values of its arguments"
                break
        return None

    def _trace_for(
        self, free: list[int], row_dimensions: dict[int, int], guards: Guards, checked: bool
    ) -> Trace:
        tensors, given, no_inputs = self._arguments.tensors, self._arguments.given, self.call.inputs
        leaves, converted = list(tensors), []
        for position in free:
            dimension = row_dimensions.get(position, 0)
            leaf = as_leaf(tensors[position], dimension, no_inputs.device)
            if leaf is not tensors[position]:
                converted.append((position, dimension))
            # A copy, since tensors that are one object in this call need not be in the next.
            leaves[position] = leaf.clone()

        def queue() -> object:
            values = list(given)
            for position in free:
                value = leaves[position]
                if dimension := row_dimensions.get(position):
                    value = value.movedim(0, dimension)
                values[position] = value.to(tensors[position].dtype).to(tensors[position].device)
            return self.call.queue(no_inputs, values)

        variables = [leaves[position] for position in free] + guards.variables
        with_rows = [leaves[position] for position in row_dimensions]
        tracer = Tracer(no_inputs, variables, with_rows)
        recording = record(queue, tracer)
        if tracer.failure:
            raise (MisplacedRows if tracer.combines_rows else Untraceable)(tracer.failure)
        was_lifted = any(given[position] is not tensors[position] for position in free)
        # `+=` changes a tensor for all who hold it, but gives a new float.
        may_differ = tracer.intermediates.were_written
        if was_lifted and (may_differ or not _has_same_gates(recording, self._found.first)):
            raise Untraceable("it needs the values of its arguments")
        trace = Trace.of(guards, self.decomposed(recording), checked, leaves, self.layout())
        fixed = [(k, each.clone()) for k, each in enumerate(tensors) if k not in free]
        return trace._replace(roles=ArgumentRoles(no_inputs, tuple(converted), tuple(fixed)))

    def _refuse_changed_arguments(self) -> None:
        before = self._arguments
        after = Arguments(before.args, before.kwargs)
        pairs = zip(before.tensors, after.tensors, strict=False)
        if (
            after.template != before.template
            or list(map(version_of, before.tensors)) != self._versions
            or not all(old is new or torch.equal(old, new) for old, new in pairs)
        ):
            raise Untraceable("it changes its arguments")


def _has_same_gates(lifted: Recording, given: Recording) -> bool:
    """Whether tensors in place of floats and arrays have changed nothing, as `x.std()` would."""
    is_equal = partial(
        qml.equal, check_interface=False, check_trainability=False, rtol=1e-6, atol=1e-7
    )
    return len(lifted.tape) == len(given.tape) and all(map(is_equal, lifted.tape, given.tape))
