"""Finding the devices that may charge, among those that a model holds or can reach."""

import sys
from collections.abc import Iterable

import pennylane as qml
from torch import nn

from qtorch.backends.devices import device_name, is_local
from qtorch.backends.pennylane import PennyLane
from qtorch.layers.held_qnodes import qnodes_of
from qtorch.tracing.pennylane.originals import PennyLaneQNode
from qtorch.tracing.reachable import Reached, forward_of, reachable


def held_paid_devices(model: nn.Module) -> dict[nn.Module, str]:
    """Map each module that `set_backend(model, None)` leaves on a paid device to its name."""
    found = {module: _paid_device_of(module) for module in model.modules()}
    return {module: name for module, name in found.items() if name}


def held_paid_backend(module: nn.Module) -> str | None:
    """The device of a paid backend that a module keeps for its own use, which nothing can move."""
    held = (value for name, value in vars(module).items() if name != "_backend")
    return _first_paid(each for each in held if isinstance(each, PennyLane))


def outside_paid_device(model: nn.Module) -> str | None:
    """A device that may charge, among the globals and class attributes that a model's code names.

    No copy of the model and no change of its backend takes a circuit off such a device.
    """
    classes = {type(module) for module in model.modules()}
    findings = reachable(map(forward_of, classes), lambda module: True, classes, reflection=False)
    return _first_paid(each.value for each in findings if isinstance(each, Reached))


def _paid_device_of(module: nn.Module) -> str | None:
    network = vars(module).get("_neural_network")
    if network is not None and "qiskit_machine_learning" in sys.modules:
        from qtorch.tracing.qiskit.primitives import paid_primitive

        return paid_primitive(network)
    return _first_paid(qnodes_of(module)) or held_paid_backend(module)


def _first_paid(things: Iterable[object]) -> str | None:
    return next(filter(None, map(_paid_device, things)), None)


def _paid_device(thing: object) -> str | None:
    if isinstance(thing, nn.Module):
        backends = (vars(module).get("_backend") for module in thing.modules())
        return next(iter(held_paid_devices(thing).values()), None) or _first_paid(backends)
    device = thing.device if isinstance(thing, PennyLaneQNode | PennyLane) else thing
    is_device = isinstance(device, qml.devices.Device | qml.devices.LegacyDevice)
    return (
        device_name(device) if (is_device or device is not thing) and not is_local(device) else None
    )
