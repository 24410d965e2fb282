"""Finding the PennyLane devices that may charge, among those that a model holds or can reach."""

import pennylane as qml
from torch import nn

from qtorch.backends.devices import device_name, is_local
from qtorch.backends.pennylane import PennyLane
from qtorch.tracing.pennylane.originals import PennyLaneQNode
from qtorch.tracing.reachable import Reached, forward_of, reachable


def held_paid_devices(model: nn.Module) -> dict[nn.Module, str]:
    """Map each module that `set_backend(model, None)` leaves on a paid device to its name."""
    return {
        module: name
        for module in model.modules()
        for attribute, held in vars(module).items()
        if isinstance(held, PennyLaneQNode | PennyLane) and attribute != "_backend"
        if (name := _paid_device(held))
    }


def outside_paid_device(model: nn.Module) -> str | None:
    """A device that may charge, among the globals and class attributes that a model's code names.

    No copy of the model and no change of its backend takes a circuit off such a device.
    """
    classes = {type(module) for module in model.modules()}
    findings = reachable(map(forward_of, classes), lambda module: True, classes, reflection=False)
    found = (_paid_device(each.value) for each in findings if isinstance(each, Reached))
    return next(filter(None, found), None)


def _paid_device(thing: object) -> str | None:
    if isinstance(thing, nn.Module):
        held = (value for module in thing.modules() for value in vars(module).values())
        on_devices = (value for value in held if isinstance(value, PennyLaneQNode | PennyLane))
        return next(filter(None, map(_paid_device, on_devices)), None)
    device = thing.device if isinstance(thing, PennyLaneQNode | PennyLane) else thing
    is_device = isinstance(device, qml.devices.Device | qml.devices.LegacyDevice)
    return (
        device_name(device) if (is_device or device is not thing) and not is_local(device) else None
    )
