"""The backends that whole models were given, for the QNodes that they call but do not hold.

A global QNode may serve several models, and one that `forward` makes does not exist beforehand. So
such a QNode is left as it is, and asks at each call which model is running.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from torch import nn

from qtorch._torch import running_modules
from qtorch.backends.backend import Backend


class _Choice(NamedTuple):
    """A model's backend, or None for each QNode's own device.

    Attributes:
        held: The QNodes that were given the backend themselves, and may be given another later.
    """

    backend: Backend | None
    held: WeakSet[object]


#: For each module, its lasting choice if it has one, and then those of the open `with` blocks.
CHOICES: WeakKeyDictionary[nn.Module, list[_Choice]] = WeakKeyDictionary()


def choose(
    model: nn.Module, backend: Backend | None, held: Collection[object]
) -> Callable[[], None]:
    """Note a backend for all of a model's modules, and return a function that takes it back."""
    qnodes = (each for each in held if not isinstance(each, nn.Module))
    choice, modules = _Choice(backend, WeakSet(qnodes)), list(model.modules())
    for module in modules:
        CHOICES.setdefault(module, []).append(choice)

    def take_back() -> None:
        for module in modules:
            if others := [each for each in CHOICES.pop(module, ()) if each is not choice]:
                CHOICES[module] = others

    return take_back


def make_lasting(model: nn.Module) -> None:
    """Forget the choices that the latest one has replaced for good."""
    for module in model.modules():
        del CHOICES[module][:-1]


def chosen_backend(model: nn.Module) -> Backend | None:
    """The backend that a model was given as a whole, if any."""
    return CHOICES[model][-1].backend if model in CHOICES else None


def backend_for_call(qnode: object, own: Backend, own_device: Backend) -> Backend:
    """That of the innermost running module which was given one, unless it holds the QNode."""
    for module in running_modules() if CHOICES else ():
        if choices := CHOICES.get(module):
            return own if qnode in choices[-1].held else choices[-1].backend or own_device
    return own
