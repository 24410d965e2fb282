"""Handing recorded gates to PennyLane. The user's function is not called again."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pennylane as qml
import torch
from torch import Tensor

from qtorch.frontend.call import Call
from qtorch.simulator import limits
from qtorch.simulator.higher_derivatives import NotDifferentiable
from qtorch.tracing.pennylane.layout import MeasurementLayout, is_stacked
from qtorch.tracing.pennylane.noise_rules import NoiseRules
from qtorch.tracing.pennylane.originals import PennyLaneLayer, PennyLaneQNode, plain_copy
from qtorch.tracing.pennylane.recording import Recording, in_standard_order
from qtorch.tracing.pennylane.states import with_outcomes_kept

#: In the order in which PennyLane prefers them.
_EXACT_METHODS = {
    method: qml.devices.ExecutionConfig(gradient_method=method)
    for method in ("device", "backprop", "adjoint")
}


class Fallback(NamedTuple):
    """A call that has no traced circuit, with the two ways in which PennyLane can run it.

    Attributes:
        recordings: For each copy, one recording or, `by_row`, one for each row. A bare QNode
            has none if it was known beforehand that it would fall back.
        reason: Why it has none. This completes "because ...".
        is_first: Whether the user has yet to be told.
    """

    call: Call
    recordings: Sequence[Sequence[Recording]]
    by_row: bool
    reason: str
    is_first: bool

    @property
    def wires(self) -> qml.wires.Wires | None:
        """The wires that a device needs, or None if deferring a measurement may take more."""
        tapes = [recording.tape for copy in self.recordings for recording in copy]
        if any(isinstance(op, qml.ops.MidMeasure) for tape in tapes for op in tape.operations):
            return None
        used = qml.wires.Wires.all_wires([tape.wires for tape in tapes]) if tapes else None
        return self.call.qnode.device.wires or used

    def outputs(self, host: qml.QNode) -> Any:
        """What PennyLane's TorchLayer or QNode gives for these gates, on the device of `host`."""
        if arguments := self.call.arguments:
            if self.recordings:
                return _replaying(host, self.recordings[0][0])()
            return PennyLaneQNode.__call__(host, *arguments.args, **arguments.kwargs)
        call, leading = self.call, self.call.inputs.shape[:-1]
        layout = MeasurementLayout((), is_stacked(self.recordings[0][0].returned))
        if self.by_row:
            rows = [_replayed(host, each, call.batch[0]) for each in self.recordings[0]]
            outputs = layout.arranged(torch.stack(rows).unflatten(0, leading))
        else:
            copies = [_replayed(host, each, call.inputs) for [each] in self.recordings]
            outputs = copies[0] if call.copies == 1 else torch.cat(copies, -1)
        outputs = outputs.to(call.inputs.dtype)
        if outputs.requires_grad and (method := _first_order_method(host)):
            outputs = outputs + _first_order_only(method, self._trainable_parameters())
        if host is call.qnode or call.circuit:
            return outputs
        # From a state of NaNs, samplers draw shots that look ordinary. This makes them NaN again.
        nan_or_zero = (
            0 * (call.inputs.real.sum(-1) + sum(each.sum() for each in call.weights)).detach()
        )
        row_dimensions = outputs.dim() - len(leading) - (1 if layout.stacked else 0)
        return outputs + nan_or_zero.view((*leading, *[1] * row_dimensions))

    def _trainable_parameters(self) -> list[Tensor]:
        tapes = (recording.tape for copy in self.recordings for recording in copy)
        parameters = (each for tape in tapes for each in tape.get_parameters(trainable_only=False))
        return [each for each in parameters if isinstance(each, Tensor) and each.requires_grad]

    def states(self, noise_rules: NoiseRules | None) -> Tensor:
        """The final states, from default.qubit or default.mixed."""
        call, [recordings] = self.call, self.recordings
        states = [_simulated_state(call, each.tape, noise_rules) for each in recordings]
        if recordings[0].tape.batch_size is None:
            states = [each[None] for each in states]
        stacked = torch.cat(states)
        shape = stacked.shape[1:]
        rows = stacked.expand(call.rows, *shape).reshape(*call.inputs.shape[:-1], *shape)
        return rows.to(call.inputs.device, call.dtype.to_complex())


