"""A state plan in plain torch.

The state is real, `(copies, 2 * amplitudes, rows)`, with one row until an angle has more. Each
stage gathers the amplitudes so that its wires come first, which also does every X and CNOT since
the last stage, and then multiplies by a small matrix. Up to four shared rotations make one stage.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch._torch import is_transformed
from qtorch.ir.expressions import ZERO
from qtorch.ir.gates import Gate
from qtorch.ir.node_values import Evaluator, make_evaluator
from qtorch.ir.traced_circuit import Amplitudes
from qtorch.simulator.readouts import Reader, read, readers
from qtorch.simulator.statevector.state_plan import FusedRotation, Measure, StatePlan, nodes_of

_BLOCK_WIRES = 4
#: Past this many bytes of states, checkpointing recomputes most of them in the backward pass.
MAX_KEPT_BYTES = 2**28
_BLOCK, _SHARED, _BY_ROW, _MEASURE, _AMPLITUDES = range(5)
# A unit quaternion (w, x, y, z) is the matrix w - i(xX + yY + zZ).
_UNITS = np.array([[[1, 0], [0, 1]], [[0, -1j], [-1j, 0]], [[0, -1], [1, 0]], [[-1j, 0], [0, 1j]]])


class _StateStage(NamedTuple):
    """A gather of the state by `order`, and then one matrix product or measurement.

    `number` is the index of the matrix among those of its `kind` or, for a measurement, the number
    of outcomes.
    """

    kind: int
    number: int
    controls: int
    order: Tensor


class _Rotations(NamedTuple):
    """For `(rotations in a step, steps)`: each angle's place, and the real 4 x 4 matrix of -iP."""

    angles: Tensor
    generators: Tensor


class StateTables(NamedTuple):
    """A plan as tensors on one device.

    Attributes:
        size: How many real numbers a state has.
        start: The places of the initial real and imaginary parts, if they are not those of |0>.
        blocked: The shared rotations without controls, which are multiplied into blocks.
        shared: The shared rotations with controls.
        by_row: The rotations that differ between rows.
        blocks: `(wires, blocks)` positions among `blocked`, whose last is the identity.
        dtype: That of the state. Matrices are worked out in float64, and rounded to it once.
        readers: For each measurement. Without any, the results are probabilities or amplitudes.
    """

    evaluator: Evaluator
    size: int
    start: Tensor | None
    start_has_rows: bool
    blocked: _Rotations
    shared: _Rotations
    by_row: _Rotations
    blocks: Tensor
    identity: Tensor
    stages: tuple[_StateStage, ...]
    readers: tuple[tuple[Reader, ...], ...]
    columns: int
    dtype: torch.dtype

    def results(self, leaves: Sequence[Tensor], rows: int, copies: int) -> Tensor:
        """`(rows, copies, columns)`."""
        measured = _measured(self, leaves, rows, copies)
        return (
            read(self.readers, measured, self.columns) if self.readers else torch.cat(measured, -1)
        )


