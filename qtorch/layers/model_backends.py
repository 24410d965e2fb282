"""The backends that whole models were given, for the QNodes that they call but do not hold.

A global QNode may serve several models, and one that `forward` makes does not exist beforehand. So
such a QNode is left as it is, and asks at each call which model is running. A model's backend is
an attribute of its modules, so that copies and pickles keep it, as those of a layer do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakSet

from torch import nn

from qtorch._torch import running_modules
from qtorch.backends.backend import Backend
from qtorch.tracing.libraries import is_library

_ATTRIBUTE = "_qtorch_backends"


class _Choice(NamedTuple):
    """A module's backend, or None for each QNode's own device.

    Attributes:
        held: The module's QNodes. They were given the backend, and may be given another later.
    """

    backend: Backend | None
    held: Sequence[object]


class _Choices:
    """A module's lasting choice, if it has one, and those of the open `with` blocks."""

    #: While there are none, no call has to search the stack.
    alive: ClassVar[WeakSet[_Choices]] = WeakSet()

    def __init__(self) -> None:
        self.lasting: list[_Choice] = []
        self.temporary: list[_Choice] = []
        self.alive.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Choices, (), {"lasting": self.lasting}


def choose(
    model: nn.Module, backend: Backend | None, held: Callable[[nn.Module], Sequence[object]]
) -> Callable[[], None]:
    """Note a backend for the user's own modules, and return a function that takes it back."""
    own = (each for each in model.modules() if not is_library(type(each).__module__))
    made = {module: _Choice(backend, held(module)) for module in own}
    for module, choice in made.items():
        vars(module).setdefault(_ATTRIBUTE, _Choices()).temporary.append(choice)

    def take_back() -> None:
        for module, choice in made.items():
            choices = vars(module).get(_ATTRIBUTE, _Choices())
            choices.temporary = [each for each in choices.temporary if each is not choice]
            if not (choices.lasting or choices.temporary):
                vars(module).pop(_ATTRIBUTE, None)

    return take_back


def make_lasting(model: nn.Module) -> None:
    """Let the latest choice replace all others for good."""
    for module in model.modules():
        if choices := vars(module).get(_ATTRIBUTE):
            choices.lasting, choices.temporary = choices.temporary[-1:], []


def chosen_backend(model: nn.Module) -> Backend | None:
    """The backend that a model was given as a whole, if any."""
    return next((choice.backend for choice in _latest(model.modules())), None)


def backend_for_call(qnode: object, own: Backend, own_device: Backend) -> Backend:
    """That of the innermost running module which was given one, unless a module holds the QNode."""
    choices = list(_latest(running_modules())) if _Choices.alive else []
    if not choices or any(qnode in choice.held for choice in choices):
        return own
    return choices[0].backend or own_device


def _latest(modules: Iterator[nn.Module]) -> Iterator[_Choice]:
    for module in modules:
        if choices := vars(module).get(_ATTRIBUTE):
            yield from (choices.temporary or choices.lasting)[-1:]
