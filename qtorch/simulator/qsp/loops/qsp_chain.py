"""From the angles of half-angle QSP circuits to the series of Re P. The lanes are circuits.

`qtorch.maths.qsp` derives what is computed: the amplitudes α and β that a chain of rotations gives
to |0> and |1>, as series in exp(iθ). An RZ(θ) only moves β's coefficients up by one place, so here
β grows downwards in memory and nothing is moved.
"""

from qtorch.simulator.simd.functions import cosine_and_sine
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import (
    allocate,
    free,
    optimize_for_size,
    read_tile,
    thread_range,
    write_tile,
)


@inner
def run_chain(pair: Pointer, cosines: Pointer, sines: Pointer, size: int, factor: float) -> None:
    """Put α and then β in `pair`, each `size` numbers long.

    `sines` arrives holding the angles, and `factor` times each is half of its RY's angle.
    """
    optimize_for_size()
    for at in range(0, size, LANES):
        cosine, sine = cosine_and_sine(load(sines, at) * factor)
        store(cosines, at, cosine)
        store(sines, at, sine)
        store(pair, at, 0.0)
        store(pair, size + at, 0.0)
    store(pair, 0, 1.0)
    for at in range(size - LANES, -1, -LANES):
        cosine, sine, beta = load(cosines, at), load(sines, at), offset(pair, size + at)
        for k in range(0, size - at, LANES):
            a, b = load(pair, k), load(beta, k)
            store(pair, k, cosine * a - sine * b)
            store(beta, k, sine * a + cosine * b)


@inner
def chain_backward(
    pair: Pointer, pair_grad: Pointer, cosines: Pointer, sines: Pointer, size: int, factor: float
) -> None:
    """Leave the angles' gradient in `sines`. Each rotation is undone, so none has to be kept."""
    optimize_for_size()
    for at in range(0, size, LANES):
        cosine, sine = load(cosines, at), load(sines, at)
        beta, beta_grad = offset(pair, size + at), offset(pair_grad, size + at)
        slope = vector(0.0, pair)
        for k in range(0, size - at, LANES):
            a, b = load(pair, k), load(beta, k)
            a_grad, b_grad = load(pair_grad, k), load(beta_grad, k)
            slope += b_grad * a - a_grad * b
            store(pair, k, cosine * a + sine * b)
            store(beta, k, cosine * b - sine * a)
            store(pair_grad, k, cosine * a_grad + sine * b_grad)
            store(beta_grad, k, cosine * b_grad - sine * a_grad)
        store(sines, at, slope * factor)


def forward(
    zero: float, part: int, parts: int, circuits: int, length: int, angles: int, out: int
) -> None:
    """The series, which has the `(circuits, length)` of the angles."""
    optimize_for_size()
    size = length * LANES
    memory, pair = allocate(4 * length + LANES, zero)
    beta, cosines, sines = offset(pair, size), offset(pair, 2 * size), offset(pair, 3 * size)
    start, stop = thread_range(circuits, part, parts)
    for row in range(start, stop, LANES):
        read_tile(sines, pointer(angles, zero), length, row, stop)
        run_chain(pair, cosines, sines, size, 0.5)
        # Re P = 2 Re(α* β), in which T_n has the products of coefficients that lie n places apart.
        for order in range(0, size, LANES):
            up = down = vector(zero, zero)
            for k in range(size - order - LANES, -1, -LANES):
                up += load(pair, k) * load(beta, k + order)
                down += load(pair, k + order) * load(beta, k)
            store(sines, order, (up + down) * 2.0 if order else up + down)
        write_tile(sines, pointer(out, zero), length, row, stop)
    free(memory)


def backward(
    zero: float, part: int, parts: int, circuits: int, length: int, angles: int, grad: int, out: int
) -> None:
    """The angles' gradient."""
    optimize_for_size()
    size = length * LANES
    memory, pair = allocate(8 * length + LANES, zero)
    cosines, sines = offset(pair, 2 * size), offset(pair, 3 * size)
    pair_grad, series_grad = offset(pair, 4 * size), offset(pair, 7 * size)
    start, stop = thread_range(circuits, part, parts)
    for row in range(start, stop, LANES):
        read_tile(sines, pointer(angles, zero), length, row, stop)
        run_chain(pair, cosines, sines, size, 0.5)
        read_tile(series_grad, pointer(grad, zero), length, row, stop)
        # Mirrored about order 0, so that a difference of places indexes it.
        for order in range(LANES, size, LANES):
            store(series_grad, -order, load(series_grad, order))
        for at in range(0, size, LANES):
            a_grad = b_grad = vector(zero, zero)
            for k in range(0, size, LANES):
                weight = load(series_grad, k - at)
                a_grad += weight * load(pair, size + k)
                b_grad += weight * load(pair, k)
            store(pair_grad, at, a_grad * 2.0)
            store(pair_grad, size + at, b_grad * 2.0)
        chain_backward(pair, pair_grad, cosines, sines, size, 0.5)
        write_tile(sines, pointer(out, zero), length, row, stop)
    free(memory)
