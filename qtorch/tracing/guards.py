"""Guards: the checks by which a cached trace notices a change in what its function reads."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch._torch import running_modules
from qtorch.tracing.pennylane.originals import PennyLaneLayer, PennyLaneQNode
from qtorch.tracing.pennylane.terms import is_plain_scalar
from qtorch.tracing.reachable import (
    Namespace,
    Printed,
    Reached,
    Reference,
    Terms,
    Unknown,
    reachable,
)
from qtorch.tracing.symbolic import Untraceable

#: Past these, checking would take as long as calling the function.
MAX_OBJECTS = 10_000
MAX_ENTRIES = 100_000
MAX_BYTES = 2**21
_COEFFICIENT = operator.attrgetter("scalar")


class Guards:
    """A snapshot of all that some functions can read, or `Untraceable` if any of that is unknown.

    Attributes:
        variables: The tensors whose values may change freely, since the circuit reads them anew.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.variables: list[Tensor] = []
        # The checks are held as columns, so that `map` runs them without a loop in Python.
        self._reads: list[Callable[[Any, Any], object]] = []
        self._holders: list[object] = []
        self._keys: list[object] = []
        self._objects: list[object] = []
        self._namespaces: list[Mapping[str, object]] = []
        self._summarisers: list[Callable[[Any], object]] = []
        self._summarised: list[object] = []
        self._summaries: list[object] = []
        self._object_count, self._entry_count, site = 0, 0, ""
        try:
            for finding in reachable(roots, _may_be_called):
                match finding:
                    case Reference(read, holder, key, value):
                        self._reads.append(read)
                        self._holders.append(holder)
                        self._keys.append(key)
                        self._objects.append(value)
                    case Reached(value, site):
                        self._guard_contents(value, site)
                    case Terms(terms, scalars):
                        self._guard_terms(terms, scalars)
                    case Namespace(names):
                        self._namespaces.append(names)
                        self.require_same(len, names)
                    case Printed(value):
                        self.require_same(_texts, value)
                    case Unknown(reason):
                        raise Untraceable(reason)
        except Untraceable:
            raise
        except Exception as error:  # A sparse or lazy tensor, say, which has no plain contents.
            reason = "it reads something whose changes cannot be detected"
            raise Untraceable(reason + site) from error
        self._last_names = _last_names(self._namespaces)

    def hold(self) -> bool:
        """Whether everything is as it was."""
        try:
            objects = map(operator.call, self._reads, self._holders, self._keys)
            return (
                all(map(operator.is_, objects, self._objects))
                and list(map(operator.call, self._summarisers, self._summarised)) == self._summaries
                and (not self._namespaces or _last_names(self._namespaces) == self._last_names)
            )
        except Exception:  # Something has been deleted, or can no longer be read.
            return False

    def require_same(self, summarise: Callable[[Any], object], subject: object) -> None:
        """Also require that `summarise(subject)` stays equal to what it is now."""
        self._summarisers.append(summarise)
        self._summarised.append(subject)
        self._summaries.append(summarise(subject))

    def _guard_terms(self, terms: list[Any], scalars: list[Any]) -> None:
        coefficients = list(map(_COEFFICIENT, terms))
        self.require_same(functools.partial(_has_coefficients, terms), coefficients)
        if arrays := [*scalars, *filter(is_plain_scalar, coefficients)]:
            self.require_same(_numbers, arrays)
            self.require_same(_tensor_types, [each for each in arrays if isinstance(each, Tensor)])

    def _guard_contents(self, value: object, site: str) -> None:
        self._object_count += 1
        if isinstance(value, list | set | dict):
            self._entry_count += len(value)
        if self._object_count > MAX_OBJECTS or self._entry_count > MAX_ENTRIES:
            raise Untraceable("it can read too many objects to check them for changes" + site)
        if isinstance(value, list | set | dict):
            self.require_same(functools.partial(_has_entries, value), tuple(value))
        if isinstance(value, dict):
            self.require_same(functools.partial(_has_entries, value.values()), (*value.values(),))
        if not isinstance(value, Tensor | np.ndarray | np.void):
            return
        if isinstance(value, Tensor) and _is_variable(value):
            self.variables.append(value)
            self.require_same(operator.attrgetter("shape", "dtype", "is_cpu"), value)
        elif value.nbytes > MAX_BYTES or value.dtype in (object, torch.bfloat16):
            raise Untraceable("it reads an array that is too large to check for changes" + site)
        else:
            self.require_same(_contents, value)


def _may_be_called(module: nn.Module) -> bool:
    """The model around a circuit is read but not called, or the circuit would run itself."""
    for each in module.modules():
        held = vars(each).values()
        if isinstance(each, PennyLaneLayer) or any(isinstance(one, PennyLaneQNode) for one in held):
            return False
    return not any(module is each for each in running_modules())


def _is_variable(tensor: Tensor) -> bool:
    # A subclass is a parameter or, during an export, a fake tensor that has no values.
    is_plain = type(tensor) is Tensor and tensor.is_cpu and not tensor.requires_grad
    return tensor.is_floating_point() and not is_plain


def _last_names(namespaces: list[Mapping[str, object]]) -> list[str | None]:
    """A new name comes last, so this shows it even if another was deleted meanwhile."""
    return list(map(next, map(reversed, namespaces), itertools.repeat(None)))  # type: ignore[arg-type]


def _has_entries(container: Collection[object], entries: tuple[object, ...]) -> bool:
    return len(container) == len(entries) and all(map(operator.is_, container, entries))


def _has_coefficients(terms: list[Any], coefficients: list[object]) -> bool:
    return all(map(operator.is_, map(_COEFFICIENT, terms), coefficients))


def _numbers(scalars: list[Any]) -> list[object]:
    return list(map(operator.methodcaller("tolist"), scalars))


def _tensor_types(tensors: list[Tensor]) -> list[object]:
    return list(map(operator.attrgetter("requires_grad", "dtype"), tensors))


def _texts(value: object) -> tuple[str, str, str]:
    return repr(value), str(value), format(value)


def _contents(array: Tensor | np.ndarray | np.void) -> tuple[object, ...]:
    if isinstance(array, Tensor):
        return array.requires_grad, *_contents(array.numpy(force=True))
    return array.shape, array.dtype, array.tobytes()
