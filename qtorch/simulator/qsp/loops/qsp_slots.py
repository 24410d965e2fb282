"""A KAN layer that evaluates each slot's series and mixes the values. The lanes are rows.

A tile of rows goes through the squash, every slot's series and the mixing while it is in cache.
"""

from qtorch.simulator.qsp.loops.qsp_series import (
    TERMS_PER_PARTIAL_SUM,
    broadcast,
    differentiate,
    reduce_lanes,
    series_backward,
    value_at,
)
from qtorch.simulator.simd.functions import cosine_and_sine, squash_backward, squashed
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Pointer, load, offset, pointer, store, vector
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

#: `(inputs, slots, count, stages, per_edge)`, as `forward` takes them.
SlotSizes = tuple[int, int, int, int, int]


@inner
def _hadamard(values: Pointer, slots: int) -> None:
    """The Walsh-Hadamard transform in place, without its division by `slots`."""
    optimize_for_size()
    stride = LANES
    while stride < slots * LANES:
        for pair in range(0, slots * LANES // 2, LANES):
            low = pair + (pair & -stride)
            u, v = load(values, low), load(values, low + stride)
            store(values, low, u + v)
            store(values, low + stride, u - v)
        stride *= 2


@inner
def mean_factor(sizes: SlotSizes) -> float:
    """One over the number of slots that each output is a signed mean of."""
    inputs, slots, _, _, per_edge = sizes
    return 1 / (inputs if per_edge else slots)


@inner
def _evaluate(
    values: Pointer, signals: Pointer, series: Pointer, cos_sin: Pointer, sizes: SlotSizes
) -> None:
    """The mixed value of each slot. `cos_sin` holds the learned angles' cosines, then sines."""
    optimize_for_size()
    inputs, slots, count, _, _ = sizes
    feature, factor = 0, mean_factor(sizes)
    for slot in range(slots):
        own = offset(series, slot * count)
        store(
            values,
            slot * LANES,
            value_at(load(signals, feature * LANES), own, count, False) * factor,
        )
        feature = feature + 1 if feature + 1 < inputs else 0
    mix(values, cos_sin, sizes)


@inner
def mix(values: Pointer, cos_sin: Pointer, sizes: SlotSizes) -> None:
    """From the slots' values to the outputs, leaving out the `mean_factor`."""
    optimize_for_size()
    inputs, slots, _, stages, per_edge = sizes
    if per_edge:
        for output in range(slots // inputs):
            mixed = vector(0.0, values)
            for slot in range(output * inputs, output * inputs + inputs):
                mixed += load(values, slot * LANES)
            store(values, output * LANES, mixed)
        return
    _hadamard(values, slots)
    pairs = slots // 2
    for stage in range(stages):
        cosines, stride = offset(cos_sin, stage * pairs), LANES << stage
        for pair in range(pairs):
            cosine, sine = cosines[pair], cosines[stages * pairs + pair]
            low = pair * LANES + (pair * LANES & -stride)
            u, v = load(values, low), load(values, low + stride)
            store(values, low, u * cosine - v * sine)
            store(values, low + stride, u * sine + v * cosine)


@inner
def rotations_backward(
    values: Pointer, grads: Pointer, cos_sin: Pointer, sums: Pointer, pairs: int, stages: int
) -> None:
    """Undo the learned rotations on values and gradients, and add angle gradients to `sums`."""
    optimize_for_size()
    for stage in range(stages - 1, -1, -1):
        cosines, stride = offset(cos_sin, stage * pairs), LANES << stage
        for pair in range(pairs):
            cosine, sine = cosines[pair], cosines[stages * pairs + pair]
            low, at = pair * LANES + (pair * LANES & -stride), (stage * pairs + pair) * LANES
            u, v = load(values, low), load(values, low + stride)
            u_grad, v_grad = load(grads, low), load(grads, low + stride)
            store(sums, at, load(sums, at) + v_grad * u - u_grad * v)
            store(values, low, u * cosine + v * sine)
            store(values, low + stride, v * cosine - u * sine)
            store(grads, low, u_grad * cosine + v_grad * sine)
            store(grads, low + stride, v_grad * cosine - u_grad * sine)


@inner
def mix_backward(grads: Pointer, outputs: int, sizes: SlotSizes) -> None:
    """The transpose of `mix`, after `rotations_backward`."""
    optimize_for_size()
    inputs, slots, _, _, per_edge = sizes
    if not per_edge:
        _hadamard(grads, slots)
        return
    for output in range(outputs - 1, -1, -1):
        weight = load(grads, output * LANES)
        for slot in range(output * inputs, output * inputs + inputs):
            store(grads, slot * LANES, weight)


@inner
def allocate_with_angles(
    zero: float, angles: int, angle_count: int, extra_vectors: int
) -> tuple[int, Pointer, Pointer]:
    """The address to free, the angles' cosines and sines, and `extra_vectors` of scratch memory."""
    optimize_for_size()
    room = 2 * angle_count // LANES + 1
    memory, cos_sin = allocate(room + extra_vectors, zero)
    for at in range(0, angle_count, LANES):
        cosine, sine = cosine_and_sine(masked_load(pointer(angles, zero), at, angle_count))
        masked_store(cos_sin, at, angle_count, cosine)
        masked_store(offset(cos_sin, angle_count), at, angle_count, sine)
    return memory, cos_sin, offset(cos_sin, room * LANES)


def forward(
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
    series: int,
    angles: int,
    x: int,
    out: int,
) -> None:
    """`(rows, outputs)` from `(rows, inputs)`. Without learned mixing there are no `stages`."""
    optimize_for_size()
    sizes, tile = (inputs, slots, count, stages, per_edge), slots + LANES
    memory, cos_sin, signals = allocate_with_angles(zero, angles, stages * slots // 2, 2 * tile)
    values = offset(signals, tile * LANES)
    start, stop = thread_range(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(signals, pointer(x, zero), inputs, row, stop)
        for at in range(0, inputs * LANES, LANES):
            store(signals, at, squashed(load(signals, at), uses_tanh))
        _evaluate(values, signals, pointer(series, zero), cos_sin, sizes)
        write_tile(values, pointer(out, zero), outputs, row, stop)
    free(memory)


def backward(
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
    series: int,
    angles: int,
    x: int,
    grad: int,
    x_grad: int,
    series_grads: int,
    angle_grads: int,
) -> None:
    """The gradient of `x`, unless its address is 0, and this part's share of the other two."""
    optimize_for_size()
    sizes, tile = (inputs, slots, count, stages, per_edge), (slots + LANES) * LANES
    terms, angle_count = slots * count, stages * slots // 2
    extra_vectors = 4 * (slots + LANES) + 2 * terms + angle_count
    memory, cos_sin, raw = allocate_with_angles(zero, angles, angle_count, extra_vectors)
    signals, values, grads = offset(raw, tile), offset(raw, 2 * tile), offset(raw, 3 * tile)
    derivatives = offset(raw, 4 * tile)
    sums, angle_sums = offset(derivatives, terms * LANES), offset(derivatives, 2 * terms * LANES)
    factor = type(zero)(mean_factor(sizes))
    broadcast(derivatives, pointer(series, zero), terms, factor)
    differentiate(derivatives, slots, count)
    start, stop = thread_range(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(raw, pointer(x, zero), inputs, row, stop)
        for at in range(0, inputs * LANES, LANES):
            store(signals, at, squashed(load(raw, at), uses_tanh))
        read_tile(grads, pointer(grad, zero), outputs, row, stop)
        for slot in range(outputs, slots):
            store(grads, slot * LANES, zero)
        if stages:
            _evaluate(values, signals, pointer(series, zero), cos_sin, sizes)
            rotations_backward(values, grads, cos_sin, angle_sums, slots // 2, stages)
        mix_backward(grads, outputs, sizes)
        feature = 0
        for slot in range(slots):
            at, place = feature * LANES, slot * count * LANES
            signal, weight = load(signals, at), load(grads, slot * LANES)
            derivative = offset(derivatives, place)
            slope = series_backward(signal, weight, derivative, offset(sums, place), count * LANES)
            # Slots that read the same feature add up in the first of them.
            store(grads, at, slope if slot < inputs else slope + load(grads, at))
            feature = feature + 1 if feature + 1 < inputs else 0
        if x_grad:
            for at in range(0, inputs * LANES, LANES):
                slope = squash_backward(
                    load(grads, at), load(raw, at), load(signals, at), uses_tanh
                )
                store(grads, at, slope)
            write_tile(grads, pointer(x_grad, zero), inputs, row, stop)
        if row + LANES >= stop or not (row + LANES) % (TERMS_PER_PARTIAL_SUM * LANES):
            own = offset(pointer(series_grads, zero), part * terms)
            reduce_lanes(own, sums, terms, factor)
            own = offset(pointer(angle_grads, zero), part * angle_count)
            reduce_lanes(own, angle_sums, angle_count, type(zero)(1))
    free(memory)