def state_tables(plan: StatePlan, dtype: torch.dtype, device: torch.device) -> StateTables:
    """The tables of a plan."""
    with_rows = [node for step in plan.steps if plan.has_rows(step) for node in nodes_of(step)]
    evaluator, in_shared, in_rows = make_evaluator(
        plan.table, device, [ZERO, *with_rows], plan.assumptions
    )
    count, width = plan.num_wires, min(plan.num_wires, _BLOCK_WIRES)
    first = plan.steps[0]
    start = first if isinstance(first, Amplitudes) else Amplitudes((), (), ())
    # Where each number is, with an axis for each wire and a last one for real or imaginary.
    where = np.empty((2,) * (count + 1), np.int64)
    stages: list[_StateStage] = []
    fused: tuple[list[FusedRotation], ...] = ([], [], [])
    blocks: list[list[int]] = []
    open_block: list[FusedRotation] = []

    def lay_out(front: Sequence[int]) -> np.ndarray:
        """Number the places anew with these axes first, and say where their contents were."""
        axes = [*front, *(axis for axis in range(count + 1) if axis not in front)]
        before = where.transpose(axes).flatten()
        where.transpose(axes)[...] = np.arange(where.size).reshape(where.shape)
        return before

    def add_stage(kind: int, index: int, front: Sequence[int], controls: int = 0) -> None:
        stages.append(
            _StateStage(kind, index, controls, torch.from_numpy(lay_out(front)).to(device))
        )

    def close_block() -> None:
        if open_block:
            wires = [step.target for step in open_block]
            wires += [wire for wire in range(count) if wire not in wires][: width - len(wires)]
            add_stage(_BLOCK, len(blocks), [count, *wires])
            numbers = range(len(fused[_BLOCK]), len(fused[_BLOCK]) + len(open_block))
            blocks.append([*numbers, *[-1] * (width - len(open_block))])
            fused[_BLOCK].extend(open_block)
            open_block.clear()

    lay_out([*(wire for wire in range(count) if wire not in start.wires), count, *start.wires])
    for step in plan.steps:
        if isinstance(step, FusedRotation) and not (step.controls or plan.has_rows(step)):
            if len(open_block) == width or any(step.target == each.target for each in open_block):
                close_block()
            open_block.append(step)
            continue
        close_block()
        if isinstance(step, Gate):
            where_controls_are_1 = (
                slice(1, None) if axis in step.controls else slice(None) for axis in range(count)
            )
            part = where[tuple(where_controls_are_1)]
            part[...] = np.flip(part, step.target).copy()
        elif isinstance(step, Measure):
            add_stage(_MEASURE if step.readouts else _AMPLITUDES, 2 ** len(step.wires), step.wires)
        elif isinstance(step, FusedRotation):
            kind = _BY_ROW if plan.has_rows(step) else _SHARED
            front = [*step.controls, count, step.target]
            add_stage(kind, len(fused[kind]), front, len(step.controls))
            fused[kind].append(step)

    fused[_BLOCK].append(FusedRotation(0, (), [(0, ZERO)]))
    has_rows = plan.has_rows(start)
    start_places = [(in_rows if has_rows else in_shared)[node] for node in nodes_of(start)]
    measures = [step for step in plan.steps if isinstance(step, Measure) and step.readouts]
    if plan.gives_distributions:
        measures = []
    return StateTables(
        evaluator,
        where.size,
        torch.tensor(start_places, device=device) if start_places else None,
        has_rows,
        _tabulated(fused[_BLOCK], in_shared, device),
        _tabulated(fused[_SHARED], in_shared, device),
        _tabulated(fused[_BY_ROW], in_rows, device),
        torch.tensor(blocks, dtype=torch.long, device=device).T % len(fused[_BLOCK])
        if blocks
        else torch.empty(0, 0, dtype=torch.long, device=device),
        torch.eye(4, dtype=torch.float64, device=device)[..., None, None],
        tuple(stages),
        tuple(readers(each.wires, each.readouts, dtype, device) for each in measures),
        plan.columns,
        dtype,
    )


def _tabulated(
    fused: list[FusedRotation], places: dict[int, int], device: torch.device
) -> _Rotations:
    padded = list(zip_longest(*(step.rotations for step in fused), fillvalue=(0, 0)))
    axes, nodes = np.array(padded, int).reshape(len(padded), len(fused), 2).transpose(2, 0, 1)
    units = _UNITS[1 + axes]
    generators = np.block([[units.real, -units.imag], [units.imag, units.real]])
    angles = np.vectorize(places.__getitem__, otypes=[np.int64])(nodes)
    return _Rotations(
        torch.tensor(angles, device=device),
        torch.tensor(generators, dtype=torch.float64, device=device)[..., None, None],
    )


