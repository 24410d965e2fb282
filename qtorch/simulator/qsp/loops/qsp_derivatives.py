"""Derivatives of the QSP layers in their inputs, of any order from the first.

A layer is linear in the Chebyshev basis of each squashed input. Along a direction, its derivative
is the same layer on the basis's derivative, times the direction. One launch gives that and its
gradients. An address of 0 marks what is not wanted.
"""

from qtorch.simulator.qsp.loops.qsp_series import TERMS_AT_ONCE, collect
from qtorch.simulator.qsp.loops.qsp_slots import mean_factor, mix, prepare, undo_turns, unmix
from qtorch.simulator.simd.functions import before_squash, squashed
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    always_inline,
    free,
    keep_compact,
    load_before,
    read_tile,
    share,
    store_before,
    write_tile,
)


@inner
def _bases(
    room: Pointer, raw: Lanes, signal: Lanes, factor: Lanes, count: int, order: int, by_tanh: int
) -> tuple[Pointer, Pointer]:
    """Derivative `order` of each T_k(squash(x)) times `factor`, and the next derivative.

    The `room` holds `2 * (count + order + 1)` vectors.
    """
    keep_compact()
    always_inline()
    size = (count + order + 1) * LANES
    term = factor if by_tanh else before_squash(factor, raw, signal, by_tanh)
    twice, previous = signal + signal, term * signal
    older, newer = offset(room, size), room
    for at in range(0, size, LANES):
        store(newer, at, term)
        term, previous = twice * term - previous, term
    for _ in range(order + 1):
        older, newer, size = newer, older, size - LANES
        k = lower = vector(0.0, raw)
        store(newer, 0, 0.0)
        if by_tanh:
            # The slope of T_k(tanh x) is k / 2 times T_(k-1) - T_(k+1).
            for at in range(LANES, size, LANES):
                k += 0.5
                store(newer, at, k * (load(older, at - LANES) - load(older, at + LANES)))
        else:
            # That of T_k is k U_(k-1), and U_k = 2 T_k + U_(k-2).
            current = load(older, 0)
            for at in range(LANES, size, LANES):
                k += 1.0
                store(newer, at, k * current)
                current, lower = load(older, at) * 2.0 + lower, current
    return older, newer


