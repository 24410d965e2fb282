"""The wide kernel's entry: some stages of one row's way through the circuit.

The stages are the start, each pass, and the finish. All that lasts between them is in the caller's
memory, so Python may take over between any two, and threads may share a pass by its blocks. Each
thread has scratch memory of its own, which it starts and finishes.
"""

import numpy as np

from qtorch.simulator.simd import node_loops
from qtorch.simulator.simd.bytecode import COLUMNS, COPIES, NODES, RESULTS, RESULTS_STEP, ROWS
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Pointer,
    load,
    offset,
    pointer,
    store,
    total,
    trailing_zeros,
)
from qtorch.simulator.simd.tiles import clear, optimize_for_size
from qtorch.simulator.statevector import rotation_loops
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.wide import wide_bytecode as wc
from qtorch.simulator.statevector.wide.block_readouts import read, read_backward
from qtorch.simulator.statevector.wide.block_rotations import rotate
from qtorch.simulator.statevector.wide.float_steps import NEGATED

#: The directions. A replay only finds the final state again, for a backward pass.
FORWARD, REPLAY, BACKWARD = range(3)


@inner
def _gather(block: Pointer, size: int, state: Pointer, i: int, walk: Pointer, filled: int) -> None:
    """Copy a block from position `i` on. In its own place it would crowd a few cache sets."""
    for k in range(size // LANES):
        if i < filled:
            store(block, LANES * k, load(state, i))
        else:
            store(block, LANES * k, 0)
        i ^= walk[trailing_zeros(k + 1)]


@inner
def _scatter(block: Pointer, size: int, state: Pointer, i: int, walk: Pointer, end: int) -> None:
    """The reverse of `_gather`, for the positions before `end`."""
    for k in range(size // LANES):
        if i < end:
            store(state, i, load(block, LANES * k))
        i ^= walk[trailing_zeros(k + 1)]


@inner
def _run_block(
    code: Pointer,
    scratch: int,
    number: int,
    block: int,
    state: Pointer,
    costate: Pointer,
    direction: int,
    zero: float,
) -> None:
    """Take one block of a state through one pass."""
    group = offset(code, code[wc.PASS_TABLE] + wc.PASS_LENGTH * number)
    own = pointer(scratch + code[bc.STATE], zero)
    own_costate = pointer(scratch + code[bc.COSTATE], zero)
    bins = pointer(scratch + code[bc.BINS], zero)
    statistics = pointer(scratch + code[bc.OUTPUTS], 0.0)
    quaternions = pointer(scratch + code[bc.QUATERNIONS], zero)
    slopes = pointer(scratch + code[bc.SLOPES], 0.0)
    size, walk = 1 << group[wc.BLOCK_BITS], offset(code, group[wc.BLOCK_WALK])
    backwards, filled, everything = direction == BACKWARD, group[wc.FILLED], code[bc.SIZE]
    first = 0
    for bit in range(group[wc.NUMBER_BITS]):
        first ^= code[group[wc.NUMBER_FLIPS] + bit] * (block >> bit & 1)

    _gather(own, size, state, first, walk, everything if backwards else filled)
    if backwards:
        is_new = number == code[wc.PASSES] - 1 and not code[wc.STATE_FLOATS]
        _gather(own_costate, size, costate, first, walk, 0 if is_new else everything)
    position = block * size | NEGATED
    for count in range(group[wc.END_STEP] - group[wc.FIRST_STEP]):
        index = group[wc.END_STEP] - 1 - count if backwards else group[wc.FIRST_STEP] + count
        step = offset(code, code[bc.STEP_TABLE] + bc.STEP_LENGTH * index)
        if block >= step[wc.BLOCKS]:
            continue
        wanted = offset(statistics, step[wc.FIRST_STATISTIC])
        if step[bc.KIND] <= bc.GENERAL:
            quaternion = offset(quaternions, 4 * LANES * index)
            own_slopes = offset(slopes, 3 * LANES * index)
            rotate(code, step, position, own, own_costate, quaternion, own_slopes, backwards)
        elif backwards:
            read_backward(code, step, position, own, own_costate, bins, wanted)
        elif direction == FORWARD:
            read(code, step, position, own, bins, wanted)
    if group[wc.CHANGES_STATE]:
        _scatter(own, size, state, first, walk, filled if backwards else everything)
    if backwards:
        _scatter(own_costate, size, costate, first, walk, filled)


@inner
def _prepare(code: Pointer, values: Pointer, state: Pointer) -> None:
    optimize_for_size()
    clear(state, code[code[wc.PASS_TABLE] + wc.FILLED])
    state[0], position = 1, 0
    for k in range(1 << code[wc.START_BITS] if code[wc.START_BITS] else 0):
        state[position] = values[LANES * code[code[wc.START_NODES] + k]]
        position ^= code[code[wc.START_WALK] + trailing_zeros(k + 1)]


@inner
def _prepare_backward(code: Pointer, adjoints: Pointer, costate: Pointer) -> None:
    optimize_for_size()
    position = 0
    for k in range(1 << code[wc.START_BITS] if code[wc.START_BITS] else 0):
        adjoints[LANES * code[code[wc.START_NODES] + k]] += 2 * costate[position]
        position ^= code[code[wc.START_WALK] + trailing_zeros(k + 1)]


@inner
def _between_state_and_results(
    code: Pointer, state: Pointer, results: Pointer, stride: int, backwards: bool
) -> None:
    """Copy a state to the results or, backwards, fill a costate with half of their gradient."""
    optimize_for_size()
    if backwards:  # A narrow circuit leaves some lanes out.
        clear(state, min(2 * LANES, code[bc.SIZE]))
    columns, positions = offset(code, code[wc.COLUMN_WALK]), offset(code, code[wc.POSITION_WALK])
    column, position = code[wc.FIRST_COLUMN], 0
    for k in range(1, code[wc.STATE_FLOATS] + 1):
        if backwards:
            state[position] = 0.5 * results[column * stride]
        else:
            results[column] = state[position]
        column ^= columns[trailing_zeros(k)]
        position ^= positions[trailing_zeros(k)]


@inner
def _between_statistics_and_results(
    code: Pointer, statistics: Pointer, results: Pointer, stride: int, backwards: bool
) -> None:
    """Add the statistics to the results or, backwards, the results' gradient to theirs."""
    optimize_for_size()
    are_columns, column_sum = code[wc.TERMS] < 0, 0.0
    count = code[wc.STATISTICS] if are_columns else code[wc.TERMS]
    for k in range(count):
        term = offset(code, code[wc.TERM_TABLE] + 3 * k)
        column, statistic, factor = k, k, 1.0
        if not are_columns:
            column, statistic, factor = term[0], term[1], np.int64(term[2]).view(np.float64)
        if backwards:
            statistics[statistic] += factor * results[column * stride]
            continue
        # Terms are sorted by column, so that each sum is rounded only once.
        column_sum += factor * statistics[statistic]
        if are_columns or k == count - 1 or term[3] != column:
            results[column] += column_sum
            column_sum = 0.0


def wide_sweep(
    zero: float,
    code_at: int,
    call_at: int,
    state_at: int,
    costate_at: int,
    copy: int,
    direction: int,
    scratch: int,
    first_stage: int,
    end_stage: int,
    part: int,
    parts: int,
) -> int:
    """Run some stages for a call's last row, and give a bit for each assumption that is a yes.

    Args:
        zero: Zero, in the precision of the state.
        code_at: The address of the bytecode.
        call_at: The address of the call's table, whose ROWS ends with the row that is wanted.
            Lanes past the end repeat the last row, so every lane gets that row's angles.
        state_at: The address of the state.
        costate_at: That of the costate, in a backward pass.
        copy: Which copy of the circuit to run.
        direction: One of `FORWARD`, `REPLAY` and `BACKWARD`.
        scratch: The address of this thread's scratch memory.
        first_stage: The first stage. 0 is the start.
        end_stage: The stage after the last.
        part: Which share of each pass's blocks to take. Part 0 does what is not to be shared.
        parts: How many shares there are.
    """
    optimize_for_size()
    code, call = pointer(code_at, 0), pointer(call_at, 0)
    state, costate = pointer(state_at, zero), pointer(costate_at, zero)
    values = pointer(scratch + code[bc.VALUES], 0.0)
    adjoints = pointer(scratch + code[bc.ADJOINTS], 0.0)
    slopes = pointer(scratch + code[bc.SLOPES], 0.0)
    cos_sin = pointer(scratch + code[bc.COS_SIN], 0.0)
    quaternions = pointer(scratch + code[bc.QUATERNIONS], zero)
    statistics = pointer(scratch + code[bc.OUTPUTS], 0.0)
    row, stride, passes = call[ROWS] - 1, call[RESULTS_STEP], code[wc.PASSES]
    first_result = (row * call[COPIES] + copy) * code[COLUMNS] * stride
    results, backwards = offset(pointer(call[RESULTS], zero), first_result), direction == BACKWARD

    if first_stage == 0:
        for per_row in (False, True):
            node_loops.evaluate(code, call, values, per_row, row, copy)
            rotation_loops.half_angles(code, values, cos_sin, per_row)
            rotation_loops.compose(code, cos_sin, quaternions, per_row)
        clear(statistics, code[wc.STATISTICS])
        if backwards:
            clear(adjoints, LANES * code[NODES])
            clear(slopes, 3 * LANES * code[bc.STEPS])
            _between_statistics_and_results(code, statistics, results, stride, backwards)
            if part == 0:
                _between_state_and_results(code, costate, results, stride, backwards)
        elif part == 0:
            _prepare(code, values, state)
            for column in range(code[COLUMNS] if direction == FORWARD else 0):
                results[column] = 0

    for stage in range(max(first_stage, 1), min(end_stage, passes + 1)):
        number = passes - stage if backwards else stage - 1
        blocks = 1 << code[code[wc.PASS_TABLE] + wc.PASS_LENGTH * number + wc.NUMBER_BITS]
        for block in range(blocks * part // parts, blocks * (part + 1) // parts):
            _run_block(code, scratch, number, block, state, costate, direction, zero)

    if end_stage <= passes + 1 or direction == REPLAY:
        return 0
    if not backwards:
        _between_statistics_and_results(code, statistics, results, stride, backwards)
        if part == 0:
            _between_state_and_results(code, state, results, stride, backwards)
        return node_loops.answers(code, values, 0)
    # Each lane holds a part of a slope, and the row is the first lane of its tile.
    for at in range(0, 3 * LANES * code[bc.STEPS], LANES):
        slope = total(load(slopes, at))
        store(slopes, at, 0)
        slopes[at] = slope
    if part == 0:
        _prepare_backward(code, adjoints, costate)
    for per_row in (True, False):
        rotation_loops.compose_backward(code, cos_sin, slopes, adjoints, per_row)
        node_loops.differentiate(code, call, values, adjoints, per_row, row, copy)
    return 0
