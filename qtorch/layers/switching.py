"""Changing the backend of a whole model."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import exact_simulator, is_ideal_simulator
from qtorch.layers.conversion import Conversions, unreached_message
from qtorch.layers.model_backends import choose, make_lasting
from qtorch.layers.overrides import OverrideScope
from qtorch.layers.quantum_layer import BackendModule


def set_backend(model: nn.Module, backend: BackendLike) -> Backend:
    """Run every circuit that `model` holds or calls on `backend` from now on, and return that.

    The layers and QNodes of PennyLane and Qiskit that it holds are first made qtorch's, as by
    `accelerate`. A `qtorch.QNode` that it does not hold, such as a global one, takes the backend
    only while one of the model's methods calls it.

    Args:
        model: Any module, or a QNode.
        backend: A backend, a PennyLane device or its name. None is each circuit's default.

    Examples:
        >>> import qtorch
        >>> set_backend(qtorch.QSPKAN([2, 1]), "default.qubit")
        PennyLane('default.qubit', shots=None, diff_method='best')
    """
    switch = use_backend(model, backend)
    make_lasting(switch._model)
    return switch._backend


class use_backend:
    """`set_backend`, undone at the end of a `with` block: each circuit then has its own again.

    Like `torch.set_grad_enabled`, it takes effect at once, with or without the block. A deep copy
    that is made inside the block leaves the backend with its original, and a pickle never has it.

    Args:
        model: Any module, or a QNode.
        backend: A backend, a PennyLane device or its name. None is each circuit's default.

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
        self._model = model = as_module(model)
        self._backend, self._block = resolve_backend(backend), OverrideScope()
        # The libraries' own objects are already where None would put them.
        conversions = Conversions([], []) if backend is None else Conversions.of(model)
        if conversions.refusals:
            raise TypeError(conversions.refusals[0])
        self._undo = [convert() for convert in conversions.possible]
        holders = backend_holders(model)
        if not is_ideal_simulator(self._backend):
            _warn_of_unreached_circuits(model, self._backend, bool(holders))
        self._before = [(holder, holder.backend) for holder in holders]
        given = None if backend is None else self._backend
        for holder in holders:
            holder.backend = self._backend if holder.simulated_by_default else given
        self._undo.append(choose(model, given, qnodes_with_backends))

    def __enter__(self) -> Backend:
        for holder, own in self._before:
            self._block.add(holder, own)
        return self._backend

    def __exit__(self, *error: object) -> None:
        self._block.end()
        for undo in self._undo:
            undo()


def as_module(model: Any) -> nn.Module:
    """A model as it is, or a module that calls a QNode."""
    if isinstance(model, nn.Module):
        return model
    from qtorch.layers.qnode_modules import QNodeCaller, is_qnode

    if not is_qnode(model):
        raise TypeError(
            f"Expected a torch module or a QNode, but was given {type(model).__name__}."
        )
    return QNodeCaller(model)


def backend_holders(model: nn.Module) -> list[Any]:
    """The layers and QNodes in a model that have a `backend`."""
    layers = [module for module in model.modules() if isinstance(module, BackendModule)]
    return layers + qnodes_with_backends(model)


def qnodes_with_backends(model: nn.Module) -> list[Any]:
    """The QNodes in a model that are qtorch's."""
    if "pennylane" not in sys.modules:  # Then there is none, and importing it takes a second.
        return []
    from qtorch.layers.held_qnodes import held_qnodes
    from qtorch.layers.qnode import QNode

    return [each for each in held_qnodes(model) if issubclass(type(each), QNode)]


def _warn_of_unreached_circuits(model: nn.Module, backend: Backend, holds_some: bool) -> None:
    may_call_some, plain = False, list[str]()
    if "pennylane" in sys.modules:
        from qtorch.layers.held_qnodes import named_qnodes

        may_call_some, plain = named_qnodes(model)
    if plain:
        warnings.warn(unreached_message(model, plain, f"will not run on {backend!r}"), stacklevel=3)
    elif not (holds_some or may_call_some):
        warnings.warn(
            f"{type(model).__name__} has no quantum layer among its modules and no QNode, so "
            f"nothing will run on {backend!r}. Keep layers in an nn.ModuleList or nn.ModuleDict "
            "rather than in a list or dict.",
            stacklevel=3,
        )


def noise_models(model: nn.Module) -> Mapping[Any, Backend]:
    """The circuits that run under a noise model, each with a simulator of it without shots."""
    simulators = {each: exact_simulator(each.backend) for each in backend_holders(model)}
    return {holder: each for holder, each in simulators.items() if not is_ideal_simulator(each)}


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
    # Without these there is no device, and importing PennyLane takes a second.
    if not sys.modules.keys() & {"pennylane", "qiskit_machine_learning"}:
        with use_backend(model, None):
            yield
        return
    from qtorch.layers.paid_devices import held_paid_backend, held_paid_devices, outside_paid_device

    if outside := outside_paid_device(model):
        raise _may_charge(model, outside)
    with ExitStack() as blocks:
        blocks.enter_context(use_backend(model, None))
        for module in held_paid_devices(model):
            if device := held_paid_backend(module):
                raise _may_charge(module, device)
            blocks.enter_context(use_backend(module, "simulator"))
        yield


def _may_charge(module: nn.Module, device: str) -> ValueError:
    return ValueError(
        f"{type(module).__name__} runs a circuit on {device}, which may charge for it, so the "
        "model was not run. Give that circuit a local device, or keep its QNode in an "
        "attribute of the model."
    )
