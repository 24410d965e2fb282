"""Circuits on any PennyLane device, through TorchLayer."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_transformed
from qtorch.backends.backend import Backend
from qtorch.backends.devices import (
    DeviceLike,
    SavedDevice,
    device_name,
    is_local,
    restored,
    with_device,
)
from qtorch.billing.account import MAX_DISCARDED_QUBITS, Mode, mode_of
from qtorch.checkpointing import hidden_from_checkpoint
from qtorch.checks import check_choice, check_count
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.fallback import Fallback
from qtorch.simulator.autograd import gradients_through, is_first_order
from qtorch.simulator.limits import check_memory
from qtorch.tracing.pennylane.elementary import elementary_gates
from qtorch.tracing.pennylane.originals import PennyLaneLayer, PennyLaneQNode

DIFF_METHODS = ("best", "backprop", "adjoint", "parameter-shift")
#: The devices that hold a whole state in memory, and the factor by which each qubit enlarges it.
STATE_GROWTH = {
    "default.qubit": 2,
    "default.mixed": 4,
    "lightning.qubit": 2,
    "braket.local.qubit": 2,
}
SEEDABLE_DEVICES = ("default.qubit", "default.mixed", "lightning.qubit")
# PennyLane gives zero gradients or finite differences for the first two without saying so, and a
# MultiRZ keeps its batch size when a batch is split into rows.
UNRELIABLE_GATES = ("Select", "SelectPauliRot", "MultiRZ")
# Derivatives past a QNode's max_diff are silently zero. Orders that nobody asks for cost nothing.
HIGHEST_DERIVATIVE = 8


class PennyLane(Backend):
    """Run circuits through `qml.qnn.TorchLayer` on a PennyLane device.

    Derivatives of second and higher order are right on every device: where it cannot
    backpropagate, they are taken by parameter shift.

    Args:
        device: A PennyLane device, or its name. PennyLane's own simulators, given by name, draw
            their shots from `torch.manual_seed`.
        shots: Measurements a circuit. By default the device's own setting, usually exact.
        diff_method: `"backprop"`, `"adjoint"`, `"parameter-shift"`, or `"best"` for the first of
            these that the device offers.

    Examples:
        >>> PennyLane("lightning.qubit", diff_method="adjoint")
        PennyLane('lightning.qubit', shots=None, diff_method='adjoint')
    """

    def __init__(
        self,
        device: "qml.devices.Device | str",
        shots: int | None = None,
        *,
        diff_method: str = "best",
    ) -> None:
        if isinstance(device, str):
            check_choice("device", device, sorted(qml.plugin_devices))
        elif not isinstance(device, qml.devices.Device | qml.devices.LegacyDevice):
            raise TypeError(
                f"{device!r} is not a backend. Give None, a PennyLane device or its name, "
                "or an instance of a class in qtorch.backends."
            )
        elif len(list(qml.measurements.Shots(device.shots))) > 1 and shots is None:
            raise ValueError(
                f"The device has several shot counts, {list(device.shots)}, but a layer has one "
                "output. Give it one number of shots."
            )
        check_choice("diff_method", diff_method, DIFF_METHODS)
        self.device = device
        self.shots = None if shots is None else check_count("shots", shots)
        self.diff_method = diff_method
        if self._sampled and diff_method in ("backprop", "adjoint"):
            raise ValueError(
                f"diff_method={diff_method!r} needs exact states. "
                "Leave out shots, or use diff_method='parameter-shift'."
            )
        self._qnodes: dict[Circuit, qml.QNode] = {}

    @property
    def name(self) -> str:
        """The device's name."""
        return device_name(self.device)

    def qnode(self, circuit: Circuit) -> qml.QNode:
        """`circuit` on this backend's device, as a QNode of `(inputs, weights)`."""
        if self._is_seedable and self.shots:
            return self._new_qnode(circuit)
        if circuit not in self._qnodes:
            self._qnodes[circuit] = self._new_qnode(circuit)
        return self._qnodes[circuit]

    def fallback_reason(self, qnode: qml.QNode) -> str:
        return f"its backend is {self!r}"

    def fallback(self, request: Fallback) -> Tensor:
        call = request.call
        if not self.is_free and mode_of(self) is Mode.DISCARD:
            return free_substitute(len(request.wires or ())).fallback(request)
        if call.circuit:
            self._check_memory(call.circuit, call.rows, call.copies)
        return request.outputs(self._on_this_device(call.qnode, request.wires))

    def _on_this_device(self, qnode: qml.QNode, wires: qml.wires.Wires | None) -> qml.QNode:
        device = self._build_device(wires and list(wires))
        method = self._method(device)
        # The adjoint method takes only expectation values; PennyLane's "best" knows when.
        asked = self.diff_method if method == "adjoint" else method
        order = HIGHEST_DERIVATIVE if method == "parameter-shift" else 1
        hosted = with_device(
            qnode, device, self.shots or device.shots, diff_method=asked, max_diff=order
        )
        hosted = _decompose_unreliable(hosted, every_gate=method == "adjoint")
        return _for_batches(hosted, method)

    @property
    def is_free(self) -> bool:
        return is_local(self.device)

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        if not len(inputs) or inputs.is_meta:
            no_values = inputs.sum(-1, keepdim=True) + weights.sum()
            return no_values.repeat(1, 1, len(circuit.observables()))
        if not self.is_free and mode_of(self) is Mode.DISCARD:
            return free_substitute(circuit.num_wires).run(circuit, inputs, weights)
        self._check_memory(circuit, *inputs.shape[:2])
        qnode = self.qnode(circuit)
        if qnode.diff_method == "backprop":
            return _through_torch_layer(qnode, inputs, weights)
        # From a state of NaNs, samplers draw ordinary-looking shots or drop the batch's other rows.
        finite = inputs.isfinite().all(-1) & weights.isfinite().all(-1)
        inputs, weights = inputs.nan_to_num(0, 0, 0), weights.nan_to_num(0, 0, 0)
        if torch.is_grad_enabled() and is_transformed():
            values = _to_any_order(qnode, inputs, weights)
        elif torch.is_grad_enabled():
            values = _DeviceGradients.apply(qnode, inputs, weights)
        else:
            values = _through_torch_layer(qnode, inputs.detach(), weights.detach())
        return values * torch.where(finite, 1.0, torch.nan).to(values.dtype).unsqueeze(-1)

    @property
    def _sampled(self) -> bool:
        return bool(self.shots or getattr(self.device, "shots", None))

    @property
    def _is_seedable(self) -> bool:
        return isinstance(self.device, str) and self.device in SEEDABLE_DEVICES

    def _build_device(self, wires: Sequence[Hashable] | None) -> qml.devices.Device:
        device, options = self.device, {}
        if self._is_seedable:
            # Without a seed, building the device would move NumPy's global generator on.
            options["seed"] = int(torch.randint(2**31, (), device="cpu")) if self.shots else 0
        if isinstance(device, str):
            device = qml.device(device, wires=wires, **options)
        return _returning_arrays(device) if self.name.startswith("lightning.") else device

    def _new_qnode(self, circuit: Circuit) -> qml.QNode:
        # Built without wires, PennyLane's simulators accept those of mid-circuit measurements.
        device = self._build_device(None if self._is_seedable else range(circuit.num_wires))
        if device.wires is not None and not set(range(circuit.num_wires)) <= set(device.wires):
            raise ValueError(
                f"The circuit needs wires 0 to {circuit.num_wires - 1}, but the device has "
                f"{list(device.wires)}. Give it wires={circuit.num_wires}, or pass its name."
            )

        def quantum_function(inputs: Tensor, weights: Tensor) -> object:
            return circuit(inputs, weights)

        shots = {"shots": self.shots} if self.shots else {}
        method = self._method(device)
        qnode = PennyLaneQNode(quantum_function, device, "torch", method, **shots)
        # At an untrained gate of several angles, such as a frozen Rot, the adjoint method goes on
        # to differentiate the wrong gates on default.qubit, and may fail on lightning.qubit.
        return _decompose_unreliable(qnode, every_gate=method == "adjoint")

    def _method(self, device: qml.devices.Device) -> str:
        if self.diff_method != "best":
            return self.diff_method
        if not self._sampled:
            for method in ("backprop", "adjoint"):
                config = qml.devices.ExecutionConfig(gradient_method=method, interface="torch")
                if device.supports_derivatives(config):
                    return method
        return "parameter-shift"

    def _check_memory(self, circuit: Circuit, rows: int, copies: int) -> None:
        if self.name not in STATE_GROWTH:
            return
        who = f"A circuit of {circuit.num_wires} qubits on {self.name}"
        state = 16 * STATE_GROWTH[self.name] ** circuit.num_wires
        check_memory(who, 1, state)
        if self.name.startswith("default."):
            # These devices hold all rows at once, and backpropagation keeps every copy's states.
            backprop = not self._sampled and self.diff_method in ("best", "backprop")
            if backprop and torch.is_grad_enabled():
                who += ", with backpropagation,"
                state *= 1 + copies * circuit.kept_states
            check_memory(who, rows, state)

    def __reduce__(self) -> tuple[Callable[..., "PennyLane"], tuple[object, ...]]:
        shots = self.shots or getattr(getattr(self.device, "shots", None), "total_shots", None)
        return _restored, (SavedDevice(self.device), shots, self.diff_method)

    def __repr__(self) -> str:
        return f"PennyLane({self.name!r}, shots={self.shots}, diff_method={self.diff_method!r})"


