"""From maps to the steps that executors run: neighbours fused, and unused Pauli words dropped."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from qtorch.simulator.density.maps import (
    BY_ROW,
    CONSTANT,
    ONE,
    EntryArithmetic,
    MatrixIndex,
    PauliMap,
    products,
)

#: The kernel sums this many terms in one pass over the state, so more cost as much as another step.
TERMS_PER_PASS = 4
#: On fewer qubits, multiplying two matrices for each row costs more than applying both.
_QUBITS_WORTH_PRODUCTS = 4


class DensityStep(NamedTuple):
    """A sparse matrix on some axes of the state, whose sizes it changes from `before` to `after`.

    Attributes:
        terms: `(row, column, factor, node)`. Rows and columns count with the last axis fastest.
    """

    axes: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    terms: tuple[tuple[int, int, float, int], ...]


def fused(arithmetic: EntryArithmetic, maps: Iterable[PauliMap], qubits: int) -> list[PauliMap]:
    """Multiply consecutive one-wire maps together, and then into neighbouring two-wire maps."""

    def joined(later: PauliMap, earlier: PauliMap) -> PauliMap | None:
        low, high = sorted(map(arithmetic.variability, (later, earlier)))
        if low != CONSTANT and high == BY_ROW and qubits < _QUBITS_WORTH_PRODUCTS:
            return None
        wires, terms = products(later, earlier)
        most = max(TERMS_PER_PASS, _max_terms(later.entries), _max_terms(earlier.entries))
        return arithmetic.summed(wires, terms) if _max_terms(terms) <= most else None

    for max_wires in (1, 2):
        kept: dict[int, PauliMap] = {}
        latest: dict[int, int] = {}
        for number, each in enumerate(maps):
            for place in sorted({latest[wire] for wire in each.wires if wire in latest}):
                other = kept[place]
                narrow, wide = sorted((other.wires, each.wires), key=len)
                are_adjacent = set(narrow) <= set(wide) and all(
                    latest[wire] == place for wire in narrow
                )
                if not (
                    are_adjacent and len(wide) <= max_wires and (product := joined(each, other))
                ):
                    continue
                if len(each.wires) < len(other.wires):
                    kept[place] = product
                    break
                each = product
                del kept[place]
            else:
                kept[number] = each
                latest |= dict.fromkeys(each.wires, number)
        maps = list(kept.values())
    return list(maps)


def trimmed(maps: Sequence[PauliMap], result: Mapping[int, int]) -> list[DensityStep]:
    """Steps on only those indices of each wire that can be non-zero, and that the result needs.

    So a wire costs nothing before its first gate and after its last, and half while it is diagonal.

    Args:
        maps: In order of time.
        result: The size of each wire of the result. They become the first axes, in this order.
    """
    reached: dict[int, set[int]] = {}
    possible = []
    for wires, entries in maps:
        given = [reached.get(wire, {0}) for wire in wires]
        live = {at: each for at, each in entries.items() if _within(at[1], given)}
        reached |= {wire: {output[k] for output, _ in live} for k, wire in enumerate(wires)}
        possible.append(PauliMap(wires, live))

    axes = {wire: axis for axis, wire in enumerate({**result, **reached})}
    needed = {wire: list(range(size)) for wire, size in result.items()}
    steps: list[DensityStep] = []
    for wires, entries in reversed(possible):
        after = [needed.get(wire, [0]) for wire in wires]
        live = {at: each for at, each in entries.items() if _within(at[0], after)}
        before = [sorted({given[k] for _, given in live} or {0}) for k in range(len(wires))]
        needed |= zip(wires, before, strict=True)
        sizes = tuple(map(len, before)), tuple(map(len, after))
        is_identity = (
            before == after
            and len(live) == math.prod(sizes[0])
            and all(output == given and e == ONE for (output, given), e in live.items())
        )
        if not is_identity:
            terms = (
                (_flat_index(o, after), _flat_index(g, before), *e) for (o, g), e in live.items()
            )
            steps.append(DensityStep(tuple(axes[wire] for wire in wires), *sizes, tuple(terms)))
    return steps[::-1]


def _flat_index(word: Sequence[int], kept: Sequence[list[int]]) -> int:
    number = 0
    for letter, letters in zip(word, kept, strict=True):
        number = number * len(letters) + letters.index(letter)
    return number


def _within(word: Sequence[int], allowed: Sequence[Iterable[int]]) -> bool:
    return all(letter in letters for letter, letters in zip(word, allowed, strict=True))


def _max_terms(places: Iterable[MatrixIndex]) -> int:
    """The largest number of entries in any row or column."""
    counts = Counter(side for place in places for side in enumerate(place))
    return max(counts.values(), default=0)