def _measured(
    tables: StateTables, leaves: Sequence[Tensor], rows: int, copies: int
) -> list[Tensor]:
    """Each measurement's probabilities or amplitudes, `(rows, copies, outcomes)`."""
    shared, by_row = tables.evaluator.stacks(leaves, rows, copies)
    matrices = (
        _blocks(tables, shared),
        _step_matrices(tables.shared, shared, tables, has_rows=False),
        _step_matrices(tables.by_row, by_row, tables, has_rows=True),
    )
    if tables.start is None:
        # The empty sum connects every leaf to the graph, so an unused one gets zeros, not None.
        state = (shared.new_ones(copies, 1, 1) + by_row[:0].sum()).to(tables.dtype)
    else:
        amplitudes = (by_row if tables.start_has_rows else shared).index_select(0, tables.start)
        state = amplitudes.transpose(0, 1).to(tables.dtype)
    state = torch.nn.functional.pad(state, (0, 0, 0, tables.size - state.shape[1]))

    def run(state: Tensor, stages: Sequence[_StateStage]) -> tuple[Tensor, ...]:
        found = []
        for kind, index, controls, order in stages:
            state = state.index_select(1, order)
            if kind == _MEASURE:
                found.append(state.square().unflatten(1, (index, -1)).sum(2))
            elif kind == _AMPLITUDES:
                found.append(state)
            elif controls:
                active = tables.size >> controls
                idle, rotated = state.split([tables.size - active, active], 1)
                rotated = _multiplied(matrices[kind][index], rotated)
                state = torch.cat([idle.expand(-1, -1, rotated.shape[2]), rotated], 1)
            else:
                state = _multiplied(matrices[kind][index], state)
        return state, *found

    count = len(tables.stages)
    if is_transformed() or rows * state.nbytes * count <= MAX_KEPT_BYTES * state.shape[2]:
        results = list(run(state, tables.stages)[1:])
    else:
        results, length = [], math.isqrt(count)
        for first in range(0, count, length):
            stages = tables.stages[first : first + length]
            state, *found = checkpoint(run, state, stages, use_reentrant=False)
            results += found
    return [result.expand(-1, -1, rows).permute(2, 0, 1) for result in results]


def _multiplied(matrix: Tensor, state: Tensor) -> Tensor:
    """The state times a shared `(copies, n, n)` matrix, or a per-row `(copies, 4, 4, rows)` one."""
    copies, size, rows = state.shape
    width = matrix.shape[1]
    if matrix.dim() == 3:
        return torch.bmm(matrix, state.reshape(copies, width, size // width * rows)).view_as(state)
    terms = matrix.unsqueeze(3) * state.reshape(copies, 1, width, size // width, rows)
    return terms.sum(2).flatten(1, 2)


def _step_matrices(
    fused: _Rotations, values: Tensor, tables: StateTables, has_rows: bool
) -> Sequence[Tensor]:
    """Each fused rotation's matrix, as `_multiplied` takes it."""
    if not len(fused.angles):
        return ()
    matrices = _matrices(fused, values, tables.identity).to(tables.dtype).permute(0, 3, 1, 2, 4)
    return (matrices if has_rows else matrices.squeeze(-1)).unbind()


def _matrices(fused: _Rotations, values: Tensor, identity: Tensor) -> Tensor:
    """`(steps, 4, 4, copies, rows)`, on the real parts of a pair and then its imaginary parts."""
    halves = (values[fused.angles] / 2)[:, :, None, None]
    product, *later = torch.addcmul(
        halves.cos() * identity, halves.sin(), fused.generators
    ).unbind()
    for factor in later:
        product = (factor.unsqueeze(3) * product.unsqueeze(1)).sum(2)
    return product


def _blocks(tables: StateTables, values: Tensor) -> Sequence[Tensor]:
    """Kronecker products, each `(copies, n, n)`, on all real parts and then all imaginary parts."""
    if not len(tables.blocks):
        return ()
    matrices = _matrices(tables.blocked, values, tables.identity)
    # Axes: wire, block, copy, then part and bit of the output, and of the input.
    factors = matrices.squeeze(-1).permute(0, 3, 1, 2)[tables.blocks].unflatten(4, (2, 2))
    product, *later = factors.unflatten(3, (2, 2)).unbind()
    for factor in later:
        pairs = torch.einsum("bcpiqj,bcqkrl->bcpikrjl", product, factor)
        product = pairs.flatten(6).flatten(3, 4)
    return product.flatten(4).flatten(2, 3).to(tables.dtype).unbind()
