"""Overlaps of a layer's states on its backend: one row's gates, and then another's undone."""

import warnings
from functools import partial
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from qtorch.backends.backend import Backend
from qtorch.backends.devices import is_exact, is_local
from qtorch.backends.own_device import OwnDevice
from qtorch.backends.pennylane import PennyLane
from qtorch.backends.simulator import Simulator, is_ideal_simulator
from qtorch.billing.account import as_one_call
from qtorch.frontend.call import Call
from qtorch.frontend.front_end import FrontEnd
from qtorch.layers.metric import StatefulLayer
from qtorch.layers.quantum_layer import in_full_precision
from qtorch.simulator import limits
from qtorch.tracing.call_sites import users_caller
from qtorch.tracing.pennylane.originals import plain_copy

#: A free backend takes the pairs in batches whose states have about this many amplitudes.
_AMPLITUDES_AT_ONCE = 2**22


class Irreversible(ValueError):
    """A circuit has noise channels or measurements among its gates, so it cannot be undone."""


def is_measured(layer: StatefulLayer) -> bool:
    """Whether a layer's backend has shots or noise. One that has no spending cap is not asked."""
    backend = layer.backend
    if isinstance(backend, OwnDevice):
        qnode: qml.QNode = layer.qnode
        device, shots = qnode.device, qnode.shots
    elif isinstance(backend, PennyLane):
        device, shots = backend.device, backend.shots or getattr(backend.device, "shots", None)
    elif isinstance(backend, Simulator) or backend.billed:
        return not is_ideal_simulator(backend)
    else:
        device, shots = repr(backend), None
    if not is_local(device):
        message = (
            "This kernel is the exact one, because the layer's backend may charge and has no "
            "spending cap. qtorch.backends.Braket measures it within max_cost."
        )
        warnings.warn(message, stacklevel=users_caller()[0])
        return False
    return bool(shots) or not (isinstance(device, str) or is_exact(device))


def measured_kernel(layer: StatefulLayer, rows: Tensor, columns: Tensor | None) -> Tensor:
    """`(rows, columns)`. Without columns, each pair of rows is measured once."""
    count, others = len(rows), len(rows if columns is None else columns)
    limits.check_memory("This kernel", count, 16 * others * (rows.shape[1] + 2))
    chosen = torch.ones(count, others, dtype=torch.bool, device=rows.device)
    first, second = (chosen.triu() if columns is None else chosen).nonzero(as_tuple=True)
    left = layer.state_calls(rows).calls
    right = left if columns is None else layer.state_calls(columns).calls
    groups = list(map(_of_pairs, left, right))

    def measure() -> Tensor:
        by_group = (_overlaps(layer.backend, *group, first, second) for group in groups)
        return torch.stack(list(by_group)).prod(0)

    has_shared_bill = layer.backend.billed and len(groups) > 1
    values = as_one_call(measure, layer.backend, measure) if has_shared_bill else measure()
    values = values.to(rows.device, _dtype(layer, left[0]))
    matrix = values.new_zeros(count, others).index_put((first, second), values)
    return matrix + matrix.triu(1).T if columns is None else matrix


def _dtype(layer: StatefulLayer, call: Call) -> torch.dtype:
    """That of the exact kernel. A `FourierQNN` works out its scaled inputs in float64."""
    return torch.promote_types(layer.dtype, torch.float32) if call.circuit else call.dtype


def _of_pairs(left: Call, right: Call) -> tuple[Call, Tensor]:
    """The left call as one of a QNode on two rows side by side, and the right call's rows."""
    [left], [right] = left.each_copy(), right.each_copy()
    qnode = plain_copy(left.qnode)
    args, kwargs = left.signature.bind(left.inputs, left.weights)
    name = next((name for name, each in kwargs.items() if each is left.inputs), None)
    qnode.func = _overlap_function(qnode.func, None if args else name)
    return left._replace(function=qnode, wants_state=False), right.inputs


def _overlap_function(function: Any, input_name: str | None) -> Any:
    """A function's inputs are its argument of this name or, without a name, its first."""

    def overlap(*args: Any, **kwargs: Any) -> qml.measurements.MeasurementProcess:
        def gates(row: Tensor) -> list[qml.operation.Operator]:
            script = qml.tape.make_qscript(function)
            tape = script(**kwargs | {input_name: row}) if input_name else script(row, *args[1:])
            return tape.operations

        first, second = map(gates, (kwargs[input_name] if input_name else args[0]).chunk(2, -1))
        if any(isinstance(op, qml.operation.Channel | qml.ops.MidMeasure) for op in first + second):
            raise Irreversible(
                "A kernel is measured by undoing a circuit, but this one has noise channels or "
                "measurements among its gates. Use a Simulator."
            )
        for op in first:
            qml.apply(op)
        for op in reversed(second):
            qml.adjoint(op)
        wires = qml.wires.Wires.all_wires([op.wires for op in first + second])
        return qml.expval(qml.Projector([0] * len(wires), wires))

    return overlap


def _overlaps(backend: Backend, call: Call, right: Tensor, first: Tensor, second: Tensor) -> Tensor:
    front_end = FrontEnd()

    def compute(backend: Backend, pairs: Tensor) -> Tensor:
        return front_end.run(call._replace(inputs=pairs), backend)

    pairs = torch.cat([call.inputs[first], right[second]], -1)
    # A bill is lowest for one call. A device without wires has about one for each feature.
    wires = len(call.qnode.device.wires or ()) or right.shape[1]
    at_once = max(1, len(pairs) if backend.billed else _AMPLITUDES_AT_ONCE >> min(wires, 16))
    run = partial(in_full_precision, compute, backend, dtype=call.dtype)
    return torch.cat([run(part).reshape(len(part)) for part in pairs.split(at_once)])
