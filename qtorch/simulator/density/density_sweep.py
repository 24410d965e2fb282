"""The density kernel: every tile of rows through a list of sparse matrices, or back."""

import numpy as np

from qtorch.simulator.density import density_bytecode as dc
from qtorch.simulator.simd import bytecode as bc
from qtorch.simulator.simd import node_loops
from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, offset, pointer, store, vector
from qtorch.simulator.simd.tiles import always_inline, free, malloc, optimize_for_size


@inner
def _term(row_pass: Pointer, k: int, source: Pointer, values: Pointer) -> tuple[Pointer, Lanes]:
    """Where a pass's term reads, and its entry of the matrix."""
    always_inline()
    term = offset(row_pass, dc.TERMS + 3 * k)
    entry = load(values, LANES * term[1]) * np.int64(term[2]).view(np.float64)
    return offset(source, term[0]), vector(entry, source)


@inner
def _add_to_adjoint(row_pass: Pointer, k: int, adjoints: Pointer, slope: Lanes) -> None:
    always_inline()
    term = offset(row_pass, dc.TERMS + 3 * k)
    at, factor = LANES * term[1], np.int64(term[2]).view(np.float64)
    store(adjoints, at, load(adjoints, at) + vector(slope, adjoints) * factor)


@inner
def _multiply(
    code: Pointer, product: Pointer, memory: Pointer, values: Pointer, adjoints: Pointer
) -> None:
    """Multiply a state by one step's sparse matrix. `density_bytecode` describes the fields."""
    optimize_for_size()
    inner_offsets, end = offset(code, product[dc.INNER_TABLE]), 2 * product[dc.INNER]
    for outer in range(product[dc.OUTER_TABLE], product[dc.OUTER_TABLE] + 2 * product[dc.OUTER], 2):
        source = offset(memory, product[dc.READ] + code[outer])
        for number in range(product[dc.PASSES]):
            row_pass = offset(code, product[dc.PASS_TABLE] + dc.PASS_LENGTH * number)
            row, adds = code[outer + 1] + row_pass[dc.TARGET], row_pass[dc.ADDS]
            target = offset(memory, product[dc.WRITE] + row)
            (p, a), (q, b) = _term(row_pass, 0, source, values), _term(row_pass, 1, source, values)
            (r, c), (s, d) = _term(row_pass, 2, source, values), _term(row_pass, 3, source, values)
            if product[dc.STATE] < 0:
                for k in range(0, end, 2):
                    i, j = inner_offsets[k], inner_offsets[k + 1]
                    found = a * load(p, i) + b * load(q, i) + c * load(r, i) + d * load(s, i)
                    store(target, j, found + load(target, j) if adds else found)
                continue
            state = offset(memory, product[dc.STATE] + row)
            a_grad = b_grad = c_grad = d_grad = vector(0, memory)
            for k in range(0, end, 2):
                i, j = inner_offsets[k], inner_offsets[k + 1]
                w, x, y, z, before = load(p, i), load(q, i), load(r, i), load(s, i), load(state, j)
                found = a * w + b * x + c * y + d * z
                store(target, j, found + load(target, j) if adds else found)
                a_grad, b_grad = a_grad + w * before, b_grad + x * before
                c_grad, d_grad = c_grad + y * before, d_grad + z * before
            _add_to_adjoint(row_pass, 0, adjoints, a_grad)
            _add_to_adjoint(row_pass, 1, adjoints, b_grad)
            _add_to_adjoint(row_pass, 2, adjoints, c_grad)
            _add_to_adjoint(row_pass, 3, adjoints, d_grad)


def density_sweep(
    zero: float, code_at: int, call_at: int, backwards: int, first_job: int, end: int
) -> int:
    """Run some jobs, and give a bit for each assumption's answer. See `state_sweep`."""
    optimize_for_size()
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
        # One extra iteration at each end evaluates, and then differentiates, the shared nodes.
        for tile in range(first_tile - 1, end_tile + 1 if backwards else end_tile):
            per_row, row = first_tile <= tile < end_tile, LANES * tile
            lanes = min(LANES, rows - row) if per_row else 0
            if tile < end_tile:
                node_loops.evaluate(code, call, values, per_row, row, copy)
            if per_row and backwards:
                for column in range(columns):
                    store(result, LANES * column, 0)  # Padding lanes have no gradient.
                    for lane in range(lanes):
                        at = ((row + lane) * copies + copy) * columns + column
                        result[LANES * column + lane] = results[at * call[bc.RESULTS_STEP]]
            if per_row:
                for product in range(direction[dc.PRODUCTS]):
                    at = direction[dc.PRODUCT_TABLE] + dc.PRODUCT_LENGTH * product
                    _multiply(code, offset(code, at), memory, values, adjoints)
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
