"""The bill and the circuits of a call of a model, before it is made."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NoReturn

import pennylane as qml
import torch
from torch import nn

from qtorch._torch import tree_leaves
from qtorch.backends.backend import Backend
from qtorch.backends.devices import DeviceLike, SavedDevice, device_name, is_local, with_device
from qtorch.backends.pennylane import PennyLane
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import Simulator
from qtorch.billing.account import dry_run_copy, pricing
from qtorch.billing.cost import Cost
from qtorch.billing.dry_run import DryRun
from qtorch.checkpointing import keeping_random_state
from qtorch.layers.copying import Copier
from qtorch.layers.paid_devices import held_paid_devices, outside_paid_device
from qtorch.layers.switching import as_module, use_backend
from qtorch.tracing.pennylane.originals import PennyLaneQNode

if TYPE_CHECKING:
    from braket.circuits import Circuit


def estimate_cost(
    model: nn.Module, x: object, backend: BackendLike, backward: bool = False
) -> Cost:
    """What `model(x)` would cost on `backend`. Nothing is submitted, and the model is unchanged.

    A copy of the model, without its forward hooks, runs once with placeholders for the measured
    values. So the estimate is the bill unless measured values or such a hook decide which circuits
    run, or a failed task is retried.

    Args:
        model: Any module, or a QNode. Its circuits are priced on `backend`, whatever their own.
        x: The model's argument. For a QNode, a tuple stands for several arguments.
        backend: `Braket` or `Emulator`, or their IonQ cases. Local simulators cost nothing.
        backward: Add one backward pass from the model's outputs, to each parameter and input that
            requires a gradient.

    Examples:
        >>> import qtorch, torch
        >>> layer, x = qtorch.FourierQNN(1), torch.rand(100, 1)
        >>> estimate_cost(layer, x, qtorch.backends.Emulator("Forte-1"))
        Cost(dollars=8.3, tasks=1, circuits=1, shots=100)
    """
    bill, outputs = _dry_run(model, x, backend, backward)
    return sum(bill.forward_costs.values(), Cost()) + bill.backward_cost(outputs)


def compiled_circuits(model: nn.Module, x: object, backend: BackendLike) -> list[Circuit]:
    """The gates that a device would be sent for `model(x)`. Nothing is submitted.

    Each circuit is shown once, on its best qubits, with the angles of the first row or node and of
    the first basis. As in `estimate_cost`, a layer that follows another gets made-up inputs.

    Args:
        model: Any module, or a QNode.
        x: The model's argument. For a QNode, a tuple stands for several arguments.
        backend: `Braket` or `Emulator`, or their IonQ cases.

    Returns:
        Circuits of Braket's SDK, in the order in which they would run. `print` draws one, and
        `circuit.to_ir("OPENQASM").source` is its text.

    Examples:
        >>> import qtorch, torch
        >>> layer, garnet = qtorch.QSPActivation(1), qtorch.backends.Emulator("Garnet")
        >>> [circuit.qubit_count for circuit in compiled_circuits(layer, torch.rand(1, 1), garnet)]
        [1]
    """
    from qtorch.hardware.braket.sdk_circuits import as_sdk_circuit  # The SDK is slow to import.

    if not resolve_backend(backend).billed:
        raise ValueError(
            f"{backend!r} compiles for no device. Pass a backend such as Emulator('Garnet')."
        )
    bill, _ = _dry_run(model, x, backend, backward=False)
    return [as_sdk_circuit(program()) for program in bill.first_programs]


def _dry_run(
    model: nn.Module, x: object, backend: BackendLike, backward: bool
) -> tuple[DryRun, list[object]]:
    """What a copy of the model asks of the backend, and its outputs."""
    model = as_module(model)
    if outside := outside_paid_device(model):
        raise _unknown_prices(outside)
    resolved = resolve_backend(backend)
    # None leaves a user's QNode on its own device, which may charge.
    if backend is None and (paid := held_paid_devices(model)):
        raise _unknown_prices(next(iter(paid.values())))
    if resolved.is_free:
        return DryRun(), []
    if not resolved.billed:
        raise _unknown_prices(repr(resolved))
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(backward),
        keeping_random_state(*model.parameters()),
        pricing() as bill,  # For layers that the model reaches without holding them.
    ):
        pricing_backend = dry_run_copy(bill, resolved)
        model_copy, x = _harmless_copy((model, x), resolved, pricing_backend)
        with use_backend(model_copy, pricing_backend):
            outputs = tree_leaves(model_copy(x))
    own = (pricing_backend, resolved)
    bill.forward_costs = {each: cost for each, cost in bill.forward_costs.items() if each in own}
    return bill, outputs


def _harmless_copy(original: object, backend: Backend, pricing: Backend) -> Any:
    """A copy with `pricing` for `backend`, whose paid PennyLane devices refuse to run."""

    class Unpriced(qml.devices.Device):
        def execute(self, *_: object, **__: object) -> NoReturn:
            raise _unknown_prices(self.original)

    def harmless(device: DeviceLike) -> DeviceLike:
        if is_local(device):
            return device
        unpriced = Unpriced(getattr(device, "wires", None))
        unpriced.original = device_name(device)
        return unpriced

    def replace(thing: object) -> object:
        if isinstance(thing, PennyLane) and not thing.is_free:
            return PennyLane(harmless(thing.device))
        if isinstance(thing, Backend):
            if isinstance(thing, Simulator):  # Copied, as it may have its own random generator.
                return None
            return pricing if thing is backend else thing
        if isinstance(thing, PennyLaneQNode):
            own = copy.copy(thing)
            if not is_local(thing.device):
                own = with_device(thing, harmless(thing.device), thing.shots, diff_method="best")
            own.func = copier(thing.func)
            return own
        if isinstance(thing, SavedDevice):
            return SavedDevice(harmless(thing.device))
        return harmless(thing) if isinstance(thing, qml.devices.Device) else None

    copier = Copier(replace)
    return copier(original)


def _unknown_prices(device: str) -> ValueError:
    return ValueError(
        f"estimate_cost does not know the prices of {device}, and ran nothing there. It prices "
        "the layers that set_backend moves, on qtorch.backends.Braket, Emulator or a local "
        "simulator."
    )
