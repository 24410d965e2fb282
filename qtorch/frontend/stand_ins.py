"""Tracing a function on made-up values, where a call has none or must serve every batch."""

from collections.abc import Sequence
from functools import partial

from qtorch.frontend.call import Call
from qtorch.frontend.recorded_call import RecordedCall
from qtorch.frontend.recorded_qnode import RecordedQNode
from qtorch.frontend.target import TraceOptions
from qtorch.tracing.pennylane.batching import BatchReading
from qtorch.tracing.pennylane.recording import in_isolation
from qtorch.tracing.trace import Trace


def stand_in_trace(call: Call, options: TraceOptions, lengths: Sequence[int] = ()) -> Trace | None:
    """A trace from made-up values, if the function allows one.

    Args:
        call: The call, whose values are not read.
        options: The backend's.
        lengths: The trace must hold for batches of these lengths, which the function is known to
            take whole. Without any, it holds for every length, unless it `reads_length`.
    """

    def trace(rows: int) -> Trace | None:
        reading = BatchReading(warns=False, takes_batches=True if lengths else None)
        try:
            made_up = call.with_stand_ins(rows)
            if call.arguments:
                found = RecordedQNode(made_up, options, True).trace(checked=False)
            else:
                found = RecordedCall(made_up, options, True, reading).trace(checked=False)
            return found if found and found.is_direct else None
        except Exception:  # The call itself will show what is wrong, if anything is.
            return None

    # Two lengths, neither that of a row, show whether the function loops over the batch.
    not_square = [rows for rows in (2, 3, 5) if (rows,) != call.inputs.shape[-1:]]
    first_length, *others = lengths or not_square[:2]
    first = in_isolation(partial(trace, first_length))
    if first is None or call.is_built_in or call.arguments:
        return first
    for rows in others:
        other = in_isolation(partial(trace, rows))
        if other is None or other.circuit is not first.circuit:
            return None
    return first
