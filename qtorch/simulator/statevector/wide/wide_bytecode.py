"""A plan as one array of integers, which the wide kernel interprets.

The header and the steps have the fields of `state_bytecode`, so `rotation_loops` serves both
kernels. Within a pass, a position has the bits of its place in the block, and above them those of
the block's number. Flips and masks are written for those bits.

A step walks its block in two loops. The outer one, by BASIS, goes through the *cases*: the parities
that the step's masks can have. The inner one, by INNER_BASIS, changes none of them.
"""

import functools
from typing import NamedTuple

import numpy as np

from qtorch.simulator.simd.bytecode import Bytecode
from qtorch.simulator.simd.lanes import LANES
from qtorch.simulator.statevector import state_bytecode as bc
from qtorch.simulator.statevector.state_plan import StatePlan
from qtorch.simulator.statevector.wide.bit_spaces import Span, counting_steps, parities, split
from qtorch.simulator.statevector.wide.cache_passes import Pass, passes
from qtorch.simulator.statevector.wide.float_steps import (
    LANE_BITS,
    NEGATED,
    FloatPlan,
    FloatStep,
    float_plan,
)

# Further fields of the header. In the scratch memory, OUTPUTS holds the statistics, STATE and
# COSTATE hold one block each, and START and COSTART are empty.
# - TERMS counts `(column, statistic, factor)`, and is -1 if the statistics are the columns.
# - START_BITS counts the bits of an index into START_NODES, and is 0 for the state |0>.
# - STATE_FLOATS counts the floats to copy if the result is the state, by two walks in step.
_FIELDS = range(bc.END + 1, bc.END + 13)
PASSES, PASS_TABLE, STATISTICS, TERMS, TERM_TABLE = _FIELDS[:5]
START_BITS, START_WALK, START_NODES = _FIELDS[5:8]
STATE_FLOATS, FIRST_COLUMN, COLUMN_WALK, POSITION_WALK = _FIELDS[8:]

# The fields of a pass. Floats from FILLED on are zero before it, whatever their memory holds.
FIRST_STEP, END_STEP, CHANGES_STATE, FILLED = range(4)
BLOCK_BITS, BLOCK_WALK, NUMBER_BITS, NUMBER_FLIPS, PASS_LENGTH = range(4, 9)

# Further fields of a step. Blocks from number BLOCKS on are still zero. A step of Pauli words has
# the bin of each at ITEMS, and one of probabilities what each lane changes in an outcome.
MASKS, MASK_TABLE, BLOCKS, FIRST_STATISTIC = range(bc.PLANES, bc.STEP_LENGTH)

#: The work of one case or one word, and of moving a vector to the cache and back.
_CASE_WORK, _COPY_WORK = 4, 1


class WideBytecode(NamedTuple):
    """The bytecode, whose `work` is that of one row, and each pass's blocks and work."""

    code: Bytecode
    passes: tuple[tuple[int, int], ...]


