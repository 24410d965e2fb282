"""Evaluating nodes in torch, with one call for all nodes of the same depth and operation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch._torch import is_transformed
from qtorch.ir.expressions import NodeTable, leaves_read, node_table
from qtorch.ir.operations import ADD, CONSTANT, LEAF, MUL, OPERATIONS, SUB
from qtorch.ir.traced_circuit import Assumption, TracedCircuit
from qtorch.maths.constants import constant

#: An operation's name, and for each of its arguments the positions of the values that it takes and
#: the leaves that those pass a gradient to, in the form of `leaves_read`.
_Group = tuple[str, tuple[tuple[Tensor, int], ...]]
_ALL_LEAVES = -1


class Evaluator(NamedTuple):
    """Index tensors that work out a `NodeTable` as two stacks of values.

    The shared stack holds the constants, the shared leaves and then each group's results. The stack
    with rows holds the `broadcast` shared values, the leaves with rows and each group's results.

    Attributes:
        assumptions: With the positions of their nodes in the stack with rows.
    """

    leaves: tuple[tuple[bool, int], ...]
    constants: Tensor
    shared_groups: tuple[_Group, ...]
    broadcast: Tensor
    row_groups: tuple[_Group, ...]
    assumptions: tuple[Assumption, ...]

    def stacks(self, leaves: Sequence[Tensor], rows: int, copies: int) -> tuple[Tensor, Tensor]:
        """The shared values, `(count, copies, 1)`, and those with rows, `(count, copies, rows)`.

        They are in float64, so that a large multiple of an input loses nothing.
        """
        shared = [self.constants[:, None, None].expand(-1, copies, 1)]
        by_row: list[Tensor] = []
        for (per_row, size), leaf in zip(self.leaves, leaves, strict=True):
            values = leaf.double().reshape(rows if per_row else 1, copies, size).permute(2, 1, 0)
            (by_row if per_row else shared).append(values)
        # Under a transform, `requires_grad` does not tell what is being differentiated.
        moving = _ALL_LEAVES
        if not is_transformed():
            moving = sum(1 << number for number, leaf in enumerate(leaves) if leaf.requires_grad)
        shared_stack = _extended(torch.cat(shared), self.shared_groups, moving)
        broadcast = shared_stack.index_select(0, self.broadcast).expand(-1, -1, rows)
        row_stack = _extended(torch.cat([broadcast, *by_row]), self.row_groups, moving)
        # A transform or the meta device hides the values, so there is nothing to check.
        if self.assumptions and not (is_transformed() or row_stack.is_meta):
            for assumption in self.assumptions:
                if bool(row_stack[assumption.node].any()) != assumption.answer:
                    raise assumption.error()
        return shared_stack, row_stack


def _extended(stack: Tensor, groups: Sequence[_Group], moving: int) -> Tensor:
    for name, arguments in groups:
        # A constant shares its stack with trainable values. A slope in it, such as that of w**3 in
        # the 3, may be NaN, and would reach them in a higher derivative.
        values = [
            (stack if leaves & moving else stack.detach()).index_select(0, positions)
            for positions, leaves in arguments
        ]
        stack = torch.cat([stack, OPERATIONS[name].on_tensors(*values)])
    return stack


def make_evaluator(
    table: NodeTable,
    device: torch.device,
    with_rows: Iterable[int] = (),
    assumptions: Sequence[Assumption] = (),
) -> tuple[Evaluator, dict[int, int], dict[int, int]]:
    """The evaluator, and the position of each node in the shared stack and in the one with rows.

    Args:
        table: The nodes.
        device: Where the index tensors go.
        with_rows: Nodes that are wanted in the stack with rows, even if they are shared.
        assumptions: What to check at each evaluation.
    """
    leaves, nodes, shared = table
    masks = leaves_read(nodes, gradients=True)

    def indices(positions: Iterable[int]) -> Tensor:
        return torch.tensor(list(positions), dtype=torch.long, device=device)

    def lay_out(
        members: range, per_row: bool, first: list[int]
    ) -> tuple[dict[int, int], tuple[_Group, ...]]:
        positions = {node: position for position, node in enumerate(first)}
        starts, count = {}, len(first)
        for number, leaf in enumerate(leaves):
            if leaf.per_row == per_row:
                starts[number] = count
                count += leaf.size
        depths, by_depth = defaultdict[int, int](int), defaultdict(list)
        for member in members:
            operation, a, b, _ = nodes[member]
            if operation is LEAF:
                positions[member] = starts[a] + b
            elif operation is not CONSTANT:
                depths[member] = 1 + max(depths[a], depths[b])
                read = tuple(masks[argument] for argument in nodes[member].arguments)
                if operation in (ADD, SUB, MUL):  # Their slopes are finite, so one call serves all.
                    read = _ALL_LEAVES, _ALL_LEAVES
                by_depth[depths[member], operation.name, read].append(member)
        groups = []
        for (_, name, read), group in sorted(by_depth.items()):
            arguments = zip(*(nodes[member].arguments for member in group), strict=True)
            places = (indices(positions[node] for node in each) for each in arguments)
            groups.append((name, tuple(zip(places, read, strict=True))))
            positions |= {member: position for position, member in enumerate(group, count)}
            count += len(group)
        return positions, tuple(groups)

    constants = [number for number in range(shared) if nodes[number].operation is CONSTANT]
    wanted = {*with_rows, *(assumption.node for assumption in assumptions)}
    wanted.update(argument for node in nodes[shared:] for argument in node.arguments)
    broadcast = sorted(node for node in wanted if node < shared)
    in_shared, shared_groups = lay_out(range(shared), False, constants)
    in_rows, row_groups = lay_out(range(shared, len(nodes)), True, broadcast)
    evaluator = Evaluator(
        tuple((leaf.per_row, leaf.size) for leaf in leaves),
        torch.tensor([nodes[n].value for n in constants], dtype=torch.float64, device=device),
        shared_groups,
        indices(in_shared[node] for node in broadcast),
        row_groups,
        tuple(each._replace(node=in_rows[each.node]) for each in assumptions),
    )
    return evaluator, in_shared, in_rows


class NodeValues:
    """Works out some nodes of a circuit, for callers that need numbers rather than a simulation.

    Each evaluation also checks the circuit's assumptions.

    Attributes:
        with_rows: The nodes that differ between rows, in the order of their values.
        shared: The others.
    """

    def __init__(self, circuit: TracedCircuit, nodes: Iterable[int]) -> None:
        self._wanted = list(nodes)
        assumed = [assumption.node for assumption in circuit.assumptions]
        self._table, self._positions = node_table(
            circuit.leaves, circuit.nodes, self._wanted + assumed
        )
        self._assumptions = [
            each._replace(node=self._positions[each.node]) for each in circuit.assumptions
        ]
        distinct = sorted(set(self._wanted))
        self.with_rows = [node for node in distinct if self._positions[node] >= self._table.shared]
        self.shared = [node for node in distinct if self._positions[node] < self._table.shared]
        columns = {node: column for column, node in enumerate(self.with_rows + self.shared)}
        self._order = None if self._wanted == list(columns) else [columns[n] for n in self._wanted]

    def __call__(self, leaves: Sequence[Tensor], rows: int, copies: int) -> tuple[Tensor, Tensor]:
        """`(rows, copies, with_rows)` and `(copies, shared)`, in float64 and with gradients."""
        evaluator, rows_at, shared_at = _prepared(self, leaves[0].device)
        shared, by_row = evaluator.stacks(leaves, rows, copies)
        return by_row[rows_at].permute(2, 1, 0), shared[shared_at, :, 0].T

    def in_order(self, leaves: Sequence[Tensor], rows: int) -> Tensor:
        """`(rows, nodes)` of one copy, with the nodes in the order in which they were given."""
        return self.by_copy(leaves, rows, 1)[:, 0].expand(rows, -1)

    def by_copy(self, leaves: Sequence[Tensor], rows: int, copies: int) -> Tensor:
        """`(rows, copies, nodes)` in that order too, or a single row if all nodes are shared."""
        by_row, shared = self(leaves, rows, copies)
        values = shared[None]
        if self.with_rows:
            values = torch.cat([by_row, values.expand(rows, -1, -1)], -1)
        return values if self._order is None else values[..., self._order]


@constant
def _prepared(values: NodeValues, device: torch.device) -> tuple[Evaluator, list[int], list[int]]:
    evaluator, in_shared, in_rows = make_evaluator(values._table, device, (), values._assumptions)
    rows_at = [in_rows[values._positions[node]] for node in values.with_rows]
    return evaluator, rows_at, [in_shared[values._positions[node]] for node in values.shared]