class _Replay(PennyLaneLayer):
    input_arg = "inputs"  # Whatever the user has chosen with `set_input_argument`.


def _replayed(host: qml.QNode, recording: Recording, inputs: Tensor) -> Tensor:
    """The inputs only give the result its leading dimensions and its dtype."""
    return _Replay(_replaying(host, recording), {})(inputs).to(inputs.device)


def _replaying(host: qml.QNode, recording: Recording) -> qml.QNode:
    """A QNode like `host`, whose function queues what was recorded."""

    def replay(inputs: Tensor | None = None) -> object:
        for each in recording.tape:
            qml.QueuingManager.append(each)
        return recording.returned

    qnode = plain_copy(host)
    qnode.func = replay
    return qnode


def _simulated_state(
    call: Call, recorded: qml.tape.QuantumScript, noise_rules: NoiseRules | None
) -> Tensor:
    """The state after a recording's gates and the QNode's transforms."""
    qnode, given = call.qnode, recorded.operations
    gates = qml.tape.QuantumScript(noise_rules.noisy(given) if noise_rules else given)
    wires = list(qnode.device.wires or in_standard_order(gates))
    tape = with_outcomes_kept(gates, wires)
    is_measured = tape is not gates
    wanted = qml.density_matrix(wires) if is_measured else qml.state()
    tapes, finish = qnode.compile_pipeline([tape.copy(measurements=[wanted])])
    operations = (op for each in tapes for op in each.operations)
    has_channel = any(isinstance(op, qml.operation.Channel) for op in operations)
    is_mixed = has_channel or bool(noise_rules) or qnode.device.name == "default.mixed"
    entries = (4 if is_mixed or is_measured else 2) ** len(wires)
    limits.check_memory("This circuit", call.rows, 2 * call.dtype.itemsize * entries)
    # Without a seed, a device takes one from NumPy's global generator.
    name = "default.mixed" if is_mixed else "default.qubit"
    device = qml.device(name, wires=None if is_measured else wires, seed=0)
    [state] = finish(qml.execute(tapes, device, "backprop", interface="torch"))
    # `mitigate_with_zne` splits its result along the first dimension.
    return torch.stack(state) if isinstance(state, tuple) else torch.as_tensor(state)


def _first_order_method(qnode: qml.QNode) -> str | None:
    """A QNode's `diff_method`, if PennyLane would take the gradients it gives for constants."""
    method = _best_method(qnode) if qnode.diff_method == "best" else qnode.diff_method
    if method in ("adjoint", "device"):
        return str(method)
    return str(method) if method != "backprop" and qnode.execute_kwargs["max_diff"] < 2 else None


def _first_order_only(method: str, parameters: Sequence[Tensor]) -> Tensor:
    """A zero to add to the results, whose gradient refuses to be differentiated."""
    message = (
        f"This circuit runs through PennyLane with diff_method={method!r}, which would give wrong "
        "second derivatives. Give its QNode diff_method='backprop', or use the backend "
        "'simulator' or PennyLane(device, diff_method='parameter-shift')."
    )
    return _Zero.apply(message, *parameters)


class _Zero(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, message: str, *parameters: Tensor) -> Tensor:
        ctx.message, ctx.parameters = message, parameters
        return torch.zeros((), dtype=torch.float32, device="cpu")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, *[None] * len(ctx.parameters)
        marked = partial(NotDifferentiable.apply, ctx.message)
        return None, *(marked(torch.zeros_like(each), each, grad) for each in ctx.parameters)


def _best_method(qnode: qml.QNode) -> str:
    for method, config in () if qnode.shots else _EXACT_METHODS.items():
        if qnode.device.supports_derivatives(config):
            return method
    return "parameter-shift"