def assemble(plan: StatePlan, itemsize: int) -> WideBytecode:
    """Write a plan out for floats of 4 or 8 bytes."""
    floats, writer = float_plan(plan), _WideWriter(plan)
    for each in passes(floats, itemsize):
        writer.add_pass(each)
    block = (1 << max(each[BLOCK_BITS] for each in writer.passes)) // LANES
    statistics = (floats.statistics // LANES + 1) * 8 // itemsize  # These are float64.
    fields = writer.step_fields() | writer.start_fields(floats) | writer.result_fields(floats)
    fields |= writer.scratch_fields(itemsize, statistics, block, block, 0)
    fields |= {
        bc.SIZE: 1 << floats.bits,
        PASSES: len(writer.passes),
        PASS_TABLE: writer.write(word for each in writer.passes for word in each),
    }
    array = writer.finished(plan.table, plan.assumptions, plan.columns, fields)
    sizes = [1 << each[NUMBER_BITS] for each in writer.passes]
    # Nodes and rotations take a whole vector each, although there is only one row.
    work = sum(writer.work) + len(plan.table.nodes) + 4 * len(writer.steps) + plan.columns
    code = Bytecode(array, array.ctypes.data, fields[bc.SIZE], fields[bc.END], work)
    return WideBytecode(code, tuple(zip(sizes, writer.work, strict=True)))


class _WideWriter(bc.StepWriter):
    """Writes passes and their steps, and counts the work of each pass."""

    def __init__(self, plan: StatePlan) -> None:
        super().__init__(plan, _FIELDS.stop)
        self.passes: list[list[int]] = []
        self.work: list[int] = []

    def add_pass(self, group: Pass) -> None:
        inside, bits = group.basis, max([group.bits_before, *group.bits])
        highest = {flip.bit_length() - 1 for flip in inside}
        outside = [1 << bit for bit in range(bits) if bit not in highest]
        basis, block, first = inside + outside, Span(inside), len(self.steps)

        @functools.cache
        def mask(old: int) -> int:
            return parities(old, basis) | old & NEGATED

        work = _COPY_WORK << bits - LANE_BITS
        for step, reached in zip(group.steps, group.bits, strict=True):
            moved = step._replace(
                flip=block.coordinates(step.flip), masks=tuple(map(mask, step.masks))
            )
            within = sum(flip.bit_length() <= reached for flip in inside)
            work += self._add_step(moved, within, 1 << reached - within)
        self.work.append(work)
        changes_state = bits > group.bits_before or any(step.rotation for step in group.steps)
        self.passes.append(
            [
                *(first, len(self.steps), int(changes_state), 1 << group.bits_before),
                *(len(inside), self.write(counting_steps(inside[LANE_BITS:]))),
                *(len(outside), self.write(outside)),
            ]
        )

    def _add_step(self, step: FloatStep, bits: int, blocks: int) -> int:
        """Write a step that acts on this many bits of this many blocks, and give its work."""
        # A rotation visits one vector of each pair, and a general one only its real parts.
        paired = (1 << step.flip.bit_length()) >> 1 if step.rotation else 0
        skipped = (paired, LANES) if step.kind == bc.GENERAL else (paired,)
        free = [1 << bit for bit in range(LANE_BITS, bits) if 1 << bit not in skipped]
        cases, inner = split(free, step.masks)
        walk = counting_steps(cases)[:-1]
        if step.rotation:
            written = self.rotation_step(step.rotation, walk)
        elif step.kind == bc.PARITIES:
            bins = [parities(mask, cases) for mask in step.masks]
            written = self.step(step.kind, False, walk, 0, bins)
        else:
            outcomes = [parities(lane, step.masks) for lane in range(LANES)]
            written = self.step(step.kind, False, walk, 0, outcomes)
        written[bc.PARTNER] = step.flip
        written[bc.INNER_DIMENSIONS] = len(inner)
        written[bc.INNER_BASIS] = self.write(counting_steps(inner))
        written[MASKS:] = len(step.masks), self.write(step.masks), blocks, step.first_statistic
        vectors = (2 if step.kind == bc.GENERAL else 1) << len(inner)
        case_work = _CASE_WORK * (len(step.masks) if step.kind == bc.PROBABILITIES else 1)
        in_cases = (case_work + vectors // 2) << len(cases)
        return blocks * (in_cases + _CASE_WORK * len(step.masks))

    def start_fields(self, floats: FloatPlan) -> dict[int, int]:
        """The header's fields for the amplitudes before the first pass."""
        start = floats.start
        nodes = np.stack([start.real, start.imaginary], 1).ravel().tolist() if start else []
        return {
            START_BITS: len(floats.start_flips),
            START_WALK: self.write(counting_steps(floats.start_flips)),
            START_NODES: self.write(nodes),
        }

    def result_fields(self, floats: FloatPlan) -> dict[int, int]:
        """Those for the results after the last pass."""
        terms = np.array(floats.terms or [], np.float64).reshape(-1, 3)
        terms = terms[terms[:, 0].argsort(kind="stable")]
        words = np.column_stack([terms[:, :2].astype(np.int64), terms[:, 2].view(np.int64)])
        # A state is copied in nearly the order of its columns, as scattered writes are the slowest.
        masks, bits = floats.amplitude_masks, floats.bits
        both = Span(parities(1 << bit, masks) << bits | 1 << bit for bit in range(bits))
        pairs = [divmod(each, 1 << bits) for each in both.ascending_basis() if each >> bits]
        return {
            STATISTICS: floats.statistics,
            TERMS: -1 if floats.terms is None else len(terms),
            TERM_TABLE: self.write(words.ravel().tolist()),
            STATE_FLOATS: 1 << len(pairs) if masks else 0,
            FIRST_COLUMN: parities(NEGATED, masks),
            COLUMN_WALK: self.write(counting_steps(column for column, _ in pairs)),
            POSITION_WALK: self.write(counting_steps(position for _, position in pairs)),
        }
