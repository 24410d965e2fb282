"""Where to find the classes that a release's pickles name by an earlier module."""

import functools
import importlib
import sys
from types import ModuleType

#: A pickle holds a class's module, so each line must stay for as long as its class exists.
MOVED = {
    "qtorch.backends.braket.backend": "qtorch.backends.braket",
    "qtorch.backends.braket.ionq": "qtorch.backends.ionq",
    "qtorch.backends.braket.journal": "qtorch.hardware.braket.journal",
    "qtorch.backends.braket.ledger": "qtorch.hardware.braket.ledger",
    "qtorch.backends.braket.processes": "qtorch.hardware.braket.processes",
    "qtorch.backends.cost": "qtorch.billing.cost",
    "qtorch.backends.planning.device": "qtorch.hardware.device_spec",
    "qtorch.backends.planning.emulator": "qtorch.backends.emulator",
    "qtorch.circuits.tracing.noise_rules": "qtorch.tracing.pennylane.noise_rules",
}


def register() -> None:
    """Give each earlier name a module, which imports nothing until a class is asked of it."""
    for earlier, present in MOVED.items():
        sys.modules[earlier] = module = ModuleType(earlier)
        module.__getattr__ = functools.partial(_find_class, present)  # type: ignore[method-assign]


def _find_class(module: str, name: str) -> type:
    # Tools that scan `sys.modules` ask for other names, such as `__file__`.
    if not name[0].isupper():
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)
