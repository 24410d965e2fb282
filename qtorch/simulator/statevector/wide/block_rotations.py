"""A rotation of one block of a state, forwards and by the adjoint method of `state_loops`.

A flip's lowest bits reorder the lanes of a vector's partner. If it has no other bits, each vector
is its own partner, and one half of the arithmetic does it all.
"""

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lane_bits import load_flipped, parity, signs, store_flipped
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
from qtorch.simulator.simd.tiles import always_inline
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.gate_arithmetic import (
    Amplitude,
    Quaternion,
    in_plane,
    load_amplitude,
    rotated,
    store_amplitude,
    with_slopes,
)
from qtorch.simulator.statevector.wide import wide_bytecode as wc


@inner
def _rotate_pair(
    state: Pointer, i: int, apart: int, lanes: int, rotation: Quaternion
) -> tuple[Amplitude, Amplitude]:
    """Rotate the amplitudes at `i` and their partners, and return their old values."""
    always_inline()
    j = i ^ apart
    own = load_amplitude(state, i)
    partner = load_flipped(state, j, lanes), load_flipped(state, j + LANES, lanes)
    store_amplitude(state, i, rotated(own, partner, rotation, 1))
    if apart:
        real, imag = rotated(partner, own, rotation, -1)
        store_flipped(state, j, lanes, real)
        store_flipped(state, j + LANES, lanes, imag)
    return own, partner


@inner
def _rotate_plane(
    state: Pointer, i: int, apart: int, lanes: int, cos: Lanes, sin: Lanes
) -> tuple[Lanes, Lanes]:
    """Rotate the floats at `i` and their partners, and return their old values."""
    always_inline()
    own, partner = load(state, i), load_flipped(state, i ^ apart, lanes)
    first, second = in_plane(own, partner, cos, sin, sin)
    store(state, i, first)
    if apart:
        store_flipped(state, i ^ apart, lanes, second)
    return own, partner


@inner
def _add_slope(slopes: Pointer, axis: int, slope: Lanes) -> None:
    always_inline()
    store(slopes, LANES * axis, load(slopes, LANES * axis) + slope)


@inner
def rotate(
    code: Pointer,
    step: Pointer,
    block: int,
    state: Pointer,
    costate: Pointer,
    quaternion: Pointer,
    slopes: Pointer,
    backwards: bool,
) -> None:
    """Apply a rotation to the block at a position, or undo it and add to its slopes."""
    masks, cases = offset(code, step[wc.MASK_TABLE]), offset(code, step[bc.BASIS])
    walk, end = offset(code, step[bc.INNER_BASIS]), (1 << step[bc.INNER_DIMENSIONS]) + 1
    apart, lanes = step[bc.PARTNER] & -LANES, step[bc.PARTNER] & LANES - 1
    zero, next_case = vector(0, state), 0
    for case in range(1, (1 << step[bc.DIMENSIONS]) + 1):
        i, next_case = next_case, next_case ^ cases[trailing_zeros(case)]
        # 1 in the lanes where all controls are 1. The other lanes get the identity.
        acts, is_idle = vector(1, state), False
        for control in range(1, step[wc.MASKS]):
            mask = masks[control]
            is_idle = not (mask & LANES - 1 or parity(mask & (block | i)))
            if is_idle:
                break
            acts *= 0.5 - 0.5 * signs(mask, block | i, state)
        if is_idle:
            continue
        side = acts * signs(masks[0], block | i, state)
        cos, direction = acts * load(quaternion, 0) + (1 - acts), -1 if backwards else 1

        if step[bc.KIND] == bc.ONE_AXIS:
            axis = code[step[bc.ITEMS]]
            sin = direction * side * load(quaternion, LANES * (1 + axis))
            if not backwards:
                for k in range(1, end):
                    _rotate_plane(state, i, apart, lanes, cos, sin)
                    i ^= walk[trailing_zeros(k)]
                continue
            up = down = zero
            for k in range(1, end):
                u, v = _rotate_plane(state, i, apart, lanes, cos, sin)
                s, t = _rotate_plane(costate, i, apart, lanes, cos, sin)
                up, down = up + s * v, down + t * u
                i ^= walk[trailing_zeros(k)]
            _add_slope(slopes, axis, side * (up - down if apart else up))
            continue

        x = direction * acts * load(quaternion, LANES)
        y = direction * side * load(quaternion, 2 * LANES)
        z = direction * side * load(quaternion, 3 * LANES)
        if not backwards:
            for k in range(1, end):
                _rotate_pair(state, i, apart, lanes, (cos, x, y, z))
                i ^= walk[trailing_zeros(k)]
            continue
        found = zero, zero, zero
        for k in range(1, end):
            own, partner = _rotate_pair(state, i, apart, lanes, (cos, x, y, z))
            first, second = _rotate_pair(costate, i, apart, lanes, (cos, x, y, z))
            found = with_slopes(found, first, own, partner, 1)
            if apart:
                found = with_slopes(found, second, partner, own, -1)
            i ^= walk[trailing_zeros(k)]
        _add_slope(slopes, 0, acts * found[0])
        _add_slope(slopes, 1, side * found[1])
        _add_slope(slopes, 2, side * found[2])
