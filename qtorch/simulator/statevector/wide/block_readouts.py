"""What one block of a state adds to the statistics, and what their gradients add to its costate.

Each float is multiplied by its partner, and the products are summed into one bin for each case. For
probabilities, each lane of a bin belongs to one outcome. For Pauli words, a Walsh-Hadamard
transform of the bins gives all their signed sums at once.
"""

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lane_bits import load_flipped, parity, signs
from qtorch.simulator.simd.lanes import (
    LANES,
    Pointer,
    load,
    offset,
    store,
    total,
    trailing_zeros,
    vector,
)
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.gate_arithmetic import walsh_hadamard
from qtorch.simulator.statevector.wide import wide_bytecode as wc


@inner
def _outcome(masks: Pointer, count: int, position: int) -> int:
    outcome = 0
    for bit in range(count):
        outcome |= parity(masks[bit] & position) << bit
    return outcome


@inner
def _between_bins_and_outcomes(
    code: Pointer, step: Pointer, block: int, bins: Pointer, statistics: Pointer, backwards: bool
) -> None:
    """Add each lane of each bin to its outcome's probability or, backwards, fill it from that."""
    masks, count = offset(code, step[wc.MASK_TABLE]), step[wc.MASKS]
    cases, by_lane = offset(code, step[bc.BASIS]), offset(code, step[bc.ITEMS])
    position = block
    for case in range(1 << step[bc.DIMENSIONS]):
        outcome = _outcome(masks, count, position)
        for lane in range(LANES):
            if backwards:
                bins[LANES * case + lane] = statistics[outcome ^ by_lane[lane]]
            else:
                statistics[outcome ^ by_lane[lane]] += bins[LANES * case + lane]
        position ^= cases[trailing_zeros(case + 1)]


@inner
def read(
    code: Pointer, step: Pointer, block: int, state: Pointer, bins: Pointer, statistics: Pointer
) -> None:
    """Add the block at a position to the step's statistics."""
    cases, walk = offset(code, step[bc.BASIS]), offset(code, step[bc.INNER_BASIS])
    apart, lanes = step[bc.PARTNER] & -LANES, step[bc.PARTNER] & LANES - 1
    first = 0
    for case in range(1 << step[bc.DIMENSIONS]):
        products, i = vector(0, statistics), first  # In float64, as there may be thousands.
        for k in range(1, (1 << step[bc.INNER_DIMENSIONS]) + 1):
            products += load(state, i) * load_flipped(state, i ^ apart, lanes)
            i ^= walk[trailing_zeros(k)]
        store(bins, LANES * case, products)
        first ^= cases[trailing_zeros(case + 1)]
    if step[bc.KIND] == bc.PROBABILITIES:
        _between_bins_and_outcomes(code, step, block, bins, statistics, False)
        return
    walsh_hadamard(bins, step[bc.DIMENSIONS])
    for word in range(step[wc.MASKS]):
        mask, at = code[step[wc.MASK_TABLE] + word], LANES * code[step[bc.ITEMS] + word]
        statistics[word] += total(signs(mask, block, bins) * load(bins, at))


@inner
def read_backward(
    code: Pointer,
    step: Pointer,
    block: int,
    state: Pointer,
    costate: Pointer,
    bins: Pointer,
    statistics: Pointer,
) -> None:
    """Add to a block of the costate, given the gradients of the step's statistics."""
    if step[bc.KIND] == bc.PROBABILITIES:
        _between_bins_and_outcomes(code, step, block, bins, statistics, True)
    else:
        for case in range(1 << step[bc.DIMENSIONS]):
            store(bins, LANES * case, 0)
        for word in range(step[wc.MASKS]):
            mask, at = code[step[wc.MASK_TABLE] + word], LANES * code[step[bc.ITEMS] + word]
            store(bins, at, load(bins, at) + statistics[word] * signs(mask, block, bins))
        walsh_hadamard(bins, step[bc.DIMENSIONS])
    cases, walk = offset(code, step[bc.BASIS]), offset(code, step[bc.INNER_BASIS])
    apart, lanes = step[bc.PARTNER] & -LANES, step[bc.PARTNER] & LANES - 1
    first = 0
    for case in range(1 << step[bc.DIMENSIONS]):
        weight, i = load(bins, LANES * case), first
        for k in range(1, (1 << step[bc.INNER_DIMENSIONS]) + 1):
            store(costate, i, load(costate, i) + weight * load_flipped(state, i ^ apart, lanes))
            i ^= walk[trailing_zeros(k)]
        first ^= cases[trailing_zeros(case + 1)]
