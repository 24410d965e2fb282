"""What qtorch knows about PennyLane's devices: which are plain simulators, and how to save them."""

import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeAlias

import pennylane as qml

from qtorch.tracing.pennylane.originals import plain_copy

#: A PennyLane device, of the current or the legacy interface, or its name.
DeviceLike: TypeAlias = qml.devices.Device | qml.devices.LegacyDevice | str
#: The devices that are known to run on this machine. Any other may charge, whatever its name.
LOCAL = (
    *("default.qubit", "default.mixed", "default.clifford", "default.tensor", "default.gaussian"),
    *("default.qutrit", "default.qutrit.mixed", "reference.qubit", "null.qubit"),
    *("lightning.qubit", "lightning.gpu", "lightning.amdgpu", "lightning.kokkos"),
    *("lightning.tensor", "braket.local.qubit", "braket.local.ahs", "qiskit.aer"),
    *("qiskit.basicsim", "cirq.simulator", "cirq.mixedsimulator", "qulacs.simulator"),
)
_PICKLABLE = (
    "pennylane.devices.default_qubit.DefaultQubit",
    "pennylane.devices.default_mixed.DefaultMixed",
    "pennylane.devices.reference_qubit.ReferenceQubit",
)
# By class, because a device with added noise is a subclass that keeps its parent's name.
_EXACT = (
    *_PICKLABLE,
    "pennylane_lightning.lightning_qubit.lightning_qubit.LightningQubit",
    "pennylane_lightning.lightning_gpu.lightning_gpu.LightningGPU",
    "pennylane_lightning.lightning_kokkos.lightning_kokkos.LightningKokkos",
    "braket.pennylane_plugin.braket_device.BraketLocalQubitDevice",
)


def device_name(device: DeviceLike) -> str:
    """The name under which `qml.device` knows a device."""
    return device if isinstance(device, str) else getattr(device, "short_name", device.name)


def is_local(device: DeviceLike) -> bool:
    """Whether a device is known to run on this machine, and so to cost nothing."""
    if isinstance(device, str):
        return device in LOCAL
    # PennyLane wraps a device to add noise to it, or to give an old one the new interface.
    for wrapped in ("original_device", "target_device"):
        if hasattr(device, wrapped):
            return is_local(getattr(device, wrapped))
    # A subclass keeps its parent's name, wherever it sends its circuits.
    return device_name(device) in LOCAL and _class_name(device).startswith(("pennylane", "braket."))


def is_exact(device: DeviceLike) -> bool:
    """Whether a device is a local simulator that adds no noise."""
    noise = (getattr(device, name, None) for name in ("readout_err", "_noise_model"))
    return _class_name(device) in _EXACT and not any(each is not None and each for each in noise)


def with_device(
    qnode: qml.QNode,
    device: DeviceLike,
    shots: qml.measurements.Shots | int | None,
    **settings: object,
) -> qml.QNode:
    """A plain QNode like this one, on another device."""
    settings = {"func": qnode.func, "diff_method": qnode.diff_method} | settings
    return plain_copy(qnode).update_shots(shots).update(device=device, **settings)


class AbsentDevice(qml.devices.Device):
    """A placeholder for a device that could not be saved with its layer."""

    def __init__(self, original: str) -> None:
        super().__init__()
        self.original = original

    def supports_derivatives(self, *_: object, **__: object) -> bool:
        """Accept any `diff_method`, so that the QNode keeps its own for a later real device."""
        return True

    def execute(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            f"This layer was saved without its device, {self.original}. Give it one with "
            "qtorch.set_backend(model, device), or qtorch.backends.Simulator() for exact results."
        )


class SavedDevice:
    """Takes a device's place in a layer's state, and turns into a device when that is loaded.

    A deep copy shares the device itself, as most cannot be copied. Only devices known to pickle
    completely and without secrets are pickled: others may keep noise in code, or hold an API key.
    """

    def __init__(self, device: DeviceLike) -> None:
        self.device = device

    def __deepcopy__(self, memo: dict[int, object]) -> DeviceLike:
        return self.device

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        device, name = self.device, device_name(self.device)
        if isinstance(device, str | AbsentDevice) or _class_name(device) in _PICKLABLE:
            return next, (iter([device]),)
        if is_exact(device):
            return partial(qml.device, name, wires=device.wires and list(device.wires)), ()
        # PennyLane adds noise in a local class, which cannot be pickled but can be made again.
        for adder in ("insert", "add_noise"):
            if getattr(device, "transform", None) is getattr(qml.noise, adder):
                with suppress(TypeError, AttributeError, pickle.PicklingError):
                    settings = pickle.dumps((device.targs, device.tkwargs))
                    return _with_noise, (SavedDevice(device.original_device), adder, settings)
        warnings.warn(
            f"The layer is saved without its device, {name}, whose noise or credentials a file "
            "cannot safely hold. After loading it, give it a device with qtorch.set_backend.",
            stacklevel=2,
        )
        return AbsentDevice, (name,)


def _with_noise(device: DeviceLike | SavedDevice, adder: str, settings: bytes) -> DeviceLike:
    arguments, options = pickle.loads(settings)
    return getattr(qml.noise, adder)(restored(device), *arguments, **options)


def restored(device: DeviceLike | SavedDevice) -> DeviceLike:
    """The device from a layer's state. After a shallow copy, that is still a `SavedDevice`."""
    return device.device if isinstance(device, SavedDevice) else device


def _class_name(device: object) -> str:
    return f"{type(device).__module__}.{type(device).__qualname__}"
