"""From a tile's angles to the matrix of each fused rotation, and back for gradients.

Such a matrix is held as the unit quaternion (w, x, y, z), which stands for w - i(xX + yY + zZ).
"""

import math

from qtorch.simulator.simd.functions import cosine_and_sine
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Lanes,
    Pointer,
    load,
    nearest_integer,
    offset,
    store,
    vector,
)
from qtorch.simulator.statevector import state_bytecode as bc


@inner
def half_angles(code: Pointer, values: Pointer, cos_sin: Pointer, per_row: bool) -> None:
    """The cosine and the sine of half of each angle. For a tangent gate they are 1 and the half."""
    shared = code[bc.SHARED_ANGLES]
    for index in range(shared if per_row else 0, code[bc.ANGLES] if per_row else shared):
        node = code[code[bc.ANGLE_TABLE] + index]
        if node < 0:
            store(cos_sin, 2 * LANES * index, 1)
            store(cos_sin, 2 * LANES * index + LANES, load(values, LANES * ~node) * 0.5)
            continue
        # Whole periods are removed in float64. The remainder is small enough for either precision.
        periods = load(values, LANES * node) * (0.25 / math.pi)
        half = (periods - nearest_integer(periods)) * (2 * math.pi)
        cos, sin = cosine_and_sine(vector(half, cos_sin))
        store(cos_sin, 2 * LANES * index, cos)
        store(cos_sin, 2 * LANES * index + LANES, sin)


@inner
def compose(code: Pointer, cos_sin: Pointer, quaternions: Pointer, per_row: bool) -> None:
    """Multiply the rotations within each fused rotation."""
    for index in range(code[bc.STEPS]):
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        if step[bc.KIND] > bc.GENERAL or step[bc.HAS_ROWS] != per_row:
            continue
        q = offset(quaternions, 4 * LANES * index)
        for part in range(4):
            store(q, LANES * part, 1 if part == 0 else 0)  # The identity.
        for item in range(step[bc.ITEMS], step[bc.ITEMS] + 2 * step[bc.COUNT], 2):
            axis, at = code[item], 2 * LANES * code[item + 1]
            cos, sin = load(cos_sin, at), load(cos_sin, at + LANES)
            rotate_plane(q, LANES * (1 + axis), 0, cos, sin)
            rotate_plane(q, LANES * (1 + (axis + 2) % 3), LANES * (1 + (axis + 1) % 3), cos, sin)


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
            node = code[code[bc.ANGLE_TABLE] + angle]
            node = LANES * (~node if node < 0 else node)
            store(adjoints, node, load(adjoints, node) + load(g, LANES * axis))
            cos = vector(load(cos_sin, 2 * LANES * angle), g)
            sin = vector(load(cos_sin, 2 * LANES * angle + LANES), g)
            u, v = LANES * ((axis + 1) % 3), LANES * ((axis + 2) % 3)
            rotate_plane(g, u, v, 1 - 2 * sin * sin, 2 * sin * cos)
        for part in range(3):
            store(g, LANES * part, 0)


@inner
def rotate_plane(start: Pointer, u: int, v: int, cos: Lanes, sin: Lanes) -> tuple[Lanes, Lanes]:
    """Replace two vectors with (u cos + v sin, v cos - u sin), and return their old values."""
    first, second = load(start, u), load(start, v)
    store(start, u, cos * first + sin * second)
    store(start, v, cos * second - sin * first)
    return first, second