def free_substitute(num_wires: int) -> PennyLane:
    """The backend that takes a paid device's place where results are discarded."""
    return PennyLane("default.qubit" if num_wires <= MAX_DISCARDED_QUBITS else "null.qubit")


def _restored(device: DeviceLike | SavedDevice, shots: int | None, diff_method: str) -> PennyLane:
    return PennyLane(restored(device), shots, diff_method=diff_method)


class _DeviceGradients(torch.autograd.Function):
    """The device's own method for first derivatives, and parameter shift for higher ones."""

    @staticmethod
    def forward(ctx: Any, qnode: qml.QNode, *arguments: Tensor) -> Tensor:
        ctx.qnode = qnode
        ctx.save_for_backward(*arguments)
        ctx.leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in arguments]
        with torch.enable_grad(), hidden_from_checkpoint():
            ctx.values = _through_torch_layer(qnode, *ctx.leaves)
        return ctx.values.detach().clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        arguments, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if not is_first_order(grad):
            shifted = partial(_to_any_order, ctx.qnode)
            return None, *gradients_through(shifted, arguments, needed, grad)
        wanted = list(compress(ctx.leaves, needed))
        grads = iter(torch.autograd.grad(ctx.values, wanted, grad, True, allow_unused=True))
        return None, *(next(grads) if need else None for need in needed)


