"""A call's arguments, split into tensors and the rest."""

from __future__ import annotations

import types
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

_PLAIN_VALUES = frozenset([type(None), bool, int, float, complex, str])
#: Such objects are often made anew for each call, and equal ones mean the same.
_EQUAL_OBJECTS = (range, np.generic, types.MethodType, qml.wires.Wires)
_ARRAYS = (np.ndarray, qml.numpy.tensor)


class Slot:
    """In a template, the kind of a place that a tensor fills."""


@dataclass(frozen=True)
class Signature:
    """A call's arguments without their tensors. Calls with equal signatures can share a trace.

    Attributes:
        template: The arguments as nested pairs of a kind and its contents.
        objects: The arguments that are neither tensors, plain containers nor plain values. The
            template holds their ids, and a trace's guards cover their contents.
    """

    template: Hashable
    objects: tuple[object, ...] = field(compare=False)

    @classmethod
    def of(
        cls, args: Sequence[object], kwargs: Mapping[str, object], inputs: Tensor | None
    ) -> tuple[Signature, list[Tensor]]:
        """The signature of a layer's arguments, and their tensors other than its `inputs`."""
        found = Arguments(tuple(args), dict(kwargs), inputs, lifts=False)
        return found.signature, found.tensors

    def bind(self, inputs: Tensor, weights: Sequence[object]) -> tuple[tuple, dict[str, Any]]:
        """The positional and the keyword arguments, with these values in the tensors' places."""
        values = [inputs, *weights]

        def filled(template: Any) -> Any:
            kind, contents = template
            if kind in (tuple, list, dict):
                return kind(map(filled, contents))
            if kind is object:
                return self.objects[contents[0]]
            return values[contents[0]] if kind is Slot else contents

        return filled(self.template)


class Arguments:
    """One call's arguments, taken apart.

    Args:
        args: The positional arguments.
        kwargs: The keyword arguments.
        inputs: A layer's batch, which is not among the `tensors`.
        lifts: Whether Python's floats and NumPy's arrays count as tensors, so that one trace may
            serve all their values.

    Attributes:
        tensors: In the order of their places.
        given: What each of the tensors was before it was lifted.
    """

    __slots__ = ("_inputs", "_lifts", "args", "given", "kwargs", "objects", "template", "tensors")

    def __init__(
        self, args: tuple, kwargs: dict[str, Any], inputs: Tensor | None = None, lifts: bool = True
    ) -> None:
        self.args, self.kwargs, self._inputs, self._lifts = args, kwargs, inputs, lifts
        self.tensors: list[Tensor] = []
        self.given: list[object] = []
        self.objects: list[object] = []
        positional = tuple, tuple(map(self._template, args))
        self.template = tuple, (positional, self._template(kwargs) if kwargs else (dict, ()))

    @property
    def signature(self) -> Signature:
        """All but the tensors."""
        return Signature(self.template, tuple(self.objects))

    def _template(self, value: Any) -> tuple[type, Hashable]:
        kind = type(value)
        if isinstance(value, Tensor):
            return (
                (Slot, (0, Tensor)) if value is self._inputs else self._slot(value, value, Tensor)
            )
        if self._lifts and (lifted := _lifted(value)) is not None:
            return self._slot(lifted, value, kind)
        if kind in _PLAIN_VALUES:
            return kind, value
        if kind is tuple or kind is list:
            return kind, tuple(map(self._template, value))
        if kind is dict:
            return dict, tuple(map(self._template, value.items()))
        self.objects.append(value)
        is_equal_to_others = isinstance(value, _EQUAL_OBJECTS) or _is_plain_operator(value)
        identity: Any = len(self.objects) - 1, kind, value if is_equal_to_others else id(value)
        return object, identity

    def _slot(self, tensor: Tensor, given: object, kind: type) -> tuple[type, Hashable]:
        self.tensors.append(tensor)
        self.given.append(given)
        return Slot, (len(self.tensors), kind)


def _lifted(value: Any) -> Tensor | None:
    """A copy of a float, a list of floats or an array of numbers, as a tensor."""
    kind = type(value)
    if kind in _PLAIN_VALUES and kind is not float:
        return None
    if kind is list or kind is tuple:
        is_numbers = bool(value) and all(isinstance(each, float) for each in value)
    elif kind in _ARRAYS:
        is_numbers = value.dtype.isnative and value.dtype.char in "?bBhilqfdFD"
    else:
        is_numbers = kind in (float, np.float64, np.float32)
    return torch.from_numpy(np.array(value, order="C")) if is_numbers else None


def _is_plain_operator(value: object) -> bool:
    """Whether it is an operator without parameters, such as `qml.Z(0) @ qml.Z(1)`."""
    if not isinstance(value, qml.operation.Operator):
        return False
    # A Hamiltonian would count the parameters of all its terms, where the first already has one.
    return not any(each.num_params for each in getattr(value, "operands", [value]))
