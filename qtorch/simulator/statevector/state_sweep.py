"""The state-vector kernel's entry: every tile of rows through the whole circuit, while in cache."""

from qtorch.simulator.simd import node_loops
from qtorch.simulator.simd.bytecode import (
    COLUMNS,
    COPIES,
    KEPT,
    NODES,
    OUT_OF_MEMORY,
    RESULTS,
    RESULTS_STEP,
    ROWS,
)
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Pointer, load, offset, pointer, store
from qtorch.simulator.simd.tiles import clear, free, malloc
from qtorch.simulator.statevector import rotation_loops, state_loops
from qtorch.simulator.statevector import state_bytecode as bc

_ALIGNMENT = 64


@inner
def _copy(target: Pointer, source: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        store(target, i, load(source, i))


def state_sweep(
    zero: float, code_at: int, call_at: int, backwards: int, first_job: int, end: int
) -> int:
    """Run some jobs, and give a bit for each assumption whose answer is yes.

    Job `copy * tiles + tile` is one tile of rows of one copy of the circuit. The steps before the
    first angle with rows run once a copy, as a tile of their own: before the others and, backwards,
    after them too.

    Args:
        zero: Zero, in the precision of the state.
        code_at: The address of the bytecode.
        call_at: The address of the call's table, which `simd/bytecode.py` describes.
        backwards: Whether to find gradients.
        first_job: The first job.
        end: The job after the last.
    """
    code, call = pointer(code_at, 0), pointer(call_at, 0)
    memory = malloc(code[bc.END if backwards else bc.COSTATE] + _ALIGNMENT)
    if not memory:
        return OUT_OF_MEMORY
    scratch = (memory + _ALIGNMENT) & -_ALIGNMENT
    values = pointer(scratch + code[bc.VALUES], 0.0)
    adjoints = pointer(scratch + code[bc.ADJOINTS], 0.0)
    slopes = pointer(scratch + code[bc.SLOPES], 0.0)
    cos_sin = pointer(scratch + code[bc.COS_SIN], 0.0)
    quaternions = pointer(scratch + code[bc.QUATERNIONS], zero)
    outputs = pointer(scratch + code[bc.OUTPUTS], zero)
    bins = pointer(scratch + code[bc.BINS], zero)
    state = pointer(scratch + code[bc.STATE], zero)
    start = pointer(scratch + code[bc.START], zero)
    costate = pointer(scratch + code[bc.COSTATE], zero)
    costart = pointer(scratch + code[bc.COSTART], zero)
    size, columns, shared_steps = code[bc.SIZE], code[COLUMNS], code[bc.SHARED_STEPS]
    rows, copies, results = call[ROWS], call[COPIES], pointer(call[RESULTS], zero)
    tiles, answers = (rows + LANES - 1) // LANES, 0
    if backwards:
        clear(adjoints, LANES * code[NODES])
        clear(slopes, 3 * LANES * code[bc.STEPS])

    for copy in range(first_job // tiles, (end - 1) // tiles + 1):
        first_tile, end_tile = max(first_job - copy * tiles, 0), min(end - copy * tiles, tiles)
        # One extra iteration at each end runs, and then differentiates, the shared steps.
        for tile in range(first_tile - 1, end_tile + 1 if backwards else end_tile):
            per_row, row = first_tile <= tile < end_tile, LANES * tile
            first, last = (shared_steps, code[bc.STEPS]) if per_row else (0, shared_steps)
            lanes = min(LANES, rows - row) if per_row else 0
            kept = offset(pointer(call[KEPT], zero), (copy * tiles + tile) * size)

            if tile < end_tile:
                node_loops.evaluate(code, call, values, per_row, row, copy)
                rotation_loops.half_angles(code, values, cos_sin, per_row)
                rotation_loops.compose(code, cos_sin, quaternions, per_row)
                if backwards and call[KEPT]:
                    if per_row:
                        _copy(state, kept, size)
                elif per_row or shared_steps:
                    if not per_row:
                        target = start
                    elif call[KEPT]:
                        target = kept
                    else:
                        target = state
                    if per_row and shared_steps:
                        _copy(target, start, size)
                    else:
                        clear(target, size)
                        store(target, 0, 1)
                    clear(outputs, LANES * columns)
                    state_loops.forward(
                        code, first, last, target, values, quaternions, bins, outputs
                    )

            if backwards:  # Padding lanes have no gradient.
                clear(outputs, LANES * columns)
            for lane in range(lanes):
                at = ((row + lane) * copies + copy) * columns
                for column in range(columns):
                    if backwards:
                        outputs[LANES * column + lane] = results[(at + column) * call[RESULTS_STEP]]
                    else:
                        results[at + column] = outputs[LANES * column + lane]
                answers |= node_loops.answers(code, values, lane)

            if backwards and tile < first_tile:
                if shared_steps:
                    clear(costart, size)
            elif backwards:
                # The last tile leaves `state` where all rows agree, and the shared steps follow.
                if per_row:
                    clear(costate, size)
                target = costate if per_row else costart
                state_loops.backward(
                    code, first, last, state, target, adjoints, quaternions, slopes, bins, outputs
                )
                if per_row and shared_steps:
                    for i in range(0, size, LANES):
                        store(costart, i, load(costart, i) + load(costate, i))
                rotation_loops.compose_backward(code, cos_sin, slopes, adjoints, per_row)
                node_loops.differentiate(code, call, values, adjoints, per_row, row, copy)
    free(memory)
    return answers
