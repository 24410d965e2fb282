"""The one cache of traces, which keeps each for as long as its guards hold."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
import torch

from qtorch._torch import in_backward
from qtorch.tracing.guards import Guards
from qtorch.tracing.symbolic import Untraceable
from qtorch.tracing.trace import Trace

#: The most traces for one key, as for training and evaluation; and keys, as for batch sizes.
MAX_VARIANTS = 4
_MAX_KEYS = 512
#: A trace has paid for itself after this many calls.
_HITS_FOR_A_TRACE = 8


class Entry:
    """The traces for one kind of call of one function, the latest first.

    Tracing costs as much as a few plain calls. So a function that cannot be traced, or whose guards
    fail at nearly every call, is tried ever more rarely.

    Attributes:
        hits: How many calls a trace has served since the latest miss.
    """

    def __init__(self) -> None:
        self.traces: tuple[Trace, ...] = ()
        self.hits = self.misses = 0

    def valid(self) -> Iterator[Trace]:
        """The traces whose guards hold."""
        return (trace for trace in self.traces if trace.guards.hold())

    def worth_tracing(self) -> bool:
        """Note a miss, and say whether to trace this call."""
        # A checkpointed call that is repeated for its backward pass must take the same route.
        if not in_backward():
            forgiven, self.hits = divmod(self.hits, _HITS_FOR_A_TRACE)
            self.misses = (self.misses >> forgiven) + 1
        return self.misses <= MAX_VARIANTS or self.misses.bit_count() == 1

    def add(self, trace: Trace) -> None:
        """Keep a new trace."""
        self.traces = (trace, *self.traces)[:MAX_VARIANTS]


class TraceCache:
    """Entries, by a key that says what kind of call of which function each stands for."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}

    def __getitem__(self, key: Hashable) -> Entry:
        if (entry := self._entries.get(key)) is None:
            if len(self._entries) > _MAX_KEYS:
                self._entries = {}
            entry = self._entries[key] = Entry()
        return entry


def guard_a_call(
    roots: Iterable[object], device: torch.device
) -> tuple[Guards, Callable[[], None]]:
    """Guards on a function, and a check to make after calling it, which refuses side effects."""

    def generators() -> list[object]:
        states = [torch.get_rng_state()]
        if device.type not in ("cpu", "meta"):
            states.append(torch.get_device_module(device).get_rng_state(device))
        # PennyLane seeds its devices and templates from NumPy's.
        return [
            pickle.dumps(np.random.get_state(legacy=False)),
            *(s.numpy().tobytes() for s in states),
        ]

    guards, before = Guards(roots), generators()

    def check() -> None:
        if generators() != before:
            raise Untraceable("it draws random numbers")
        if not guards.hold():
            raise Untraceable("it changes something outside itself")

    return guards, check
