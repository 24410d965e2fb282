"""A density plan in plain torch, which also gives its higher derivatives.

The state is `(numbers, copies, rows)`, with one row until an entry has more.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch._torch import is_transformed
from qtorch.ir.expressions import ZERO
from qtorch.ir.node_values import Evaluator, make_evaluator
from qtorch.simulator import limits
from qtorch.simulator.density.density_plan import DensityPlan
from qtorch.simulator.density.fusion import DensityStep
from qtorch.simulator.statevector.state_reference import MAX_KEPT_BYTES


class _DensityStage(NamedTuple):
    """The state's `shape`, an `order` that puts the step's axes first, and then the step.

    Each of its `outputs` is the sum of `width` terms, padded with zeros.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...]
    inputs: int
    others: int
    outputs: int
    width: int
    has_rows: bool
    columns: Tensor
    nodes: Tensor
    factors: Tensor


class DensityTables(NamedTuple):
    """A plan as tensors on one device.

    Attributes:
        terms: How many products each stage holds for a row, which a backward pass keeps.
    """

    evaluator: Evaluator
    stages: tuple[_DensityStage, ...]
    terms: tuple[int, ...]
    dtype: torch.dtype

    def results(self, leaves: Sequence[Tensor], rows: int, copies: int) -> Tensor:
        """`(rows, copies, columns)`."""
        return _results(self, leaves, rows, copies)


def density_tables(plan: DensityPlan, dtype: torch.dtype, device: torch.device) -> DensityTables:
    """The tables of a plan."""
    nodes_read = [[node for _, _, _, node in step.terms] for step in plan.steps]
    with_rows = [max(nodes, default=ZERO) >= plan.table.shared for nodes in nodes_read]
    wanted = [node for nodes in compress(nodes_read, with_rows) for node in nodes]
    evaluator, in_shared, in_rows = make_evaluator(
        plan.table, device, [ZERO, *wanted], plan.assumptions
    )
    sizes: dict[int, int] = {}
    stages = []
    # A last step without terms stands for putting the axes back in their order.
    last = DensityStep(tuple(range(plan.axes)), (), (), ())
    for step, has_rows in zip((*plan.steps, last), (*with_rows, False), strict=True):
        axes = list(sizes)
        rest = {axis: size for axis, size in sizes.items() if axis not in step.axes}
        order = [axes.index(axis) for axis in (*step.axes, *rest) if axis in sizes]
        by_row = defaultdict(list)
        for row, column, factor, node in step.terms:
            by_row[row].append((column, (in_rows if has_rows else in_shared)[node], factor))
        width = max(map(len, by_row.values()), default=1)
        terms = np.zeros((math.prod(step.after), width, 3))
        for row, row_terms in by_row.items():
            terms[row, : len(row_terms)] = row_terms
        columns, nodes, factors = torch.tensor(terms, device=device).flatten(0, 1).unbind(1)
        counts = math.prod(step.before), math.prod(rest.values()), len(terms), width
        tensors = columns.long(), nodes.long(), factors.reshape(-1, 1, 1).clone()
        stages.append(_DensityStage((*sizes.values(),), (*order,), *counts, has_rows, *tensors))
        sizes = {a: n for a, n in zip(step.axes, step.after, strict=False) if n > 1} | rest
    products = tuple(stage.outputs * stage.width * stage.others for stage in stages)
    return DensityTables(evaluator, tuple(stages), products, dtype)


def _results(tables: DensityTables, leaves: Sequence[Tensor], rows: int, copies: int) -> Tensor:
    dtype, bytes_per_term = tables.dtype, copies * tables.dtype.itemsize
    if not torch.compiler.is_compiling():
        limits.check_memory("A noisy circuit", rows, max(tables.terms) * bytes_per_term)
    shared, by_row = tables.evaluator.stacks(leaves, rows, copies)

    def arranged(state: Tensor, stage: _DensityStage, *sizes: int) -> Tensor:
        batch, count = state.shape[-2:], len(stage.order)
        moved = state.reshape(*stage.shape, *batch).permute(*stage.order, count, count + 1)
        return moved.reshape(*sizes, *batch)

    def run(state: Tensor, stages: Sequence[_DensityStage]) -> Tensor:
        for stage in stages:
            values = by_row if stage.has_rows else shared
            entries = values.index_select(0, stage.nodes) * stage.factors
            state = arranged(state, stage, stage.inputs, stage.others)
            terms = state.index_select(0, stage.columns) * entries.to(dtype).unsqueeze(1)
            state = terms.unflatten(0, (stage.outputs, stage.width)).sum(1)
        return state

    # The empty sum connects every leaf to the graph, so an unused leaf gets zeros rather than None.
    state = (shared.new_ones(1, copies, 1) + by_row[:0].sum()).to(dtype)
    *stages, last = tables.stages
    if is_transformed() or rows * sum(tables.terms) * bytes_per_term <= MAX_KEPT_BYTES:
        state = run(state, stages)
    else:
        length = math.isqrt(len(stages))
        for first in range(0, len(stages), length):
            state = checkpoint(run, state, stages[first : first + length], use_reentrant=False)
    return arranged(state, last, math.prod(last.shape)).expand(-1, -1, rows).permute(2, 1, 0)
