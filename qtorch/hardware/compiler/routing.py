"""A circuit on a group of qubits of which only some pairs are coupled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from qtorch.hardware.compiler.native import has_barrier
from qtorch.ir.gates import CZ, RZ, ZZ, Gate, GateName, H, Wires

# How much each of the coming pairs counts when a swap is chosen.
_LOOKAHEAD = [0.7**k for k in range(12)]


class Route(NamedTuple):
    """A circuit on the sites of a group. Wire k starts at site k.

    Attributes:
        gates: The circuit's gates, on sites.
        ends: The site at which each wire is measured.
        swaps: How many swaps the gates hold.
    """

    gates: tuple[Gate[int], ...]
    ends: tuple[int, ...]
    swaps: int = 0


@lru_cache(maxsize=1024)
def route(gates: tuple[Gate[int], ...], width: int, couplers: frozenset[tuple[int, int]]) -> Route:
    """The gates as one-qubit gates and CZs on these pairs of sites, which must connect them all.

    Two wires that are apart are swapped towards each other along a shortest path, and stay where
    that leaves them. Of the possible swaps, the one that best serves the coming gates is taken.

    With barriers, a gate on the same wires as the last one undoes that one's swaps. The inverse
    part of a folded circuit then mirrors the first, and each part has the same noise.
    """
    adjacency = np.zeros((width,) * 2)
    for pair in couplers:
        adjacency[pair] = 1
    hops = csgraph.shortest_path(adjacency, directed=False, unweighted=True).tolist()
    mirrors, every_pair = has_barrier(gates), [g.wires for g in gates if len(g.wires) == 2]
    pairs = every_pair if mirrors else [pair for pair, _ in groupby(every_pair)]
    # The gates that are yet to be mirrored, each with the swaps that came before it.
    stack: list[tuple[Wires, list[tuple[int, int]]]] = []
    site, written, swaps, done = list(range(width)), _GateList(), 0, -1

    def swapped(here: int, there: int) -> list[int]:
        return [there if s == here else here if s == there else s for s in site]

    def distance_left(swap: tuple[int, int]) -> float:
        # Past a repeated pair lies a mirror image, which the unfolded circuit does not have.
        following = pairwise(pairs[done : done + 1 + len(_LOOKAHEAD)])
        coming = (pair for _, pair in takewhile(lambda two: two[0] != two[1], following))
        after = swapped(*swap)
        return sum(
            weight * hops[after[a]][after[b]]
            for weight, (a, b) in zip(_LOOKAHEAD, coming, strict=False)
        )

    def steps(start: int, goal: int) -> Iterator[tuple[int, int]]:
        for step, distance in enumerate(hops[start]):
            if distance == 1 and hops[step][goal] < hops[start][goal]:
                yield start, step

    for name, wires, slot in gates:
        if len(wires) == 1:
            written.add(name, (site[wires[0]],), slot)
            continue
        if mirrors or done < 0 or wires != pairs[done]:
            done += 1
        (first, second), taken = wires, []
        while hops[a := site[first]][b := site[second]] > 1:
            taken.append(written.swap(*min([*steps(a, b), *steps(b, a)], key=distance_left)))
            site, swaps = swapped(*taken[-1]), swaps + 1
        written.cnot(a, b)
        if name == ZZ:
            written.add(RZ, (b,), slot)
            written.cnot(a, b)
        if mirrors and stack and stack[-1][0] == wires:
            for swap in reversed(stack.pop()[1]):
                written.three_cnots(*swap)
                site, swaps = swapped(*swap), swaps + 1
        else:
            stack.append((wires, taken))
    return Route(tuple(written.gates.values()), tuple(site), swaps)


class _GateList:
    """A list of gates in which an H or a CZ cancels an equal gate just before it."""

    def __init__(self) -> None:
        self.gates: dict[int, Gate[int]] = {}
        self._on_site: dict[int, list[int]] = defaultdict(list)
        self._count = 0
        self._last_cnot = (0, 0)

    def add(self, name: GateName, sites: Sequence[int], slot: int | None = None) -> None:
        gate: Gate = Gate(name, tuple(sorted(sites)), slot)
        stacks = [self._on_site[site] for site in sites]
        before = {stack[-1] if stack else -1 for stack in stacks}
        is_own_inverse = name in (H, CZ)
        if is_own_inverse and len(before) == 1 and self.gates.get(last := before.pop()) == gate:
            del self.gates[last]
            for stack in stacks:
                stack.pop()
            return
        self._count += 1
        self.gates[self._count] = gate
        for stack in stacks:
            stack.append(self._count)

    def cnot(self, control: int, target: int) -> None:
        self.add(H, (target,))
        self.add(CZ, (control, target))
        self.add(H, (target,))
        self._last_cnot = control, target

    def swap(self, a: int, b: int) -> tuple[int, int]:
        """Swap two sites, starting with the CNOT that they have just had, which that undoes."""
        first = (b, a) if self._last_cnot == (b, a) else (a, b)
        self.three_cnots(*first)
        return first

    def three_cnots(self, a: int, b: int) -> None:
        for pair in ((a, b), (b, a), (a, b)):
            self.cnot(*pair)
