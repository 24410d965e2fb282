"""How often each of the user's circuits has been called, and by which route."""

import functools
import inspect
import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from qtorch.frontend.pace import Pace

_MAX_PACES = 512


@dataclass
class Usage:
    """The calls of all QNodes and layers that share one function's source.

    Attributes:
        place: The file and the line where the function begins.
        library: The one that the circuit was written for.
        traces: How many traces have been made.
        traced: How many calls a trace has served.
        recorded: How many were recorded, and then ran on the engine.
        delegated: How many were left to that library.
        reason: Why the latest call that was not traced was not.
    """

    name: str
    place: str = ""
    library: str = "PennyLane"
    traces: int = 0
    traced: int = 0
    recorded: int = 0
    delegated: int = 0
    reason: str | None = None
    _paces: dict[Hashable, Pace] = field(default_factory=dict)

    def pace(self, kind: Hashable) -> Pace:
        """How the engine compares with the function's device, for one kind of call."""
        if len(self._paces) > _MAX_PACES:
            self._paces = {}
        return self._paces.setdefault(kind, Pace())

    @property
    def tracing_pays(self) -> bool:
        """Whether traces get used again. They do not if a new QNode is made for every call."""
        return self.traces < 32 + self.traced // 4

    def located(self, reason: str) -> str:
        """A reason that ends in a file and a line: its own, or else the function's first."""
        has_place = re.search(r" at .+:\d+$", reason)
        return (
            reason if has_place or not self.place else f"{reason}, in the function at {self.place}"
        )


USAGES: dict[tuple[str, str], Usage] = {}


def usage_of(function: object) -> Usage:
    """The record for a quantum function."""
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.isroutine(function):
        function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return usage_named(name, f"{code.co_filename}:{code.co_firstlineno}" if code else "")


def usage_named(name: str, place: str, library: str = "PennyLane") -> Usage:
    """The record for a circuit of this name and place."""
    return USAGES.setdefault((name, place), Usage(name, place, library))
