"""From a tile's angles to the matrix of each fused rotation, and back for gradients.

Such a matrix is held as the unit quaternion (w, x, y, z), which stands for w - i(xX + yY + zZ).
It is worked out in float64, and rounded once to the precision of the state.
"""

import math

from qtorch.simulator.simd.functions import cosine_and_sine
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Lanes,
    Pointer,
    load,
    offset,
    store,
    total,
    vector,
)
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.gate_arithmetic import in_plane

#: Past this, removing whole periods by a float64 π would cost an angle its twelfth digit.
_LARGE_ANGLE = 1e4


@inner
def half_angles(code: Pointer, values: Pointer, cos_sin: Pointer, per_row: bool) -> None:
    """The cosine and the sine of half of each angle. For a tangent gate they are 1 and the half."""
    shared, table = code[bc.SHARED_ANGLES], offset(code, code[bc.ANGLE_TABLE])
    first, end = (shared, code[bc.ANGLES]) if per_row else (0, shared)
    squares = vector(0, values)
    # A shared angle is the same in every lane, so there each lane takes another angle.
    for index in range(first, end, 1 if per_row else LANES):
        own, count = offset(cos_sin, 2 * LANES * index), min(LANES, end - index)
        if per_row:
            half = 0.5 * load(values, LANES * _node(table[index]))
        else:
            for lane in range(LANES):
                own[lane] = values[LANES * _node(table[index + min(lane, count - 1)])]
            half = 0.5 * load(own, 0)
        squares += half * half
        cos, sin = cosine_and_sine(half)
        store(own, 0, cos)
        store(own, LANES, sin)
        if not per_row:
            for lane in range(count - 1, -1, -1):  # The first angle overwrites the others' source.
                store(own, 2 * LANES * lane, own[lane])
                store(own, 2 * LANES * lane + LANES, own[LANES + lane])

    all_small = total(squares) <= _LARGE_ANGLE**2
    for index in range(first, end):
        own, node = offset(cos_sin, 2 * LANES * index), table[index]
        if node < 0:
            store(own, 0, 1)
            store(own, LANES, 0.5 * load(values, LANES * ~node))
        elif not all_small:
            for lane in range(LANES):
                angle = 0.5 * values[LANES * node + lane]
                if abs(angle) > _LARGE_ANGLE:
                    own[lane], own[LANES + lane] = math.cos(angle), math.sin(angle)


@inner
def _node(entry: int) -> int:
    """The node of an entry in the table of angles, where a tangent gate's is complemented."""
    return ~entry if entry < 0 else entry


@inner
def compose(code: Pointer, cos_sin: Pointer, quaternions: Pointer, per_row: bool) -> None:
    """Multiply the rotations within each fused rotation.

    A rounded quaternion is not quite of unit length. In a circuit that repeats a gate, that would
    shrink or grow the state steadily, so each quaternion is scaled to make up for those before it.
    """
    zero, one = vector(0, cos_sin), vector(1, cos_sin)
    squared_norm = one
    for index in range(code[bc.STEPS]):
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        if step[bc.KIND] > bc.GENERAL or step[bc.HAS_ROWS] != per_row:
            continue
        # So close to 1, this is the inverse square root.
        w = 1.5 - 0.5 * squared_norm if step[bc.ACTS_ON_ALL] else one
        x = y = z = zero
        for item in range(step[bc.ITEMS], step[bc.ITEMS] + 2 * step[bc.COUNT], 2):
            axis, at = code[item], 2 * LANES * code[item + 1]
            cos, sin = load(cos_sin, at), load(cos_sin, at + LANES)
            if axis == 0:
                (x, w), (z, y) = _rotated(x, w, cos, sin), _rotated(z, y, cos, sin)
            elif axis == 1:
                (y, w), (x, z) = _rotated(y, w, cos, sin), _rotated(x, z, cos, sin)
            else:
                (z, w), (y, x) = _rotated(z, w, cos, sin), _rotated(y, x, cos, sin)
        squared_length = zero
        for part, exact in enumerate((w, x, y, z)):
            store(quaternions, LANES * (4 * index + part), exact)
            rounded = vector(vector(exact, quaternions), cos_sin)
            squared_length += rounded * rounded
        if step[bc.ACTS_ON_ALL]:
            squared_norm *= squared_length


@inner
def compose_backward(
    code: Pointer, cos_sin: Pointer, slopes: Pointer, adjoints: Pointer, per_row: bool
) -> None:
    """`compose` and `half_angles` backwards, which leaves the slopes zero.

    A step's slopes are those for a small last rotation about X, Y and Z. Rotating that vector back
    through each rotation gives the slope of the one before.
    """
    for index in range(code[bc.STEPS]):
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        if step[bc.KIND] > bc.GENERAL or step[bc.HAS_ROWS] != per_row:
            continue
        g = offset(slopes, 3 * LANES * index)
        for item in range(step[bc.ITEMS] + 2 * step[bc.COUNT] - 2, step[bc.ITEMS] - 1, -2):
            axis, angle = code[item], code[item + 1]
            node = LANES * _node(code[code[bc.ANGLE_TABLE] + angle])
            store(adjoints, node, load(adjoints, node) + load(g, LANES * axis))
            cos, sin = load(cos_sin, 2 * LANES * angle), load(cos_sin, 2 * LANES * angle + LANES)
            u, v = LANES * ((axis + 1) % 3), LANES * ((axis + 2) % 3)
            by_u, by_v = _rotated(load(g, u), load(g, v), 1 - 2 * sin * sin, 2 * sin * cos)
            store(g, u, by_u)
            store(g, v, by_v)
        for part in range(3):
            store(g, LANES * part, 0)


@inner
def _rotated(u: Lanes, v: Lanes, cos: Lanes, sin: Lanes) -> tuple[Lanes, Lanes]:
    return in_plane(u, v, cos, sin, sin)
