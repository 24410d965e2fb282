"""Chebyshev series at a vector of points, and the kernels of `QSPActivation`.

A series here is `count` vectors, so each lane may have a polynomial of its own. An input is a flat
array in which `run` neighbours belong to one feature. A table holds the series for each vector of
the input. If `run` is at least `LANES`, that is one series per feature. Otherwise a vector spans
several features, and the table has one series per vector until the pattern of features repeats.
"""

import numpy as np

from qtorch.simulator.simd.functions import squash_backward, squashed
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Lanes,
    Pointer,
    load,
    offset,
    pointer,
    store,
    total,
    vector,
)
from qtorch.simulator.simd.tiles import (
    allocate,
    always_inline,
    free,
    masked_load,
    masked_store,
    optimize_for_size,
    thread_range,
)

#: Gradients are added up in partial sums of this many terms, so that rounding errors do not grow
#: with the batch.
TERMS_PER_PARTIAL_SUM = 256

#: `(features, run, entries)`, where `entries` is the number of series in the table.
TableLayout = tuple[int, int, int]


@inner
def value_at(signal: Lanes, series: Pointer, count: int, in_table: bool) -> Lanes:
    """Evaluate a series by Clenshaw's rule. Its coefficients are vectors only if `in_table`."""
    always_inline()
    optimize_for_size()

    def term(order: int) -> Lanes:
        return load(series, order * LANES) if in_table else vector(series[order], signal)

    twice, last, previous = signal + signal, term(count - 1), vector(0.0, signal)
    for order in range(count - 2, 0, -1):
        last, previous = twice * last + (term(order) - previous), last
    return signal * last + (term(0) - previous)


@inner
def series_backward(
    signal: Lanes, grad: Lanes, derivative: Pointer, sums: Pointer, size: int
) -> Lanes:
    """Add `grad` times each T_k to `sums`, and return `grad` times the derivative."""
    always_inline()
    optimize_for_size()
    twice, term, previous, result = signal + signal, grad, grad * signal, vector(0.0, signal)
    for at in range(0, size, LANES):
        store(sums, at, load(sums, at) + term)
        result += term * load(derivative, at)
        term, previous = twice * term - previous, term
    return result


@inner
def differentiate(table: Pointer, entries: int, count: int) -> None:
    """Replace each series with its derivative's."""
    optimize_for_size()
    for start in range(0, entries * count, count):
        higher = current = vector(0.0, table)
        for order in range(count - 1, -1, -1):
            coefficient = load(table, (start + order) * LANES)
            store(table, (start + order) * LANES, current if order else current * 0.5)
            higher, current = current, higher + coefficient * (2 * order)


@inner
def broadcast(table: Pointer, series: Pointer, numbers: int, factor: float) -> None:
    """Fill a table with each coefficient, times `factor`, in every lane."""
    optimize_for_size()
    for at in range(numbers):
        store(table, at * LANES, series[at] * factor)


@inner
def reduce_lanes(target: Pointer, sums: Pointer, vectors: int, factor: float) -> None:
    """The transpose of `broadcast`, which adds to `target` and clears `sums`."""
    optimize_for_size()
    for at in range(vectors):
        target[at] += total(load(sums, at * LANES)) * factor
        store(sums, at * LANES, 0.0)


@inner
def _broadcast_or_reduce(
    table: Pointer,
    series: Pointer,
    layout: TableLayout,
    count: int,
    factor: float,
    reducing: bool,
) -> None:
    """`broadcast` or `reduce_lanes`, for a table whose lanes belong to different features."""
    optimize_for_size()
    features, run, entries = layout
    row, left = 0, run
    for entry in range(entries):
        for lane in range(LANES):
            column = offset(table, entry * count * LANES + lane)
            for order in range(count):
                if reducing:
                    series[row + order] += column[order * LANES] * factor
                    column[order * LANES] = 0
                else:
                    column[order * LANES] = series[row + order] * factor
            left -= 1
            if not left:
                row, left = row + count if row + count < features * count else 0, run


