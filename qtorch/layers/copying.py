"""A copy of a user's model that can be run and thrown away.

`copy.deepcopy` is not enough: it refuses locks and non-leaf tensors, and it shares functions, so
that a QNode or a hook would go on using the original.
"""

import copy
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations
from torch.utils.data import DataLoader, Dataset

from qtorch._torch import without_forward_hooks
from qtorch.tracing.code_names import code_names
from qtorch.tracing.libraries import is_library

_SHARED = (
    *(type(None), int, float, complex, str, bytes, type, ModuleType, CodeType),
    *(threading.Thread, Executor, DataLoader, Dataset),
)
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_GENERATED = (torch.jit.ScriptModule, torch.fx.GraphModule)
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Copier:
    """Copies all that can be copied, and shares the rest, such as open files.

    Args:
        replace: Returns a replacement for an object, or None to copy the object as usual.
    """

    def __init__(self, replace: Callable[[object], object]) -> None:
        self._replace = replace
        self._memo: dict[int, Any] = {}
        self._originals: list[object] = []  # Kept alive, so that no other object takes their ids.

    def __call__(self, original: Any) -> Any:
        if type(original) in weakref.ProxyTypes:
            with suppress(ReferenceError):  # A method leads to the object behind a proxy.
                return weakref.proxy(self(original.__repr__.__self__))
            return original
        is_shared = isinstance(original, _SHARED) and not isinstance(original, nn.Module)
        if is_shared or type(original) is object:
            return original
        if id(original) not in self._memo:
            self._originals.append(original)
            duplicate = self._replace(original)
            self._memoise(original, self._copy(original) if duplicate is None else duplicate)
        return self._memo[id(original)]

    def _memoise(self, original: object, duplicate: object) -> Any:
        """Record a copy before its contents are copied, since they may refer back to it."""
        return self._memo.setdefault(id(original), duplicate)

    def _copy(self, original: Any) -> Any:
        kind = type(original)
        is_parameter = isinstance(original, nn.Parameter) or nn.parameter.is_lazy(original)
        if isinstance(original, Tensor) and not is_parameter:
            with torch.enable_grad():  # The clone is no leaf, so the model may change it in place.
                return original.detach().requires_grad_(original.requires_grad).clone()
        if kind is tuple:
            return tuple(map(self, original))
        if kind in _LOCKS:
            return _LOCKS[kind]()
        if kind is weakref.ref:
            return original if original() is None else weakref.ref(self(original()))
        if kind is FunctionType:
            return self._function(original)
        if kind is MethodType:
            return MethodType(self(original.__func__), self(original.__self__))
        if kind is BuiltinMethodType and not isinstance(original.__self__, _SHARED):
            return getattr(self(original.__self__), original.__name__, original)
        if isinstance(original, _PARALLEL):  # A copied wrapper would wait for the other ranks.
            return self(original.module)
        # Not by a module's own __deepcopy__, which may share its layers with the original.
        if isinstance(original, nn.Module) and not isinstance(original, _GENERATED):
            return self._module(original)
        # Such a copy would close the original's file or connection when it is thrown away.
        if hasattr(kind, "__del__") or _is_lightning(original, "Trainer"):
            return original
        has_own_way = hasattr(kind, "__deepcopy__")
        return self._deep_copy(original) if has_own_way else self._rebuilt(original)

    def _deep_copy(self, original: object) -> object:
        known = len(self._memo)
        try:
            return copy.deepcopy(original, self._memo)
        except Exception:  # For example, a PennyLane operator whose angle is a non-leaf tensor.
            for unfinished in list(self._memo)[known:]:
                del self._memo[unfinished]
            return self._rebuilt(original)

    def _module(self, original: nn.Module) -> nn.Module:
        duplicate = self._memoise(original, object.__new__(type(original)))
        # Skip a user's `__getstate__`, which may drop unpicklable attributes that a call needs.
        kinds: Any = type_before_parametrizations(original).__mro__
        base = next(kind for kind in kinds if kind.__module__.startswith(("torch.", "qtorch.")))
        base.__setstate__(duplicate, self(without_forward_hooks(base.__getstate__(original))))
        if _is_lightning(original, "LightningModule"):
            duplicate.log = duplicate.log_dict = lambda *_, **__: None
        return duplicate

    def _function(self, original: FunctionType) -> FunctionType:
        """A function that reads copies of its closure, and of the globals that its code names."""
        code, space, cells = original.__code__, original.__globals__, original.__closure__ or ()
        # A library's globals are shared, but its wrappers' closures may hold the user's objects.
        if is_library(space.get("__name__")):
            if not cells:
                return original
            names, new_space = set(), space
        else:
            names, new_space = space.keys() & code_names(code).globals, dict(space)
        new_cells = tuple(CellType() for _ in cells)
        duplicate = self._memoise(original, FunctionType(code, new_space, None, None, new_cells))
        for name in ("__name__", "__defaults__", "__kwdefaults__", "__dict__"):
            setattr(duplicate, name, self(getattr(original, name)))
        new_space.update({name: self(space[name]) for name in names})
        for new, old in zip(new_cells, cells, strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                new.cell_contents = self(old.cell_contents)
        return duplicate

    def _rebuilt(self, original: object) -> object:
        """A copy by the protocol of pickle, or the original if that refuses it."""
        try:
            recipe = original.__reduce_ex__(4)
        except Exception:
            return original
        if isinstance(recipe, str):
            return original
        build, arguments, *optional = recipe
        state, items, entries = (*optional, None, None, None)[:3]
        duplicate = self._memoise(original, build(*map(self, arguments)))
        if state is not None and hasattr(type(duplicate), "__setstate__"):
            duplicate.__setstate__(self(state))
        elif state is not None:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            for name, value in (dict(attributes or {}) | slots).items():
                object.__setattr__(duplicate, name, self(value))
        # Listed first, since another thread may be adding to them.
        for item in list(items or ()):
            duplicate.append(self(item))
        for key, value in list(entries or ()):
            duplicate[self(key)] = self(value)
        return duplicate


def _is_lightning(thing: object, name: str) -> bool:
    """Check the class by name, as Lightning has two sets of classes and is slow to import."""
    return any(
        kind.__name__ == name and "lightning" in kind.__module__ for kind in type(thing).__mro__
    )
