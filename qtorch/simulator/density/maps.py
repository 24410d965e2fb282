"""Sparse real matrices on a few wires, whose entries are expressions, and their products.

A density matrix is held as the expectation value of each Pauli word: 4^n real numbers, with I, X, Y
and Z as 0 to 3 on each wire. Gates, channels, preparations and readouts are all linear maps of
these numbers (Pauli transfer matrices).
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from qtorch.ir.expressions import Graph, leaves_read, per_row_leaves
from qtorch.ir.operations import ADD, MUL, SUB
from qtorch.ir.traced_circuit import TracedCircuit

#: One index for each of a map's wires. On a qubit, 0 to 3 stand for I, X, Y and Z.
PauliWord = tuple[int, ...]
#: The `(output, input)` of an entry, which are its row and column.
MatrixIndex = tuple[PauliWord, PauliWord]

#: Smaller factors are rounding error, such as cos(π/2) or two equal products that should cancel.
_ROUNDING = 2e-16
CONSTANT, SHARED, BY_ROW = range(3)


class MapEntry(NamedTuple):
    """A number times a node, or that number alone if the node is 0."""

    factor: float
    node: int = 0


ONE = MapEntry(1.0)
ProductTerms = Mapping[MatrixIndex, list[tuple[MapEntry, MapEntry]]]


class PauliMap(NamedTuple):
    """The entries at `(output, input)`. Those that are missing are zero."""

    wires: tuple[int, ...]
    entries: Mapping[MatrixIndex, MapEntry]


class EntryArithmetic:
    """Adds and multiplies `MapEntry`s, appending the nodes that this takes to a circuit's graph."""

    def __init__(self, circuit: TracedCircuit) -> None:
        self.graph, self._per_row = Graph(circuit.nodes), per_row_leaves(circuit.leaves)
        self._leaves_read: list[int] = []

    def entry(self, node: int, factor: float = 1.0) -> MapEntry:
        """A multiple of one of the nodes."""
        value = self.graph[node].value
        return MapEntry(factor, node) if value is None else MapEntry(factor * value)

    def node(self, entry: MapEntry) -> int:
        """An entry as one node."""
        factor = self.graph.constant(entry.factor)
        return self.graph.apply(MUL, factor, entry.node) if entry.node else factor

    def variability(self, each: PauliMap) -> int:
        """Whether a map is `CONSTANT`, `SHARED` by all rows, or differs `BY_ROW`."""
        masks = leaves_read(self.graph.nodes, self._leaves_read)
        read = {masks[entry.node] for entry in each.entries.values()}
        if any(mask & self._per_row for mask in read):
            return BY_ROW
        return SHARED if any(read) else CONSTANT

    def summed(self, wires: tuple[int, ...], products: ProductTerms) -> PauliMap:
        """The map whose entries are these sums of products."""
        return sparse(wires, {place: self._sum(pairs) for place, pairs in products.items()})

    def _sum(self, pairs: Iterable[tuple[MapEntry, MapEntry]]) -> MapEntry:
        graph, factors = self.graph, defaultdict[int, float](float)
        for (first, a), (second, b) in pairs:
            factors[graph.apply(MUL, *sorted((a, b))) if a and b else a or b] += first * second
        terms = [MapEntry(factor, node) for node, factor in factors.items() if _is_nonzero(factor)]
        if len(terms) < 2:
            return terms[0] if terms else MapEntry(0.0)
        # The factors are mostly equal up to sign, so taking out the largest saves multiplications.
        scale, total = max(abs(term.factor) for term in terms), 0
        for factor, node in sorted(terms, reverse=True):
            part = self.node(MapEntry(abs(factor) / scale, node))
            total = graph.apply(ADD if factor > 0 else SUB, total, part)
        return MapEntry(scale, total)


def sparse(wires: tuple[int, ...], entries: Mapping[MatrixIndex, MapEntry]) -> PauliMap:
    """A map without its zeros."""
    return PauliMap(
        wires, {place: entry for place, entry in entries.items() if _is_nonzero(entry.factor)}
    )


def products(later: PauliMap, earlier: PauliMap) -> tuple[tuple[int, ...], ProductTerms]:
    """The wires and unsummed terms of `later @ earlier`. One's wires must include the other's."""
    narrow_is_earlier = len(earlier.wires) <= len(later.wires)
    narrow, wide = (earlier, later) if narrow_is_earlier else (later, earlier)
    at = [wide.wires.index(wire) for wire in narrow.wires]
    by_shared_index = defaultdict(list)
    for (output, given), entry in narrow.entries.items():
        by_shared_index[output if narrow_is_earlier else given].append(
            (given if narrow_is_earlier else output, entry)
        )
    found = defaultdict(list)
    for (output, given), entry in wide.entries.items():
        word = list(given if narrow_is_earlier else output)
        for letters, other in by_shared_index[tuple(word[k] for k in at)]:
            for k, letter in zip(at, letters, strict=True):
                word[k] = letter
            found[(output, (*word,)) if narrow_is_earlier else ((*word,), given)].append(
                (entry, other)
            )
    return wide.wires, found


def _is_nonzero(factor: float) -> bool:
    return not abs(factor) < _ROUNDING  # Negated, so that NaN is kept.
