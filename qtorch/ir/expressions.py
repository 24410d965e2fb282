"""Angles as expressions in the entries of some tensors: a graph of nodes, one for each number."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qtorch.ir.operations import ADD, CONSTANT, DIV, LEAF, MUL, SUB, Operation

#: The node of the number 0, in every graph.
ZERO = 0


class Node(NamedTuple):
    """One number: an operation on the earlier nodes `a` and `b`, which are equal for one argument.

    A `CONSTANT` is its `value`. A `LEAF` is entry `b` of tensor `a`, within one row.
    """

    operation: Operation
    a: int = 0
    b: int = 0
    value: float = 0.0

    @property
    def arguments(self) -> tuple[int, ...]:
        """The nodes that this one reads."""
        return (self.a, self.b)[: self.operation.arity]


class Leaf(NamedTuple):
    """A tensor that the circuit reads: `size` numbers for each row, or for all rows together."""

    per_row: bool
    size: int


_ONE = Node(CONSTANT, value=1.0)


class Graph:
    """Nodes under construction, each known by its position. Equal nodes are stored once.

    Args:
        nodes: A circuit's nodes to start from, which keep their positions.
    """

    def __init__(self, nodes: Iterable[Node] = (Node(CONSTANT),)) -> None:
        self.nodes = list(nodes)
        self._positions = {node: position for position, node in enumerate(self.nodes)}

    def constant(self, value: float) -> int:
        """The node of a number."""
        return self.add(Node(CONSTANT, 0, 0, float(value)))

    def entry(self, leaf: int, position: int) -> int:
        """The node of one entry of a leaf."""
        return self.add(Node(LEAF, leaf, position))

    def apply(self, operation: Operation, a: int, b: int | None = None) -> int:
        """The node of an operation. Adding 0 and multiplying by 1 make no new node."""
        b = a if b is None else b
        if operation is ADD and ZERO in (a, b):
            return a if b == ZERO else b
        if operation in (MUL, DIV) and self.nodes[b] == _ONE:
            return a
        if operation is MUL and self.nodes[a] == _ONE:
            return b
        return self.add(Node(operation, a, b))

    def add(self, node: Node) -> int:
        """The position of a node, which is stored if it is new."""
        position = self._positions.setdefault(node, len(self.nodes))
        if position == len(self.nodes):
            self.nodes.append(node)
        return position

    def __getitem__(self, node: int) -> Expression:
        return Expression(self, node)


class Expression:
    """A node of a graph with Python's arithmetic, which adds further nodes to that graph."""

    __slots__ = ("graph", "node")

    def __init__(self, graph: Graph, node: int) -> None:
        self.graph, self.node = graph, node

    @property
    def value(self) -> float | None:
        """The number that it stands for, if it is a constant."""
        node = self.graph.nodes[self.node]
        return node.value if node.operation is CONSTANT else None

    def lift(self, other: Expression | float) -> Expression:
        """A number as an expression of the same graph."""
        return other if isinstance(other, Expression) else self.graph[self.graph.constant(other)]

    def apply(self, operation: Operation, other: Expression | float | None = None) -> Expression:
        """An operation with this as its first argument."""
        second = None if other is None else self.lift(other).node
        return self.graph[self.graph.apply(operation, self.node, second)]

    def __add__(self, other: Expression | float) -> Expression:
        return ADD(self, other)

    def __sub__(self, other: Expression | float) -> Expression:
        return SUB(self, other)

    def __mul__(self, other: Expression | float) -> Expression:
        return MUL(self, other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return DIV(self, other)

    def __rsub__(self, other: float) -> Expression:
        return self.lift(other) - self

    def __rtruediv__(self, other: float) -> Expression:
        return self.lift(other) / self

    def __neg__(self) -> Expression:
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__


def leaves_read(
    nodes: Sequence[Node], known: list[int] | None = None, gradients: bool = False
) -> list[int]:
    """For each node, the leaves that it depends on, as an integer with a bit for each leaf.

    Args:
        nodes: A graph's.
        known: The answer from when the graph was shorter, which is extended in place.
        gradients: Count only the leaves that a gradient passes to.
    """
    masks = [] if known is None else known
    for operation, a, b, _ in nodes[len(masks) :]:
        mask = 1 << a if operation is LEAF else 0
        for argument, slope in zip((a, b), operation.slopes, strict=False):
            if slope or not gradients:
                mask |= masks[argument]
        masks.append(mask)
    return masks


def per_row_leaves(leaves: Sequence[Leaf]) -> int:
    """The leaves that differ between rows, in the form of `leaves_read`."""
    return sum(1 << number for number, leaf in enumerate(leaves) if leaf.per_row)


class NodeTable(NamedTuple):
    """Nodes in the order in which executors work them out.

    Attributes:
        shared: How many of the first nodes are the same for all rows.
    """

    leaves: tuple[Leaf, ...]
    nodes: tuple[Node, ...]
    shared: int


def node_table(
    leaves: Sequence[Leaf], nodes: Sequence[Node], roots: Iterable[int]
) -> tuple[NodeTable, dict[int, int]]:
    """The table of the nodes that the roots need, and each old node's position in it."""
    needed = {ZERO, *roots}
    for position in reversed(range(len(nodes))):
        if position in needed:
            needed.update(nodes[position].arguments)
    masks, per_row = leaves_read(nodes), per_row_leaves(leaves)
    shared = [position for position in sorted(needed) if not masks[position] & per_row]
    with_rows = [position for position in sorted(needed) if masks[position] & per_row]
    positions = {old: new for new, old in enumerate(shared + with_rows)}
    kept = [
        Node(node.operation, positions[node.a], positions[node.b]) if node.operation.arity else node
        for node in map(nodes.__getitem__, positions)
    ]
    return NodeTable(tuple(leaves), tuple(kept), len(shared)), positions
