"""Finding the bare QNodes that a model holds, and those that its code only names."""

import functools
import types
from collections.abc import Iterable, Iterator

from torch import nn

from qtorch.layers.qnode import QNode, qnode
from qtorch.tracing.libraries import is_library
from qtorch.tracing.pennylane.originals import PennyLaneLayer, PennyLaneQNode
from qtorch.tracing.reachable import Reached, Reference, forward_of, reachable

#: Deeper or longer containers are a model's data, and searching them would take long.
_MAX_DEPTH, _MAX_LENGTH = 3, 10_000


def held_qnodes(model: nn.Module) -> list[PennyLaneQNode]:
    """The QNodes among a model's attributes, also inside lists, dicts and objects of the user's."""
    modules = (each for each in model.modules() if not isinstance(each, PennyLaneLayer))
    return list({id(each): each for module in modules for each in qnodes_of(module)}.values())


def qnodes_of(module: nn.Module) -> Iterator[PennyLaneQNode]:
    """The QNodes that one module holds, without those of its children."""
    attributes = (value for name, value in vars(module).items() if name != "_backend")
    return _qnodes_among(attributes, _MAX_DEPTH)


def _qnodes_among(values: Iterable[object], depth: int) -> Iterator[PennyLaneQNode]:
    for value in values:
        if isinstance(value, PennyLaneQNode):
            yield value
        elif depth and not isinstance(value, nn.Module):
            yield from _qnodes_among(_contents(value), depth - 1)


def _contents(value: object) -> Iterable[object]:
    if isinstance(value, list | tuple | dict) and len(value) <= _MAX_LENGTH:
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    is_users = not is_library(type(value).__module__)
    return list(getattr(value, "__dict__", {}).values()) if is_users else ()


def named_qnodes(model: nn.Module) -> tuple[bool, list[str]]:
    """Whether a model's `forward` may reach a `qtorch.QNode`, and the plain ones that it reaches.

    Those may be globals, or made inside `forward`.
    """
    classes = {type(module) for module in model.modules()}
    may_reach, makes_plain, plain = False, False, dict[str, None]()
    for finding in reachable(map(forward_of, classes), lambda _: True, classes, reflection=False):
        if not isinstance(finding, Reached | Reference):
            continue
        value = finding.value
        is_package = isinstance(value, types.ModuleType) and value.__name__ == "qtorch"
        if is_package or value is QNode or value is qnode or issubclass(type(value), QNode):
            may_reach = True
        elif value is PennyLaneQNode:
            makes_plain = True
        elif isinstance(value, PennyLaneQNode):
            plain[getattr(value.func, "__name__", "a global one")] = None
    # The walk matches names alone, so it also finds PennyLane's class for `qtorch.QNode`.
    if makes_plain and not may_reach:
        plain["the ones that its forward makes"] = None
    return may_reach, list(plain)
