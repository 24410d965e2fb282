"""Sorting measurements into the fewest groups that can each be measured in one basis."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

#: The basis that a measurement needs on each of its wires, as `(wire, basis)` pairs.
Needs: TypeAlias = frozenset[tuple[int, Hashable]]

#: Grouping is graph colouring, which is NP-hard, so the search stops after this many steps.
_MAX_STEPS = 50_000


@functools.lru_cache(maxsize=128)
def fewest_groups(needs: tuple[Needs, ...]) -> list[list[int]]:
    """The positions of the measurements in each group. Those of a group agree on every wire.

    >>> z0, z1, x0, x1 = ((wire, basis) for basis in "ZX" for wire in (0, 1))
    >>> fewest_groups(tuple(map(frozenset, [[z0], [x1], [z0, z1], [x0, x1]])))
    [[0, 2], [1, 3]]
    """
    # A set of measurements is an integer, with a bit for each.
    conflicts = _conflicts(needs)
    best: tuple[int, ...] = ()
    for position, conflict in enumerate(conflicts):
        best = next(_placements(best, position, conflict))
    order = sorted(range(len(needs)), key=lambda position: -conflicts[position].bit_count())
    # For each measurement that is placed, the choices that are still to be tried.
    pending: list[Iterator[tuple[int, ...]]] = [iter([()])]
    for _ in range(_MAX_STEPS):
        while pending and (groups := next(pending[-1], None)) is None:
            pending.pop()
        if not pending or len(best) < 3:
            break
        if groups is None or len(groups) >= len(best):
            continue
        if (placed := len(pending) - 1) == len(order):
            best = groups
        else:
            pending.append(_placements(groups, order[placed], conflicts[order[placed]]))
    return sorted([k for k in range(len(needs)) if group >> k & 1] for group in best)


def _conflicts(needs: Sequence[Needs]) -> list[int]:
    on_wire, in_basis = defaultdict[int, int](int), defaultdict[Hashable, int](int)
    for position, pairs in enumerate(needs):
        for pair in pairs:
            on_wire[pair[0]] |= 1 << position
            in_basis[pair] |= 1 << position
    others = ((on_wire[pair[0]] ^ in_basis[pair] for pair in pairs) for pairs in needs)
    return [functools.reduce(int.__or__, sets, 0) for sets in others]


def _placements(groups: tuple[int, ...], position: int, conflict: int) -> Iterator[tuple[int, ...]]:
    """The groups with one more measurement: in each that can take it, and lastly in a new one."""
    return (
        (*groups[:k], group | 1 << position, *groups[k + 1 :])
        for k, group in enumerate((*groups, 0))
        if not group & conflict
    )
