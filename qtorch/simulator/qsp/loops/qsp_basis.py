"""The Chebyshev basis of a per-edge KAN layer, whose matrix products are left to torch.

The lanes are neighbouring elements of the input. The basis is `(elements, count)`, and is divided
by the number of features, over which the layer takes a mean.
"""

from qtorch.simulator.simd.functions import squash_backward, squashed
from qtorch.simulator.simd.lanes import LANES, load, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    free,
    masked_load,
    masked_store,
    optimize_for_size,
    read_tile,
    thread_range,
    write_tile,
)


def forward(
    zero: float,
    part: int,
    parts: int,
    elements: int,
    features: int,
    count: int,
    uses_tanh: int,
    x: int,
    out: int,
) -> None:
    """T_0 to T_(count - 1) of each squashed element."""
    optimize_for_size()
    memory, tile = allocate(count + LANES, zero)
    first = vector(1 / features, zero)
    start, stop = thread_range(elements, part, parts)
    for row in range(start, stop, LANES):
        signal = squashed(masked_load(pointer(x, zero), row, stop), uses_tanh)
        twice, term, previous = signal + signal, first, first * signal
        for at in range(0, count * LANES, LANES):
            store(tile, at, term)
            term, previous = twice * term - previous, term
        write_tile(tile, pointer(out, zero), count, row, stop)
    free(memory)


def backward(
    zero: float,
    part: int,
    parts: int,
    elements: int,
    features: int,
    count: int,
    uses_tanh: int,
    x: int,
    grad: int,
    out: int,
) -> None:
    """The gradient of `x`. The slope of T_k is k U_(k-1), a polynomial of the second kind."""
    optimize_for_size()
    memory, tile = allocate(count + LANES, zero)
    first = vector(1 / features, zero)
    start, stop = thread_range(elements, part, parts)
    for row in range(start, stop, LANES):
        raw = masked_load(pointer(x, zero), row, stop)
        signal = squashed(raw, uses_tanh)
        read_tile(tile, pointer(grad, zero), count, row, stop)
        twice, term, previous = signal + signal, first, vector(zero, zero)
        slope = order = previous
        for at in range(LANES, count * LANES, LANES):
            order += 1.0
            slope += load(tile, at) * order * term
            term, previous = twice * term - previous, term
        masked_store(pointer(out, zero), row, stop, squash_backward(slope, raw, signal, uses_tanh))
    free(memory)