def slots(
    zero: float,
    part: int,
    parts: int,
    rows: int,
    inputs: int,
    outputs: int,
    slots: int,
    count: int,
    stages: int,
    per_edge: int,
    by_tanh: int,
    mixes: int,
    order: int,
    series: int,
    angles: int,
    x: int,
    direction: int,
    grad: int,
    out: int,
    x_grad: int,
    direction_grad: int,
    series_grads: int,
    angle_grads: int,
) -> None:
    """For the layers of `qsp_slots`. Unless it `mixes`, each slot is an output."""
    keep_compact()
    sizes, tile = (inputs, slots, count, stages, per_edge), (slots + LANES) * LANES
    terms, turning = slots * count, stages * slots // 2
    spare = 4 * (slots + LANES) + terms + 2 * turning + 2 * (count + order + 1)
    memory, turns, raw = prepare(zero, angles, turning, spare)
    moves, values, grads = offset(raw, tile), offset(raw, 2 * tile), offset(raw, 3 * tile)
    sums = offset(raw, 4 * tile)
    angle_sums, unused = offset(sums, terms * LANES), offset(sums, (terms + turning) * LANES)
    room, factor = offset(unused, turning * LANES), vector(mean_factor(sizes) if mixes else 1, zero)
    start, stop = share(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(raw, pointer(x, zero), inputs, row, stop)
        read_tile(moves, pointer(direction, zero), inputs, row, stop)
        _read_grads(grads, pointer(grad, zero), outputs, slots, row, stop)
        if mixes:
            undo_turns(values, grads, turns, unused, slots // 2, stages)
            unmix(grads, outputs, sizes)
        # In a loop of their own the squashes overlap. Each waits where its first slot's value goes.
        for place in range(0, inputs * LANES, LANES):
            store(values, place, squashed(load(raw, place), by_tanh))
        for feature in range(inputs):
            place = feature * LANES
            point, signal = load(raw, place), load(values, place)
            basis, slopes = _bases(room, point, signal, factor, count, order, by_tanh)
            move = load(moves, place)
            by_move = by_x = vector(zero, zero)
            for slot in range(feature, slots, inputs):
                own, weight = offset(pointer(series, zero), slot * count), load(grads, slot * LANES)
                value = slope = vector(zero, zero)
                own_sums, moved = offset(sums, slot * count * LANES), weight * move
                for k in range(1, count):
                    term = load(basis, k * LANES)
                    value += term * own[k]
                    slope += load(slopes, k * LANES) * own[k]
                    store(own_sums, k * LANES, load(own_sums, k * LANES) + term * moved)
                store(values, slot * LANES, value * move)
                by_move, by_x = by_move + weight * value, by_x + weight * slope
            store(raw, place, by_x * move)
            store(moves, place, by_move)
        if mixes and (out or angle_grads):
            mix(values, turns, sizes)
        for source, address, width in (
            (values, out, outputs),
            (raw, x_grad, inputs),
            (moves, direction_grad, inputs),
        ):
            if address:
                write_tile(source, pointer(address, zero), width, row, stop)
        if angle_grads:
            # Only now are the values known that each angle's gradient needs.
            _read_grads(grads, pointer(grad, zero), outputs, slots, row, stop)
            undo_turns(values, grads, turns, angle_sums, slots // 2, stages)
        if row + LANES >= stop or not (row + LANES) % (TERMS_AT_ONCE * LANES):
            one = type(zero)(1)
            if series_grads:
                collect(offset(pointer(series_grads, zero), part * terms), sums, terms, one)
            if angle_grads:
                collect(
                    offset(pointer(angle_grads, zero), part * turning), angle_sums, turning, one
                )
    free(memory)


@inner
def _read_grads(
    grads: Pointer, matrix: Pointer, outputs: int, slots: int, row: int, stop: int
) -> None:
    keep_compact()
    read_tile(grads, matrix, outputs, row, stop)
    for slot in range(outputs, slots):
        store(grads, slot * LANES, 0.0)


def basis(
    zero: float,
    part: int,
    parts: int,
    elements: int,
    features: int,
    count: int,
    by_tanh: int,
    order: int,
    x: int,
    direction: int,
    grad: int,
    out: int,
    x_grad: int,
    direction_grad: int,
) -> None:
    """For the basis of `qsp_basis`. Without its `grad` there are no gradients."""
    keep_compact()
    memory, tile = allocate(count + LANES + 2 * (count + order + 1), zero)
    room, factor = offset(tile, (count + LANES) * LANES), vector(1 / features, zero)
    start, stop = share(elements, part, parts)
    following = squashed(load_before(pointer(x, zero), start, stop), by_tanh)
    for row in range(start, stop, LANES):
        # Squashing one vector ahead overlaps with the work on this one.
        raw, signal = load_before(pointer(x, zero), row, stop), following
        following = squashed(load_before(pointer(x, zero), row + LANES, stop), by_tanh)
        move = load_before(pointer(direction, zero), row, stop)
        terms, slopes = _bases(room, raw, signal, factor, count, order, by_tanh)
        if grad:
            read_tile(tile, pointer(grad, zero), count, row, stop)
        by_move = by_x = vector(zero, zero)
        for at in range(0, count * LANES, LANES):
            weight, term = load(tile, at), load(terms, at)
            by_move, by_x = by_move + weight * term, by_x + weight * load(slopes, at)
            store(tile, at, term * move)
        if out:
            write_tile(tile, pointer(out, zero), count, row, stop)
        if x_grad:
            store_before(pointer(x_grad, zero), row, stop, by_x * move)
        if direction_grad:
            store_before(pointer(direction_grad, zero), row, stop, by_move)
    free(memory)
