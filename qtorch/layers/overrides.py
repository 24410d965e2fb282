"""The temporary backends of `use_backend`, on a layer or QNode and on its copies."""

from __future__ import annotations

import copy
import threading
from multiprocessing.context import get_spawning_popen
from typing import Any
from weakref import WeakSet

from qtorch.backends.backend import Backend

_lock = threading.RLock()


class OverrideScope:
    """One `with` block, which ends the overrides that began in it."""

    def __init__(self) -> None:
        self._overrides: WeakSet[BackendOverride] = WeakSet()

    def add(self, layer: object, own: Backend) -> None:
        """Record that a layer's present backend is temporary, and that `own` is to be restored."""
        with _lock:
            override = vars(layer).setdefault("_override", BackendOverride(layer, own))
            override.backends[self] = vars(layer)["_backend"]
            override.opened_on_layer.add(self)
            self._overrides.add(override)

    def end(self) -> None:
        """Restore the backends of the block's layers and of their copies."""
        with _lock:
            for override in list(self._overrides):
                attributes = vars(override.layer)
                # A copy that has been given a backend of its own keeps that.
                returns = self in override.opened_on_layer or override.is_temporary(
                    attributes.get("_backend")
                )
                del override.backends[self]
                if returns:
                    attributes["_backend"] = override.current
                if not override.backends:
                    attributes.pop("_override", None)
            self._overrides.clear()


class BackendOverride:
    """Stored on a layer during `use_backend`, so that deep copies of the layer are restored too.

    Attributes:
        backends: The backend of each open block. Blocks of different threads may end in any order.
        opened_on_layer: The blocks that were opened on this very layer, rather than on its
            original.
    """

    def __init__(self, layer: object, own: Backend) -> None:
        self.layer, self.own = layer, own
        self.backends: dict[OverrideScope, Backend] = {}
        self.opened_on_layer: set[OverrideScope] = set()

    @property
    def current(self) -> Backend:
        """The backend of the latest block that is still open, or else the layer's own."""
        return [self.own, *self.backends.values()][-1]

    def is_temporary(self, backend: object) -> bool:
        """Whether a backend is one of the blocks'."""
        return any(backend is each for each in self.backends.values())

    def stored(self, state: dict[str, Any]) -> dict[str, Any]:
        """A layer's state with its own backend, since a pickle can outlive the block."""
        if get_spawning_popen() is not None:  # A process spawned in the block keeps its backend.
            return state | {"_override": None}
        return state | {"_backend": self.own} if self.is_temporary(state["_backend"]) else state

    def resume(self, layer: object) -> None:
        """Put a deep copy, which was made from the `stored` state, on the block's backend."""
        with _lock:
            if layer is self.layer and self.backends:
                vars(layer)["_override"] = self
                if vars(layer)["_backend"] is self.own:
                    vars(layer)["_backend"] = self.current

    def __deepcopy__(self, memo: dict[int, object]) -> BackendOverride | None:
        with _lock:
            if not self.backends:
                return None
            duplicate = memo[id(self)] = BackendOverride(self.layer, copy.deepcopy(self.own, memo))
            duplicate.layer = copy.deepcopy(self.layer, memo)
            for block, backend in self.backends.items():
                duplicate.backends[block] = copy.deepcopy(backend, memo)
                block._overrides.add(duplicate)
            return duplicate

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()
