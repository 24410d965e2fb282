"""The density kernel: every tile of rows through a list of sparse matrices, or back."""

import numpy as np

from qtorch.simulator.density import density_bytecode as dc
from qtorch.simulator.simd import bytecode as bc
from qtorch.simulator.simd import node_loops
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import always_inline, free, keep_compact, malloc


@inner
def _term(own: Pointer, k: int, source: Pointer, values: Pointer) -> tuple[Pointer, Lanes]:
    """Where a pass's term reads, and its entry of the matrix."""
    always_inline()
    term = offset(own, dc.TERMS + 3 * k)
    entry = load(values, LANES * term[1]) * np.int64(term[2]).view(np.float64)
    return offset(source, term[0]), vector(entry, source)


@inner
def _add_to_adjoint(own: Pointer, k: int, adjoints: Pointer, slope: Lanes) -> None:
    always_inline()
    term = offset(own, dc.TERMS + 3 * k)
    at, factor = LANES * term[1], np.int64(term[2]).view(np.float64)
    store(adjoints, at, load(adjoints, at) + vector(slope, adjoints) * factor)


@inner
def _move(
    code: Pointer, move: Pointer, memory: Pointer, values: Pointer, adjoints: Pointer
) -> None:
    keep_compact()
    walk, end = offset(code, move[dc.INNER_TABLE]), 2 * move[dc.INNER]
    for outer in range(move[dc.OUTER_TABLE], move[dc.OUTER_TABLE] + 2 * move[dc.OUTER], 2):
        source = offset(memory, move[dc.READ] + code[outer])
        for number in range(move[dc.PASSES]):
            own = offset(code, move[dc.PASS_TABLE] + dc.PASS_LENGTH * number)
            row, adds = code[outer + 1] + own[dc.TARGET], own[dc.ADDS]
            target = offset(memory, move[dc.WRITE] + row)
            (p, a), (q, b) = _term(own, 0, source, values), _term(own, 1, source, values)
            (r, c), (s, d) = _term(own, 2, source, values), _term(own, 3, source, values)
            if move[dc.STATE] < 0:
                for k in range(0, end, 2):
                    i, j = walk[k], walk[k + 1]
                    found = a * load(p, i) + b * load(q, i) + c * load(r, i) + d * load(s, i)
                    store(target, j, found + load(target, j) if adds else found)
                continue
            state = offset(memory, move[dc.STATE] + row)
            by_a = by_b = by_c = by_d = vector(0, memory)
            for k in range(0, end, 2):
                i, j = walk[k], walk[k + 1]
                w, x, y, z, before = load(p, i), load(q, i), load(r, i), load(s, i), load(state, j)
                found = a * w + b * x + c * y + d * z
                store(target, j, found + load(target, j) if adds else found)
                by_a, by_b = by_a + w * before, by_b + x * before
                by_c, by_d = by_c + y * before, by_d + z * before
            _add_to_adjoint(own, 0, adjoints, by_a)
            _add_to_adjoint(own, 1, adjoints, by_b)
            _add_to_adjoint(own, 2, adjoints, by_c)
            _add_to_adjoint(own, 3, adjoints, by_d)


def density_sweep(
    zero: float, code_at: int, call_at: int, backwards: int, first_job: int, end: int
) -> int:
    """Run some jobs, and give a bit for each assumption's answer. See `state_sweep`."""
    keep_compact()
    code, call = pointer(code_at, 0), pointer(call_at, 0)
    direction = offset(code, dc.BACKWARD if backwards else dc.FORWARD)
    nodes = LANES * code[bc.NODES]
    address = malloc(8 * (2 * nodes + direction[dc.FLOATS]) + 64)
    if not address:
        return bc.OUT_OF_MEMORY
    start = address + 63 & -64
    values, adjoints = pointer(start, 0.0), pointer(start + 8 * nodes, 0.0)
    memory = pointer(start + 16 * nodes, zero)
    result, columns = offset(memory, direction[dc.RESULT]), code[bc.COLUMNS]
    rows, copies, results = call[bc.ROWS], call[bc.COPIES], pointer(call[bc.RESULTS], zero)
    tiles, answers = (rows + LANES - 1) // LANES, 0
    store(memory, 0, 1)
    if backwards:
        for at in range(0, nodes, LANES):
            store(adjoints, at, 0)

    for copy in range(first_job // tiles, (end - 1) // tiles + 1):
        first_tile, end_tile = max(first_job - copy * tiles, 0), min(end - copy * tiles, tiles)
        # The tiles before `first_tile` and at `end_tile` stand for the shared nodes.
        for tile in range(first_tile - 1, end_tile + 1 if backwards else end_tile):
            per_row, row = first_tile <= tile < end_tile, LANES * tile
            lanes = min(LANES, rows - row) if per_row else 0
            if tile < end_tile:
                node_loops.evaluate(code, call, values, per_row, row, copy)
            if per_row and backwards:
                for column in range(columns):
                    store(result, LANES * column, 0)  # Spare lanes have no gradient.
                    for lane in range(lanes):
                        at = ((row + lane) * copies + copy) * columns + column
                        result[LANES * column + lane] = results[at * call[bc.RESULTS_STEP]]
            if per_row:
                for move in range(direction[dc.MOVES]):
                    at = direction[dc.MOVE_TABLE] + dc.MOVE_LENGTH * move
                    _move(code, offset(code, at), memory, values, adjoints)
            if not backwards:
                for lane in range(lanes):
                    at = ((row + lane) * copies + copy) * columns
                    for column in range(columns):
                        results[at + column] = result[LANES * column + lane]
                    answers |= node_loops.answers(code, values, lane)
            elif tile >= first_tile:
                node_loops.differentiate(code, call, values, adjoints, per_row, row, copy)
    free(address)
    return answers
