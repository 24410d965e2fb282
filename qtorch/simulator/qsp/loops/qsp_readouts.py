"""From the angles of QSP circuits to the series of any other readout. The lanes are circuits.

The chain's α and β are evaluated at sample points and the readout is fitted to its values there,
with the tables `node_waves` and `fit_matrix` of `qtorch.maths`.
"""

from qtorch.maths.qsp import READOUTS
from qtorch.simulator.qsp.loops.qsp_chain import chain_backward, run_chain
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    always_inline,
    free,
    optimize_for_size,
    read_tile,
    thread_range,
    write_tile,
)

_REAL, _PROBABILITY = READOUTS.index("real"), READOUTS.index("probability")


@inner
def _readout(
    pair: Pointer, cosines: Pointer, sines: Pointer, length: int, direct: int, readout: int
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """The readout at one sample point, and its slopes in the quaternion's w, z, y and x."""
    optimize_for_size()
    always_inline()
    w = z = y = x = zeros = vector(0.0, pair)
    for k in range(length):
        a, b = load(pair, k * LANES), load(pair, (length + k) * LANES)
        w, z, y, x = w + a * cosines[k], z + a * sines[k], y + b * cosines[k], x + b * sines[k]
    if direct:
        if readout == _REAL:
            return w, zeros + 1.0, zeros, zeros, zeros
        if readout == _PROBABILITY:
            return w * w + y * y, w + w, zeros, y + y, zeros
        return w * w + z * z, w + w, z + z, zeros, zeros
    if readout == _PROBABILITY:
        entry = (x * y - w * z) * 2.0
        up, down = entry * 4.0, entry * -4.0
        return 1.0 - entry * entry, up * z, up * w, down * x, down * y
    entry = 1.0 - (y * y + z * z) * 2.0
    return 1.0 - entry * entry, zeros, entry * z * 8.0, entry * y * 8.0, zeros


@inner
def _dot(vectors: Pointer, numbers: Pointer, count: int) -> Lanes:
    optimize_for_size()
    always_inline()
    result = vector(0.0, vectors)
    for k in range(count):
        result += load(vectors, k * LANES) * numbers[k]
    return result


def forward(
    zero: float,
    part: int,
    parts: int,
    circuits: int,
    length: int,
    count: int,
    direct: int,
    readout: int,
    waves: int,
    fit: int,
    angles: int,
    out: int,
) -> None:
    """The `(circuits, count)` series of `(circuits, length)` angles."""
    optimize_for_size()
    size, table = length * LANES, pointer(waves, zero)
    memory, pair = allocate(4 * length + count + LANES, zero)
    cosines, sines, series = offset(pair, 2 * size), offset(pair, 3 * size), offset(pair, 4 * size)
    start, stop = thread_range(circuits, part, parts)
    for row in range(start, stop, LANES):
        read_tile(sines, pointer(angles, zero), length, row, stop)
        run_chain(pair, cosines, sines, size, 1.0 if direct else 0.5)
        for order in range(count):
            store(series, order * LANES, zero)
        for point in range(count):
            even, odd = offset(table, point * length), offset(table, (count + point) * length)
            value = _readout(pair, even, odd, length, direct, readout)[0]
            weights = offset(pointer(fit, zero), point * count)
            for order in range(count):
                store(series, order * LANES, load(series, order * LANES) + value * weights[order])
        write_tile(series, pointer(out, zero), count, row, stop)
    free(memory)


def backward(
    zero: float,
    part: int,
    parts: int,
    circuits: int,
    length: int,
    count: int,
    direct: int,
    readout: int,
    waves: int,
    fit: int,
    angles: int,
    grad: int,
    out: int,
) -> None:
    """The angles' gradient."""
    optimize_for_size()
    size, table, factor = length * LANES, pointer(waves, zero), 1.0 if direct else 0.5
    memory, pair = allocate(6 * length + count + LANES, zero)
    cosines, sines = offset(pair, 2 * size), offset(pair, 3 * size)
    pair_grad, series_grad = offset(pair, 4 * size), offset(pair, 6 * size)
    start, stop = thread_range(circuits, part, parts)
    for row in range(start, stop, LANES):
        read_tile(sines, pointer(angles, zero), length, row, stop)
        run_chain(pair, cosines, sines, size, factor)
        read_tile(series_grad, pointer(grad, zero), count, row, stop)
        for at in range(0, 2 * size, LANES):
            store(pair_grad, at, zero)
        for point in range(count):
            even, odd = offset(table, point * length), offset(table, (count + point) * length)
            _, w, z, y, x = _readout(pair, even, odd, length, direct, readout)
            weight = _dot(series_grad, offset(pointer(fit, zero), point * count), count)
            w, z, y, x = w * weight, z * weight, y * weight, x * weight
            for k in range(length):
                a, b = k * LANES, size + k * LANES
                store(pair_grad, a, load(pair_grad, a) + w * even[k] + z * odd[k])
                store(pair_grad, b, load(pair_grad, b) + y * even[k] + x * odd[k])
        chain_backward(pair, pair_grad, cosines, sines, size, factor)
        write_tile(sines, pointer(out, zero), length, row, stop)
    free(memory)
