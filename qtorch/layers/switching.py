"""Changing the backend of a whole model."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch import nn

from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import exact_simulator, is_ideal_simulator
from qtorch.layers.overrides import OverrideScope
from qtorch.layers.quantum_layer import BackendModule


def set_backend(model: nn.Module, backend: BackendLike) -> Backend:
    """Run every quantum layer inside `model` on `backend` from now on, and return the backend.

    A `qml.qnn.TorchLayer` is first made a `qtorch.TorchLayer`, as by `accelerate`. No other
    module is changed.

    Args:
        model: Any module.
        backend: A backend, a PennyLane device or its name. None is each layer's default.

    Examples:
        >>> import qtorch
        >>> set_backend(qtorch.QSPKAN([2, 1]), "default.qubit")
        PennyLane('default.qubit', shots=None, diff_method='best')
    """
    return use_backend(model, backend)._backend


class use_backend:
    """`set_backend`, undone at the end of a `with` block: each layer then has its own again.

    Like `torch.set_grad_enabled`, it takes effect at once, with or without the block. A deep copy
    that is made inside the block leaves the backend with its original, and a pickle never has it.

    Args:
        model: Any module.
        backend: A backend, a PennyLane device or its name. None is each layer's default.

    Examples:
        >>> import qtorch
        >>> layer = qtorch.FourierQNN(1)
        >>> with use_backend(layer, qtorch.backends.Simulator(shots=100)):
        ...     layer.backend
        Simulator(shots=100)
        >>> layer.backend
        Simulator(shots=None)
    """

    def __init__(self, model: nn.Module, backend: BackendLike) -> None:
        self._backend, self._block = resolve_backend(backend), OverrideScope()
        # PennyLane's own layers are already where None would put them.
        self._undo = [] if backend is None else _convert_pennylane_layers(model)
        layers = [module for module in model.modules() if isinstance(module, BackendModule)]
        if self._backend.billed and not layers:
            warnings.warn(
                f"{type(model).__name__} has no quantum layer among its modules, so nothing will "
                f"run on {self._backend!r}. Put a QNode in a qtorch.TorchLayer, and keep layers in "
                "an nn.ModuleList or nn.ModuleDict rather than in a list or dict.",
                stacklevel=2,
            )
        self._before = [(layer, layer.backend) for layer in layers]
        for layer in layers:
            layer.backend = (
                self._backend if backend is not None or layer.simulated_by_default else None
            )

    def __enter__(self) -> Backend:
        for layer, own in self._before:
            self._block.add(layer, own)
        return self._backend

    def __exit__(self, *error: object) -> None:
        self._block.end()
        for undo in self._undo:
            undo()


def noise_models(model: nn.Module) -> Mapping[BackendModule, Backend]:
    """The layers that run under a noise model, each with a simulator that has it and no shots."""
    layers = (each for each in model.modules() if isinstance(each, BackendModule))
    simulators = {layer: exact_simulator(layer.backend) for layer in layers}
    return {layer: each for layer, each in simulators.items() if not is_ideal_simulator(each)}


def warn_of_unused_noise(model: nn.Module, what: str) -> None:
    """Say that something takes a model's circuits without the noise model of their simulator."""
    if noise_models(model):
        warnings.warn(
            f"{what} the circuits without the noise model of their backend. To silence this, "
            "call it inside `with qtorch.use_backend(model, None)`.",
            stacklevel=3,
        )


@contextmanager
def simulating(model: nn.Module) -> Iterator[None]:
    """Run a model on local simulators for this block, or raise if part of it cannot be moved."""
    if "pennylane" not in sys.modules:  # Then there is no device, and importing it takes a second.
        with use_backend(model, None):
            yield
        return
    from qtorch.layers.paid_devices import held_paid_devices, outside_paid_device

    if outside := outside_paid_device(model):
        raise _may_charge(model, outside)
    with ExitStack() as blocks:
        blocks.enter_context(use_backend(model, None))
        for module, device in held_paid_devices(model).items():
            if not isinstance(module, BackendModule) and module not in _pennylane_layers(module):
                raise _may_charge(module, device)
            blocks.enter_context(use_backend(module, "simulator"))
        yield


def _may_charge(module: nn.Module, device: str) -> ValueError:
    return ValueError(
        f"{type(module).__name__} runs a circuit on {device}, which may charge for it, so the "
        "model was not run. Give that circuit a local device, or put its QNode in a "
        "qtorch.TorchLayer that is one of the model's modules."
    )


def _pennylane_layers(model: nn.Module) -> list[nn.Module]:
    from qtorch.layers.torch_layer import pennylane_layers

    return pennylane_layers(model)


def _convert_pennylane_layers(model: nn.Module) -> list[Callable[[], None]]:
    if "pennylane" not in sys.modules:  # Then there are none, and importing it takes a second.
        return []
    from qtorch.layers.torch_layer import convert, not_convertible

    layers = _pennylane_layers(model)
    if reason := next(filter(None, map(not_convertible, layers)), None):
        raise TypeError(reason)
    return [convert(layer) for layer in layers]
