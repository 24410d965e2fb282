"""Derivatives of expressions, as further nodes of the same graph."""

from collections.abc import Mapping, Sequence

from qtorch.ir.expressions import ZERO, Graph
from qtorch.ir.operations import KEEP, LEAF


def slopes(graph: Graph, node: int) -> list[int]:
    """A node's partial derivative in each of its arguments."""
    operation, arguments = graph.nodes[node].operation, graph.nodes[node].arguments
    result = graph[node]
    given = [*map(graph.__getitem__, arguments), result]
    return [result.lift(slope(*given)).node if slope else ZERO for slope in operation.slopes]


def tangents(graph: Graph, directions: Mapping[int, int]) -> list[int]:
    """Each node's directional derivative, by forward-mode differentiation.

    Args:
        graph: The nodes, to which their derivatives are added.
        directions: For each leaf that moves, the leaf that holds its direction.
    """
    found: list[int] = []
    for position, node in enumerate(list(graph.nodes)):
        if node.operation is LEAF and node.a in directions:
            found.append(graph.entry(directions[node.a], node.b))
        else:
            found.append(_chain_rule(graph, position, [found[each] for each in node.arguments]))
    return found


def _chain_rule(graph: Graph, node: int, argument_tangents: Sequence[int]) -> int:
    if all(tangent == ZERO for tangent in argument_tangents):
        return ZERO
    operation, _, condition, _ = graph.nodes[node]
    if operation is KEEP:
        # A slope of 0 times a tangent would let NaN out of the branch that was not taken.
        tangent = argument_tangents[0]
        return ZERO if tangent == ZERO else graph.apply(KEEP, tangent, condition)
    total = graph[ZERO]
    for slope, tangent in zip(slopes(graph, node), argument_tangents, strict=True):
        if ZERO not in (slope, tangent):
            total += graph[slope] * graph[tangent]
    return total.node