def _to_any_order(qnode: qml.QNode, inputs: Tensor, weights: Tensor) -> Tensor:
    settings = {"max_diff": HIGHEST_DERIVATIVE, "cache": not qnode.shots}
    shifted = qnode.update(diff_method="parameter-shift", **settings)
    return _through_torch_layer(shifted, inputs, weights)


def _through_torch_layer(qnode: qml.QNode, inputs: Tensor, weights: Tensor) -> Tensor:
    qnode = _for_batches(qnode, qnode.diff_method)
    # The layer is given the weights for each call, so it has none of its own to go stale.
    layer = PennyLaneLayer(qnode, {"weights": (0,)})
    results = []
    for rows, own_weights in zip(inputs.unbind(1), weights, strict=True):
        layer.qnode_weights["weights"] = own_weights
        results.append(layer(rows))
    return torch.stack(results, 1).to(inputs.device)


@qml.transform
def _decompose_unreliable(
    tape: qml.tape.QuantumScript, every_gate: bool
) -> tuple[qml.tape.QuantumScriptBatch, qml.typing.PostprocessingFn]:
    operations: list[qml.operation.Operator] = []
    for operation in tape.operations:
        parts = [operation]
        if operation.name == "Exp":
            # The devices' own methods get the derivative by a complex coefficient wrong.
            with qml.QueuingManager.stop_recording():
                parts = [qml.evolve(operation.base, (1j * operation.coeff).real)]
        if every_gate or operation.name in UNRELIABLE_GATES:
            parts = list(elementary_gates(parts))
        operations += parts
    return [tape.copy(operations=operations)], lambda results: results[0]


def _for_batches(qnode: qml.QNode, method: str) -> qml.QNode:
    """Backpropagation takes any batch as it is."""
    return qnode if method == "backprop" else _split_into_rows(qnode, method)


@qml.transform
def _split_into_rows(
    tape: qml.tape.QuantumScript, method: str
) -> tuple[qml.tape.QuantumScriptBatch, qml.typing.PostprocessingFn]:
    """The adjoint method takes no batch, and parameter shift none that needs a gradient.

    A sampler would lose all the rows of a batch in which one holds NaN.
    """
    batched = (each for op in tape.operations if op.batch_size for each in op.data)
    is_unfit = (
        each.requires_grad or not each.isfinite().all() for each in map(torch.as_tensor, batched)
    )
    if method == "adjoint" or any(is_unfit):
        return qml.transforms.broadcast_expand(tape)
    return [tape], lambda results: results[0]


def _returning_arrays(device: qml.devices.Device) -> qml.devices.Device:
    """Lightning devices return Python floats, which PennyLane would round to float32."""

    def call(method: Callable[..., object], *args: object, **kwargs: object) -> object:
        leaves, structure = qml.pytrees.flatten(method(*args, **kwargs))
        return qml.pytrees.unflatten(list(map(np.asarray, leaves)), structure)

    wrapped = copy.copy(device)
    for name in ("execute", "execute_and_compute_derivatives"):
        setattr(wrapped, name, partial(call, getattr(device, name)))
    return wrapped
