"""The state-vector kernel's steps on one tile of rows, forwards and by the adjoint method.

Backwards, each rotation is undone on the state ψ and on the costate λ, half the loss's gradient in
ψ. The slope for a small rotation about P after that one is Im <λ|P|ψ>. No earlier state is kept, so
memory does not grow with depth.
"""

import numpy as np

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Lanes,
    Pointer,
    load,
    offset,
    store,
    trailing_zeros,
    vector,
)
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.gate_arithmetic import (
    Amplitude,
    Quaternion,
    in_plane,
    load_amplitude,
    rotated,
    store_amplitude,
    walsh_hadamard,
    with_slopes,
)


@inner
def _rotate_pair(
    state: Pointer, i: int, j: int, rotation: Quaternion
) -> tuple[Amplitude, Amplitude]:
    """Multiply two amplitudes by a quaternion's matrix, and return their old values."""
    first, second = load_amplitude(state, i), load_amplitude(state, j)
    store_amplitude(state, i, rotated(first, second, rotation, 1))
    store_amplitude(state, j, rotated(second, first, rotation, -1))
    return first, second


@inner
def _transform_plane(
    state: Pointer, u: int, v: int, cos: Lanes, up: Lanes, down: Lanes
) -> tuple[Lanes, Lanes]:
    """Replace two vectors with (u cos + v up, v cos - u down), and return their old values.

    For a rotation, `up` and `down` are both the sine. For half of a tangent gate, one is zero.
    """
    first, second = load(state, u), load(state, v)
    new_first, new_second = in_plane(first, second, cos, up, down)
    store(state, u, new_first)
    store(state, v, new_second)
    return first, second


@inner
def forward(
    code: Pointer,
    first: int,
    last: int,
    state: Pointer,
    values: Pointer,
    quaternions: Pointer,
    bins: Pointer,
    outputs: Pointer,
) -> None:
    """Take `state` through some steps, and add what they read to `outputs`."""
    for index in range(first, last):
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        kind, i, items = step[bc.KIND], step[bc.ORIGIN], offset(code, step[bc.ITEMS])
        basis, end = offset(code, step[bc.BASIS]), (1 << step[bc.DIMENSIONS]) + 1
        q, outcome = offset(quaternions, 4 * LANES * index), 0
        if kind == bc.GENERAL:
            w, x, y, z = load(q, 0), load(q, LANES), load(q, 2 * LANES), load(q, 3 * LANES)
            partner = step[bc.PARTNER]
            for k in range(1, end):
                _rotate_pair(state, i, i ^ partner, (w, x, y, z))
                i ^= basis[trailing_zeros(k)]
        elif kind == bc.ONE_AXIS:
            cos, sin = load(q, 0), load(q, LANES * (1 + items[0]))
            a, b, c, d = (
                step[bc.PLANES],
                step[bc.PLANES + 1],
                step[bc.PLANES + 2],
                step[bc.PLANES + 3],
            )
            # Factors of 0 or 1 let tangent gates share the loop below, with no branch inside it.
            up, down = sin * int(step[bc.TANGENT_HALF] >= 0), sin * int(step[bc.TANGENT_HALF] <= 0)
            for k in range(1, end):
                _transform_plane(state, i ^ a, i ^ b, cos, up, down)
                _transform_plane(state, i ^ c, i ^ d, cos, up, down)
                i ^= basis[trailing_zeros(k)]
        elif kind == bc.PREPARE:
            for k in range(1, end):
                store(state, i, load(values, LANES * items[2 * outcome]))
                store(state, i + LANES, load(values, LANES * items[2 * outcome + 1]))
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
        elif kind == bc.AMPLITUDES:
            for k in range(1, end):
                for part in range(2):
                    store(outputs, LANES * (2 * outcome + part), load(state, i + LANES * part))
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
        else:
            others, others_end = (
                offset(code, step[bc.INNER_BASIS]),
                (1 << step[bc.INNER_DIMENSIONS]) + 1,
            )
            for k in range(1, end):
                probability, j = vector(0, values), i  # In float64, as it may have a million terms.
                for m in range(1, others_end):
                    own, other = offset(state, j), offset(state, j ^ step[bc.PARTNER])
                    probability += load(own, 0) * load(other, 0) + load(own, LANES) * load(
                        other, LANES
                    )
                    j ^= others[trailing_zeros(m)]
                store(bins, LANES * outcome, probability)
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
            walsh_hadamard(bins, step[bc.DIMENSIONS] if kind == bc.PARITIES else 0)
            for term in range(0, 3 * step[bc.COUNT], 3):
                column, factor = LANES * items[term], np.int64(items[term + 2]).view(np.float64)
                store(
                    outputs,
                    column,
                    load(outputs, column) + factor * load(bins, LANES * items[term + 1]),
                )


