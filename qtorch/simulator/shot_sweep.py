"""The kernel that draws shots one by one, which is quickest if each outcome has few."""

import numpy as np

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import offset, pointer

# The constants of SplitMix64, whose n-th number needs none of the earlier ones.
_STEP, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
#: Shots are drawn in blocks of this many, which stay in the cache.
_BLOCK = 1024


@inner
def _uniform(seed: int, number: int) -> float:
    """The random number in [0, 1) at this place in a seed's stream."""
    bits = np.uint64(seed) + np.uint64(number) * _STEP
    bits = (bits ^ bits >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return float(np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11))) * 2.0**-53


def shot_sweep(
    zero: float, exact: int, counts: int, rows: int, outcomes: int, shots: int, seed: int
) -> None:
    """Add shots to `(rows, outcomes)` counts. A row's probabilities may have any positive sum.

    Args:
        zero: Its type is that of the probabilities and of the counts.
        exact: The address of the probabilities. A NaN among them makes their row's counts NaN.
        counts: That of the counts.
        rows: How many rows there are.
        outcomes: How many outcomes each has, a power of two.
        shots: How many shots each gets.
        seed: Decides the draws.
    """
    below = np.empty(outcomes)
    drawn, found = np.empty(_BLOCK), np.empty(_BLOCK, np.uint64)
    for row in range(rows):
        probabilities = offset(pointer(exact, zero), row * outcomes)
        own_counts, total = offset(pointer(counts, zero), row * outcomes), 0.0
        for outcome in range(outcomes):
            below[outcome] = total
            total += 0.0 if probabilities[outcome] < 0 else probabilities[outcome]
        if not np.isfinite(total):
            for outcome in range(outcomes):
                own_counts[outcome] = np.nan
            continue
        for first in range(0, shots, _BLOCK):
            size = min(_BLOCK, shots - first)
            for shot in range(size):
                drawn[shot], found[shot] = total * _uniform(seed, row * shots + first + shot), 0
            _bisect(below, drawn, found, size)
            for shot in range(size):
                own_counts[found[shot]] += 1


@inner
def _bisect(below: np.ndarray, drawn: np.ndarray, found: np.ndarray, size: int) -> None:
    """Find for each number the last outcome that has no more probability below it.

    All shots take each step together, so that no branch waits for a random comparison.
    """
    step = np.uint64(len(below) >> 1)
    while step:
        for shot in range(size):
            found[shot] += step * np.uint64(below[found[shot] + step] <= drawn[shot])
        step >>= np.uint64(1)