@inner
def _table(
    zero: float,
    copies: int,
    series: Pointer,
    shape: tuple[int, int, int],
    count: int,
    factor: float,
) -> tuple[int, Pointer, TableLayout]:
    """Allocate `copies` tables and fill the first. Gives the address to free, table and layout."""
    optimize_for_size()
    elements, features, run = shape
    entries = features
    if run < LANES:
        period = features * run
        entries = min(period // min(period & -period, LANES), (elements + LANES - 1) // LANES)
    memory, table = allocate(copies * entries * count, zero)
    layout = features, run, entries
    if run < LANES:
        # The flag is always false. A literal would make numba compile the function a second time.
        _broadcast_or_reduce(table, series, layout, count, factor, run >= LANES)
    else:
        broadcast(table, series, features * count, factor)
    return memory, table, layout


@inner
def _next_block(start: int, stop: int, layout: TableLayout) -> tuple[int, int]:
    """The table's entry at `start`, and the element at which the partial sums are next reduced."""
    features, run, entries = layout
    if run < LANES:
        return start // LANES % entries, min(stop, start + TERMS_PER_PARTIAL_SUM * LANES * entries)
    runs = start // run
    return runs % features, min(stop, start + TERMS_PER_PARTIAL_SUM * LANES, runs * run + run)


def forward(
    zero: float,
    part: int,
    parts: int,
    elements: int,
    features: int,
    run: int,
    count: int,
    uses_tanh: int,
    scale: int,
    series: int,
    x: int,
    out: int,
) -> None:
    """Each element's own feature's series, at the squashed element, times `scale`."""
    optimize_for_size()
    inputs, outputs, size = pointer(x, zero), pointer(out, zero), count * LANES
    shape, factor = (elements, features, run), pointer(scale, zero)[0]
    memory, table, layout = _table(zero, np.int64(1), pointer(series, zero), shape, count, factor)
    step, end = size if run < LANES else 0, layout[2] * size
    start, last = thread_range(elements, part, parts)
    while start < last:
        entry, stop = _next_block(start, last, layout)
        place = entry * size
        for at in range(start, stop, LANES):
            signal = squashed(masked_load(inputs, at, stop), uses_tanh)
            masked_store(outputs, at, stop, value_at(signal, offset(table, place), count, True))
            place = place + step if place + step < end else 0
        start = stop
    free(memory)


def backward(
    zero: float,
    part: int,
    parts: int,
    elements: int,
    features: int,
    run: int,
    count: int,
    uses_tanh: int,
    scale: int,
    series: int,
    x: int,
    grad: int,
    x_grad: int,
    series_grads: int,
) -> None:
    """The gradient of `x`, unless its address is 0, and this part's share of that of `series`."""
    optimize_for_size()
    inputs, grads, outputs = pointer(x, zero), pointer(grad, zero), pointer(x_grad, zero)
    shape, factor, size = (elements, features, run), pointer(scale, zero)[0], count * LANES
    memory, table, layout = _table(zero, np.int64(2), pointer(series, zero), shape, count, factor)
    differentiate(table, layout[2], count)
    step, end = size if run < LANES else 0, layout[2] * size
    sums, result = offset(table, end), offset(pointer(series_grads, zero), part * features * count)
    start, last = thread_range(elements, part, parts)
    while start < last:
        entry, stop = _next_block(start, last, layout)
        place = entry * size
        for at in range(start, stop, LANES):
            raw, weight = masked_load(inputs, at, stop), masked_load(grads, at, stop)
            signal = squashed(raw, uses_tanh)
            slope = series_backward(signal, weight, offset(table, place), offset(sums, place), size)
            if x_grad:
                masked_store(outputs, at, stop, squash_backward(slope, raw, signal, uses_tanh))
            place = place + step if place + step < end else 0
        if step:
            _broadcast_or_reduce(sums, result, layout, count, factor, step > 0)
        else:
            reduce_lanes(offset(result, entry * count), offset(sums, place), count, factor)
        start = stop
    free(memory)
