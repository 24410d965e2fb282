"""Evaluating a plan's expression nodes inside a kernel, for a tile of rows, and their gradients.

Nodes are float64 in either precision, so that a large multiple of an input loses nothing.
"""

import numpy as np

from qtorch.ir import operations
from qtorch.simulator.simd import bytecode as bc
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Pointer, load, offset, pointer, store, total
from qtorch.simulator.simd.scalar_operations import opcode, scalar_slopes, scalar_value

_CONSTANT, _LEAF = opcode(operations.CONSTANT), opcode(operations.LEAF)
# These four have vector instructions, so they take all lanes at once. The others go lane by lane.
_ADD, _SUB = opcode(operations.ADD), opcode(operations.SUB)
_MUL, _DIV = opcode(operations.MUL), opcode(operations.DIV)
_SINGLE = np.float32(0)


@inner
def evaluate(
    code: Pointer, call: Pointer, values: Pointer, per_row: bool, row: int, copy: int
) -> None:
    """Evaluate the nodes that all rows share or, if `per_row`, those of the tile from `row` on.

    Padding lanes, past the end of the batch, repeat the last row.
    """
    shared = code[bc.SHARED_NODES]
    first, end = (shared, code[bc.NODES]) if per_row else (0, shared)
    for index in range(first, end):
        node, at = code[bc.NODE_TABLE] + bc.NODE_LENGTH * index, LANES * index
        op, a, b = code[node], code[node + 1], code[node + 2]
        if op == _CONSTANT:
            store(values, at, np.int64(a).view(np.float64))
        elif op == _LEAF:
            leaf = offset(call, bc.FIRST_LEAF + bc.LEAF_LENGTH * a)
            address = call[bc.FIRST_LEAF + bc.LEAF_LENGTH * call[bc.LEAVES] + a]
            doubles, singles = pointer(address, 0.0), pointer(address, _SINGLE)
            start, stride = copy * leaf[bc.COPY_STRIDE] + b, leaf[bc.ROW_STRIDE]
            is_double = leaf[bc.IS_DOUBLE]
            if not per_row:
                store(values, at, doubles[start] if is_double else singles[start])
                continue
            for lane in range(LANES):
                place = start + min(row + lane, call[bc.ROWS] - 1) * stride
                values[at + lane] = doubles[place] if is_double else singles[place]
        elif _ADD <= op <= _DIV:
            x, y = load(values, LANES * a), load(values, LANES * b)
            result = x + y if op == _ADD else x - y if op == _SUB else x * y
            store(values, at, x / y if op == _DIV else result)
        elif per_row:
            for lane in range(LANES):
                first_value, second_value = values[LANES * a + lane], values[LANES * b + lane]
                values[at + lane] = scalar_value(op, first_value, second_value)
        else:
            store(values, at, scalar_value(op, values[LANES * a], values[LANES * b]))


@inner
def differentiate(
    code: Pointer,
    call: Pointer,
    values: Pointer,
    adjoints: Pointer,
    per_row: bool,
    row: int,
    copy: int,
) -> None:
    """`evaluate` in reverse. Each adjoint is added to its arguments' or a gradient, and zeroed."""
    shared = code[bc.SHARED_NODES]
    first, end = (shared, code[bc.NODES]) if per_row else (0, shared)
    for index in range(end - 1, first - 1, -1):
        node, at = code[bc.NODE_TABLE] + bc.NODE_LENGTH * index, LANES * index
        op, a, b = code[node], LANES * code[node + 1], LANES * code[node + 2]
        adjoint = load(adjoints, at)
        if op == _LEAF:
            number, entry = code[node + 1], code[node + 2]
            leaf = offset(call, bc.FIRST_LEAF + bc.LEAF_LENGTH * number)
            gradient = call[bc.FIRST_LEAF + (bc.LEAF_LENGTH + 1) * call[bc.LEAVES] + number]
            lanes = min(LANES, call[bc.ROWS] - row) if per_row else 1
            for lane in range(lanes if gradient else 0):
                place = copy * leaf[bc.COPY_STRIDE] + (row + lane) * leaf[bc.ROW_STRIDE] + entry
                slope = adjoints[at + lane] if per_row else total(adjoint)
                if leaf[bc.IS_DOUBLE]:
                    pointer(gradient, 0.0)[place] += slope
                else:
                    pointer(gradient, _SINGLE)[place] += slope
        elif _ADD <= op <= _DIV:
            a_grad = b_grad = adjoint
            if op == _SUB:
                b_grad = 0 - adjoint
            elif op == _MUL:
                a_grad, b_grad = adjoint * load(values, b), adjoint * load(values, a)
            elif op == _DIV:
                a_grad = adjoint / load(values, b)
                b_grad = 0 - a_grad * load(values, at)
            store(adjoints, a, load(adjoints, a) + a_grad)
            store(adjoints, b, load(adjoints, b) + b_grad)
        elif op != _CONSTANT:
            for lane in range(LANES):
                slopes = scalar_slopes(op, values[a + lane], values[b + lane], values[at + lane])
                # A branch that was not taken passes nothing on, not even a NaN.
                if slopes[0]:
                    adjoints[a + lane] += slopes[0] * adjoints[at + lane]
                if slopes[1]:
                    adjoints[b + lane] += slopes[1] * adjoints[at + lane]
        store(adjoints, at, 0)


@inner
def answers(code: Pointer, values: Pointer, lane: int) -> int:
    """A bit for each of the plan's assumptions whose node is not zero in this lane."""
    bits = 0
    for bit in range(code[bc.ASSUMPTIONS]):
        if values[LANES * code[code[bc.ASSUMPTION_TABLE] + bit] + lane] != 0:
            bits |= 1 << bit
    return bits
