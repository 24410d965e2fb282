"""A KAN layer that evaluates each slot's series and mixes the values. The lanes are rows.

A tile of rows goes through the squash, every slot's series and the mixing while it is in cache.
"""

from qtorch.simulator.qsp.loops.qsp_series import (
    TERMS_AT_ONCE,
    collect,
    differentiate,
    pull_back,
    spread,
    value_at,
)
from qtorch.simulator.simd.functions import before_squash, cosine_and_sine, squashed
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    free,
    keep_compact,
    load_before,
    read_tile,
    share,
    store_before,
    write_tile,
)

#: `(inputs, slots, count, stages, per_edge)`, as `forward` takes them.
SlotSizes = tuple[int, int, int, int, int]


@inner
def _hadamard(values: Pointer, slots: int) -> None:
    """The transform without its division by `slots`."""
    keep_compact()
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
    values: Pointer, signals: Pointer, series: Pointer, turns: Pointer, sizes: SlotSizes
) -> None:
    """The mixed value of each slot. `turns` holds the learned angles' cosines, then their sines."""
    keep_compact()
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
    mix(values, turns, sizes)


@inner
def mix(values: Pointer, turns: Pointer, sizes: SlotSizes) -> None:
    """From the slots' values to the outputs, but for the `mean_factor`."""
    keep_compact()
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
        cosines, stride = offset(turns, stage * pairs), LANES << stage
        for pair in range(pairs):
            cosine, sine = cosines[pair], cosines[stages * pairs + pair]
            low = pair * LANES + (pair * LANES & -stride)
            u, v = load(values, low), load(values, low + stride)
            store(values, low, u * cosine - v * sine)
            store(values, low + stride, u * sine + v * cosine)


@inner
def undo_turns(
    values: Pointer, grads: Pointer, turns: Pointer, sums: Pointer, pairs: int, stages: int
) -> None:
    """Take values and gradients back through the learned circuit, and add up each angle's."""
    keep_compact()
    for stage in range(stages - 1, -1, -1):
        cosines, stride = offset(turns, stage * pairs), LANES << stage
        for pair in range(pairs):
            cosine, sine = cosines[pair], cosines[stages * pairs + pair]
            low, at = pair * LANES + (pair * LANES & -stride), (stage * pairs + pair) * LANES
            u, v = load(values, low), load(values, low + stride)
            for_u, for_v = load(grads, low), load(grads, low + stride)
            store(sums, at, load(sums, at) + for_v * u - for_u * v)
            store(values, low, u * cosine + v * sine)
            store(values, low + stride, v * cosine - u * sine)
            store(grads, low, for_u * cosine + for_v * sine)
            store(grads, low + stride, for_v * cosine - for_u * sine)


@inner
def unmix(grads: Pointer, outputs: int, sizes: SlotSizes) -> None:
    """The transpose of `mix`, after `undo_turns`."""
    keep_compact()
    inputs, slots, _, _, per_edge = sizes
    if not per_edge:
        _hadamard(grads, slots)
        return
    for output in range(outputs - 1, -1, -1):
        weight = load(grads, output * LANES)
        for slot in range(output * inputs, output * inputs + inputs):
            store(grads, slot * LANES, weight)


@inner
def prepare(zero: float, angles: int, turning: int, spare: int) -> tuple[int, Pointer, Pointer]:
    """Memory with the cosines and sines of `turning` angles, and `spare` more vectors."""
    keep_compact()
    room = 2 * turning // LANES + 1
    memory, turns = allocate(room + spare, zero)
    for at in range(0, turning, LANES):
        cosine, sine = cosine_and_sine(load_before(pointer(angles, zero), at, turning))
        store_before(turns, at, turning, cosine)
        store_before(offset(turns, turning), at, turning, sine)
    return memory, turns, offset(turns, room * LANES)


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
    by_tanh: int,
    series: int,
    angles: int,
    x: int,
    out: int,
) -> None:
    """`(rows, outputs)` from `(rows, inputs)`. Without learned mixing there are no `stages`."""
    keep_compact()
    sizes, tile = (inputs, slots, count, stages, per_edge), slots + LANES
    memory, turns, signals = prepare(zero, angles, stages * slots // 2, 2 * tile)
    values = offset(signals, tile * LANES)
    start, stop = share(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(signals, pointer(x, zero), inputs, row, stop)
        for at in range(0, inputs * LANES, LANES):
            store(signals, at, squashed(load(signals, at), by_tanh))
        _evaluate(values, signals, pointer(series, zero), turns, sizes)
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
    by_tanh: int,
    series: int,
    angles: int,
    x: int,
    grad: int,
    x_grad: int,
    series_grads: int,
    angle_grads: int,
) -> None:
    """The gradient of `x`, unless its address is 0, and this part's share of the other two."""
    keep_compact()
    sizes, tile = (inputs, slots, count, stages, per_edge), (slots + LANES) * LANES
    terms, turning = slots * count, stages * slots // 2
    spare = 4 * (slots + LANES) + 2 * terms + turning
    memory, turns, raw = prepare(zero, angles, turning, spare)
    signals, values, grads = offset(raw, tile), offset(raw, 2 * tile), offset(raw, 3 * tile)
    derivatives = offset(raw, 4 * tile)
    sums, angle_sums = offset(derivatives, terms * LANES), offset(derivatives, 2 * terms * LANES)
    factor = type(zero)(mean_factor(sizes))
    spread(derivatives, pointer(series, zero), terms, factor)
    differentiate(derivatives, slots, count)
    start, stop = share(rows, part, parts)
    for row in range(start, stop, LANES):
        read_tile(raw, pointer(x, zero), inputs, row, stop)
        for at in range(0, inputs * LANES, LANES):
            store(signals, at, squashed(load(raw, at), by_tanh))
        read_tile(grads, pointer(grad, zero), outputs, row, stop)
        for slot in range(outputs, slots):
            store(grads, slot * LANES, zero)
        if stages:
            _evaluate(values, signals, pointer(series, zero), turns, sizes)
            undo_turns(values, grads, turns, angle_sums, slots // 2, stages)
        unmix(grads, outputs, sizes)
        feature = 0
        for slot in range(slots):
            at, place = feature * LANES, slot * count * LANES
            signal, weight = load(signals, at), load(grads, slot * LANES)
            derivative = offset(derivatives, place)
            slope = pull_back(signal, weight, derivative, offset(sums, place), count * LANES)
            # Slots that read the same feature add up in the first of them.
            store(grads, at, slope if slot < inputs else slope + load(grads, at))
            feature = feature + 1 if feature + 1 < inputs else 0
        if x_grad:
            for at in range(0, inputs * LANES, LANES):
                slope = before_squash(load(grads, at), load(raw, at), load(signals, at), by_tanh)
                store(grads, at, slope)
            write_tile(grads, pointer(x_grad, zero), inputs, row, stop)
        if row + LANES >= stop or not (row + LANES) % (TERMS_AT_ONCE * LANES):
            own = offset(pointer(series_grads, zero), part * terms)
            collect(own, sums, terms, factor)
            own = offset(pointer(angle_grads, zero), part * turning)
            collect(own, angle_sums, turning, type(zero)(1))
    free(memory)
