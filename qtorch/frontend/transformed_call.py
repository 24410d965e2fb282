"""A QNode's transforms, which make circuits from a recorded one and combine their results."""

import math
from collections.abc import Sequence
from typing import Any

import pennylane as qml
import torch
from pennylane.measurements import MeasurementProcess
from torch import Tensor

from qtorch.frontend.call import Call
from qtorch.frontend.recorded_call import RecordedCall, run_tapes
from qtorch.frontend.target import Target
from qtorch.frontend.transforms import folds_gates
from qtorch.ir.traced_circuit import Unsupported
from qtorch.maths.float64 import CPU, float64_device, in_float64, returned_to
from qtorch.tracing.pennylane.folding import kept_apart
from qtorch.tracing.pennylane.layout import MeasurementLayout
from qtorch.tracing.pennylane.qnode_layout import has_numpy_results
from qtorch.tracing.pennylane.recording import Recording
from qtorch.tracing.pennylane.state_results import needs_state


def run_transformed(call: Call, recorded: RecordedCall, backend: Target) -> Any:
    """A call's result, with all the circuits that its transforms make as one bill.

    `Unsupported` is raised before any of them runs.
    """
    given = [each.tape.copy() for each in recorded.recordings]
    for tape in given:
        values = tape.get_parameters(trainable_only=False)
        tape.trainable_params = qml.math.get_trainable_indices(values)
    with qml.QueuingManager.stop_recording():
        tapes, combine = call.qnode.compile_pipeline(given)
        if folds_gates(call.qnode) and backend.trace_options.for_hardware:
            tapes = [tape.copy(operations=kept_apart(tape.operations)) for tape in tapes]
    if any(map(needs_state, tapes)):
        raise Unsupported("it has a transform, and results other than means and probabilities")
    decomposed = [recorded.decomposed(Recording(tape, None, None)) for tape in tapes]
    rows = [tape.batch_size or each.rows for tape, each in zip(tapes, decomposed, strict=True)]
    tensors = (each for tape in decomposed for each in tape.tensors)
    home = next((each.device for each in (call.inputs, *tensors) if not each.is_cpu), CPU)
    in_numpy = bool(call.arguments) and has_numpy_results(call.qnode, given[0])
    layout = None if call.arguments else _layout(call, recorded, len(given[0].wires))

    def as_pennylanes(outputs: Tensor, shapes: Sequence[tuple[int, ...]], rows: int | None) -> Any:
        # In float64, since an extrapolation magnifies rounding errors.
        columns = in_float64(outputs).split(list(map(math.prod, shapes)), -1)
        batch = (rows,) if rows else ()
        parts = [each.reshape(batch + shape) for each, shape in zip(columns, shapes, strict=True)]
        found = [each.numpy(force=True) for each in parts] if in_numpy else parts
        return found[0] if len(found) == 1 else tuple(found)

    outputs = run_tapes(call, decomposed, rows, backend, float64_device(home))
    shapes = (each.measurements.shapes for each in decomposed)
    results = combine(tuple(map(as_pennylanes, outputs, shapes, rows)))
    if layout is None:
        return _as_returned(results[0], recorded.recordings[0].returned, home)
    flat = torch.cat([_columns(each, given[0], call.rows // len(given)) for each in results])
    return layout.arranged(flat.reshape(call.result_shape(layout.shape)).to(call.dtype))


def _layout(call: Call, recorded: RecordedCall, used_wires: int) -> MeasurementLayout:
    first, wires = recorded.recordings[0], len(call.qnode.device.wires or ()) or used_wires
    shapes = [each.shape(None, wires) for each in first.tape.measurements]
    return MeasurementLayout.of(first, shapes, call.inputs.dim() > 1 and not recorded.by_row)


def _columns(result: Any, tape: qml.tape.QuantumScript, rows: int) -> Tensor:
    """One recording's result as `(rows, outputs)`."""
    parts, _ = qml.pytrees.flatten(result)
    if len(tape.measurements) == 1:  # `mitigate_with_zne` splits it into its rows.
        parts = [torch.stack(parts)]
    return torch.cat([each.reshape(tape.batch_size or 1, -1) for each in parts], 1).expand(rows, -1)


def _as_returned(result: Any, returned: object, home: torch.device) -> Any:
    """A bare QNode's result, in the structure that its function returned if that still fits."""
    measurements, wanted = qml.pytrees.flatten(
        returned, is_leaf=lambda each: isinstance(each, MeasurementProcess)
    )
    parts, found = qml.pytrees.flatten(result)
    parts = [returned_to(home, each) if isinstance(each, Tensor) else each for each in parts]
    return qml.pytrees.unflatten(parts, wanted if len(parts) == len(measurements) else found)
