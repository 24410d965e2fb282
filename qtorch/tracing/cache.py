"""The one cache of traces, which keeps each for as long as its guards hold."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import in_backward
from qtorch.ir.traced_circuit import TracedCircuit
from qtorch.tracing.guards import Guards
from qtorch.tracing.pennylane.layout import Layout
from qtorch.tracing.symbolic import Untraceable

#: The most traces for one key, as for training and evaluation; and keys, as for batch sizes.
_MAX_VARIANTS = 4
_MAX_KEYS = 512


class Trace(NamedTuple):
    """A circuit that stands for a function while its guards hold.

    Attributes:
        sources: For each leaf after the inputs, its position among the weights and then `captured`.
        captured: The tensors that the function reads besides its arguments.
        layout: How the circuit's outputs are arranged.
        reads_length: Whether the function may have asked for the number of rows.
    """

    guards: Guards
    circuit: TracedCircuit
    sources: tuple[int, ...]
    captured: tuple[Tensor, ...]
    layout: Layout
    reads_length: bool = False

    @classmethod
    def of(
        cls,
        guards: Guards,
        circuit: TracedCircuit,
        leaves: Sequence[Tensor],
        weights: Sequence[Tensor],
        layout: Layout,
    ) -> "Trace":
        """From a circuit with its leaves, and the weights that it was traced with."""
        positions = {id(tensor): position for position, tensor in enumerate(weights)}
        captured = tuple(tensor for tensor in leaves[1:] if id(tensor) not in positions)
        positions |= {id(tensor): k for k, tensor in enumerate(captured, len(weights))}
        sources = tuple(positions[id(tensor)] for tensor in leaves[1:])
        return cls(guards, circuit, sources, captured, layout)


class TraceCache:
    """Traces, by a key that says what kind of call of which function each stands for.

    Tracing costs as much as a few plain calls. So a function that cannot be traced, or whose guards
    fail at every call, is tried ever more rarely.
    """

    def __init__(self) -> None:
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._misses: dict[Hashable, int] = {}

    def valid(self, key: Hashable) -> Iterator[Trace]:
        """The traces whose guards hold, the latest first."""
        return (trace for trace in self._traces.get(key, ()) if trace.guards.hold())

    def hit(self, key: Hashable) -> None:
        """Note that a trace has served."""
        self._misses[key] = 0

    def worth_tracing(self, key: Hashable) -> bool:
        """Note a miss, and say whether to trace this call."""
        if len(self._misses) > _MAX_KEYS:
            self._traces, self._misses = {}, {}
        misses = self._misses.get(key, 0)
        # A checkpointed call that is repeated for its backward pass must take the same route.
        if not in_backward():
            misses += 1
        self._misses[key] = misses
        return misses <= _MAX_VARIANTS or misses.bit_count() == 1

    def add(self, key: Hashable, trace: Trace) -> None:
        """Keep a new trace."""
        self._traces[key] = (trace, *self._traces.get(key, ()))[:_MAX_VARIANTS]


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