@inner
def backward(
    code: Pointer,
    first: int,
    last: int,
    state: Pointer,
    costate: Pointer,
    adjoints: Pointer,
    quaternions: Pointer,
    slopes: Pointer,
    bins: Pointer,
    outputs: Pointer,
) -> None:
    """Undo some steps, for the gradient in `outputs`, and add to the slopes and the adjoints."""
    for index in range(last - 1, first - 1, -1):
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        kind, i, items = step[bc.KIND], step[bc.ORIGIN], offset(code, step[bc.ITEMS])
        basis, end = offset(code, step[bc.BASIS]), (1 << step[bc.DIMENSIONS]) + 1
        q, g, outcome = offset(quaternions, 4 * LANES * index), offset(slopes, 3 * LANES * index), 0
        x_slope = y_slope = z_slope = vector(0, state)
        partner = step[bc.PARTNER]
        if kind == bc.GENERAL:
            w = load(q, 0)
            x, y, z = 0 - load(q, LANES), 0 - load(q, 2 * LANES), 0 - load(q, 3 * LANES)
            found = x_slope, y_slope, z_slope
            for k in range(1, end):
                low, high = _rotate_pair(state, i, i ^ partner, (w, x, y, z))
                colow, cohigh = _rotate_pair(costate, i, i ^ partner, (w, x, y, z))
                found = with_slopes(with_slopes(found, colow, low, high, 1), cohigh, high, low, -1)
                i ^= basis[trailing_zeros(k)]
            for part, slope in enumerate(found):
                store(g, LANES * part, load(g, LANES * part) + slope)
        elif kind == bc.ONE_AXIS:
            cos, sin = load(q, 0), 0 - load(q, LANES * (1 + items[0]))
            a, b, c, d = (
                step[bc.PLANES],
                step[bc.PLANES + 1],
                step[bc.PLANES + 2],
                step[bc.PLANES + 3],
            )
            # As in `forward`, factors of 0 or 1 keep a branch out of the loop.
            goes_up, goes_down = int(step[bc.TANGENT_HALF] >= 0), int(step[bc.TANGENT_HALF] <= 0)
            up, down = sin * goes_up, sin * goes_down
            for k in range(1, end):
                # The state takes the inverse and the costate the transpose, which are the same for
                # a rotation but not for a tangent gate.
                u, v = _transform_plane(state, i ^ a, i ^ b, cos, up, down)
                s, t = _transform_plane(costate, i ^ a, i ^ b, cos, down, up)
                x_slope, y_slope = x_slope + s * v, y_slope + t * u
                u, v = _transform_plane(state, i ^ c, i ^ d, cos, up, down)
                s, t = _transform_plane(costate, i ^ c, i ^ d, cos, down, up)
                x_slope, y_slope = x_slope + s * v, y_slope + t * u
                i ^= basis[trailing_zeros(k)]
            slope = x_slope * goes_up - y_slope * goes_down
            store(g, LANES * items[0], load(g, LANES * items[0]) + slope)
        elif kind == bc.PREPARE:
            for k in range(1, end):
                for part in range(2):
                    node = LANES * items[2 * outcome + part]
                    store(
                        adjoints, node, load(adjoints, node) + 2 * load(costate, i + LANES * part)
                    )
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
        elif kind == bc.AMPLITUDES:
            for k in range(1, end):
                for part in range(2):
                    half = 0.5 * load(outputs, LANES * (2 * outcome + part))
                    store(costate, i + LANES * part, half)
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
        else:
            for k in range(end - 1):
                store(bins, LANES * k, 0)
            for term in range(0, 3 * step[bc.COUNT], 3):
                at, factor = LANES * items[term + 1], np.int64(items[term + 2]).view(np.float64)
                store(bins, at, load(bins, at) + factor * load(outputs, LANES * items[term]))
            walsh_hadamard(bins, step[bc.DIMENSIONS] if kind == bc.PARITIES else 0)
            others, others_end = (
                offset(code, step[bc.INNER_BASIS]),
                (1 << step[bc.INNER_DIMENSIONS]) + 1,
            )
            for k in range(1, end):
                weight, j = load(bins, LANES * outcome), i
                for m in range(1, others_end):
                    own, other = offset(costate, j), offset(state, j ^ partner)
                    store(own, 0, load(own, 0) + weight * load(other, 0))
                    store(own, LANES, load(own, LANES) + weight * load(other, LANES))
                    j ^= others[trailing_zeros(m)]
                i ^= basis[trailing_zeros(k)]
                outcome ^= k & -k
