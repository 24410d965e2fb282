"""Derivatives of the QSP layers in their inputs, of any order from the first.

A layer is linear in the Chebyshev basis of each squashed input. Along a direction, its derivative
is the same layer on the basis's derivative, times the direction. One launch gives that and its
gradients. An address of 0 marks what is not wanted.
"""

from qtorch.simulator.qsp.loops.qsp_series import TERMS_PER_PARTIAL_SUM, reduce_lanes
from qtorch.simulator.qsp.loops.qsp_slots import (
    allocate_with_angles,
    mean_factor,
    mix,
    mix_backward,
    rotations_backward,
)
from qtorch.simulator.simd.functions import squash_backward, squashed
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    always_inline,
    free,
    masked_load,
    masked_store,
    optimize_for_size,
    read_tile,
    thread_range,
    write_tile,
)


@inner
def _basis_derivatives(
    scratch: Pointer,
    raw: Lanes,
    signal: Lanes,
    factor: Lanes,
    count: int,
    order: int,
    uses_tanh: int,
) -> tuple[Pointer, Pointer]:
    """Derivative `order` of each T_k(squash(x)) times `factor`, and the next derivative.

    `scratch` must hold `2 * (count + order + 1)` vectors.
    """
    optimize_for_size()
    always_inline()
    size = (count + order + 1) * LANES
    term = factor if uses_tanh else squash_backward(factor, raw, signal, uses_tanh)
    twice, previous = signal + signal, term * signal
    older, newer = offset(scratch, size), scratch
    for at in range(0, size, LANES):
        store(newer, at, term)
        term, previous = twice * term - previous, term
    for _ in range(order + 1):
        older, newer, size = newer, older, size - LANES
        k = lower = vector(0.0, raw)
        store(newer, 0, 0.0)
        if uses_tanh:
            # The slope of T_k(tanh x) is k / 2 times T_(k-1) - T_(k+1).
            for at in range(LANES, size, LANES):
                k += 0.5
                store(newer, at, k * (load(older, at - LANES) - load(older, at + LANES)))
        else:
            # The slope of T_k is k U_(k-1), and U_k = 2 T_k + U_(k-2).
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
    uses_tanh: int,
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
    """The derivative of a layer of `qsp_slots`. If `mixes` is 0, each slot is an output."""
    optimize_for_size()
    sizes, tile = (inputs, slots, count, stages, per_edge), (slots + LANES) * LANES
    terms, angle_count = slots * count, stages * slots // 2
    extra_vectors = 4 * (slots + LANES) + terms + 2 * angle_count + 2 * (count + order + 1)
    memory, cos_sin, raw = allocate_with_angles(zero, angles, angle_count, extra_vectors)
    directions, values, grads = offset(raw, tile), offset(raw, 2 * tile), offset(raw, 3 * tile)
    sums = offset(raw, 4 * tile)
    angle_sums, unused = offset(sums, terms * LANES), offset(sums, (terms + angle_count) * LANES)
    scratch, factor = (
        offset(unused, angle_count * LANES),
        vector(mean_factor(sizes) if mixes else 1, zero),
    )
    start, stop = thread_range(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(raw, pointer(x, zero), inputs, row, stop)
        read_tile(directions, pointer(direction, zero), inputs, row, stop)
        _read_grads(grads, pointer(grad, zero), outputs, slots, row, stop)
        if mixes:
            rotations_backward(values, grads, cos_sin, unused, slots // 2, stages)
            mix_backward(grads, outputs, sizes)
        # A separate loop lets the CPU pipeline the squashes. Each result is kept in `values`, until
        # the feature's first slot overwrites it.
        for place in range(0, inputs * LANES, LANES):
            store(values, place, squashed(load(raw, place), uses_tanh))
        for feature in range(inputs):
            place = feature * LANES
            point, signal = load(raw, place), load(values, place)
            basis, slopes = _basis_derivatives(
                scratch, point, signal, factor, count, order, uses_tanh
            )
            tangent = load(directions, place)
            tangent_grad = x_slope = vector(zero, zero)
            for slot in range(feature, slots, inputs):
                coefficients, weight = (
                    offset(pointer(series, zero), slot * count),
                    load(grads, slot * LANES),
                )
                value = slope = vector(zero, zero)
                slot_sums, weighted_tangent = offset(sums, slot * count * LANES), weight * tangent
                for k in range(1, count):
                    term = load(basis, k * LANES)
                    value += term * coefficients[k]
                    slope += load(slopes, k * LANES) * coefficients[k]
                    store(
                        slot_sums, k * LANES, load(slot_sums, k * LANES) + term * weighted_tangent
                    )
                store(values, slot * LANES, value * tangent)
                tangent_grad, x_slope = tangent_grad + weight * value, x_slope + weight * slope
            store(raw, place, x_slope * tangent)
            store(directions, place, tangent_grad)
        if mixes and (out or angle_grads):
            mix(values, cos_sin, sizes)
        for source, address, width in (
            (values, out, outputs),
            (raw, x_grad, inputs),
            (directions, direction_grad, inputs),
        ):
            if address:
                write_tile(source, pointer(address, zero), width, row, stop)
        if angle_grads:
            # Only now are the values known that each angle's gradient needs.
            _read_grads(grads, pointer(grad, zero), outputs, slots, row, stop)
            rotations_backward(values, grads, cos_sin, angle_sums, slots // 2, stages)
        if row + LANES >= stop or not (row + LANES) % (TERMS_PER_PARTIAL_SUM * LANES):
            one = type(zero)(1)
            if series_grads:
                reduce_lanes(offset(pointer(series_grads, zero), part * terms), sums, terms, one)
            if angle_grads:
                reduce_lanes(
                    offset(pointer(angle_grads, zero), part * angle_count),
                    angle_sums,
                    angle_count,
                    one,
                )
    free(memory)


@inner
def _read_grads(
    grads: Pointer, matrix: Pointer, outputs: int, slots: int, row: int, stop: int
) -> None:
    optimize_for_size()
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
    uses_tanh: int,
    order: int,
    x: int,
    direction: int,
    grad: int,
    out: int,
    x_grad: int,
    direction_grad: int,
) -> None:
    """The derivative of the basis of `qsp_basis`. If `grad` is 0, no gradients are computed."""
    optimize_for_size()
    memory, tile = allocate(count + LANES + 2 * (count + order + 1), zero)
    scratch, factor = offset(tile, (count + LANES) * LANES), vector(1 / features, zero)
    start, stop = thread_range(elements, part, parts)
    following = squashed(masked_load(pointer(x, zero), start, stop), uses_tanh)
    for row in range(start, stop, LANES):
        # Squashing the next vector early lets the CPU overlap that with the work on this one.
        raw, signal = masked_load(pointer(x, zero), row, stop), following
        following = squashed(masked_load(pointer(x, zero), row + LANES, stop), uses_tanh)
        tangent = masked_load(pointer(direction, zero), row, stop)
        terms, slopes = _basis_derivatives(scratch, raw, signal, factor, count, order, uses_tanh)
        if grad:
            read_tile(tile, pointer(grad, zero), count, row, stop)
        tangent_grad = x_slope = vector(zero, zero)
        for at in range(0, count * LANES, LANES):
            weight, term = load(tile, at), load(terms, at)
            tangent_grad, x_slope = (
                tangent_grad + weight * term,
                x_slope + weight * load(slopes, at),
            )
            store(tile, at, term * tangent)
        if out:
            write_tile(tile, pointer(out, zero), count, row, stop)
        if x_grad:
            masked_store(pointer(x_grad, zero), row, stop, x_slope * tangent)
        if direction_grad:
            masked_store(pointer(direction_grad, zero), row, stop, tangent_grad)
    free(memory)
