"""A plan as one array of integers, which the state-vector kernel interprets.

The kernel never moves an amplitude for X or CNOT. Basis state b lies at `origin` XOR the `masks` of
its set wires, and an X or a CNOT changes only those. A gate's pairs are then an affine subspace,
which the kernel walks in Gray-code order, one XOR a step. The subspace leaves out control wires,
and wires that are still |0>, so the first layer of a circuit costs as much as two gates.

Positions count floats: an amplitude is a vector of real parts, then one of imaginary parts.
"""

from collections.abc import Sequence

import numpy as np

from qtorch.ir.gates import Gate
from qtorch.ir.traced_circuit import Amplitudes, Readout
from qtorch.simulator.simd.bytecode import OWN_FIELDS, Bytecode, BytecodeWriter, float_bits
from qtorch.simulator.simd.lanes import LANES
from qtorch.simulator.statevector.state_plan import FusedRotation, Measure, StatePlan, TangentGate

# The header's own fields: counts and the starts of tables, and then the byte at which each part of
# the scratch memory starts. The costate is the state's gradient. START and COSTART hold the
# state and the costate after the steps that are the same for all rows.
_FIELDS = range(OWN_FIELDS, OWN_FIELDS + 19)
SIZE, ANGLES, SHARED_ANGLES, ANGLE_TABLE, STEPS, SHARED_STEPS, STEP_TABLE = _FIELDS[:7]
VALUES, ADJOINTS, SLOPES, COS_SIN, QUATERNIONS, OUTPUTS, BINS = _FIELDS[7:14]
STATE, START, COSTATE, COSTART, END = _FIELDS[14:]

# The fields of a step. Every step walks 2^DIMENSIONS positions from ORIGIN, by the masks at BASIS.
# - A rotation has COUNT `(axis, angle)` pairs at ITEMS, and pairs each position with its PARTNER.
# - A preparation has `(real, imaginary)` nodes at ITEMS.
# - A readout has COUNT `(column, bin, factor)` terms at ITEMS. For each bin it walks the other
#   wires by INNER_BASIS, and multiplies each amplitude by its PARTNER, which is that amplitude
#   itself except in a derivative.
KIND, HAS_ROWS, ORIGIN, DIMENSIONS, BASIS, COUNT, ITEMS, PARTNER = range(8)
INNER_DIMENSIONS, INNER_BASIS = range(8, 10)
#: A rotation about one axis acts in two planes of a pair's four floats, which four masks pick.
PLANES = 11
#: 1 for a rotation without controls, whose rounding scales every amplitude alike.
ACTS_ON_ALL = 10
STEP_LENGTH = 15
#: A tangent gate is two steps: 1 changes only each plane's first float, and -1 only its second.
TANGENT_HALF = INNER_BASIS
# The kinds of step.
ONE_AXIS, GENERAL, PREPARE, PROBABILITIES, PARITIES, AMPLITUDES = range(6)


def assemble(plan: StatePlan, itemsize: int) -> Bytecode:
    """Write a plan out for floats of 4 or 8 bytes."""
    writer, outcomes = _StateWriter(plan), 0
    for step in plan.steps:
        if isinstance(step, Measure) and not step.readouts:
            writer.amplitudes(step.wires)
        elif isinstance(step, Measure) and plan.gives_distributions:
            terms = tuple((outcomes + k, k, 1.0) for k in range(2 ** len(step.wires)))
            writer.readout(Readout(step.wires, False, terms))
            outcomes += len(terms)
        elif isinstance(step, Measure):
            for readout in step.readouts:
                writer.readout(readout)
        elif isinstance(step, FusedRotation):
            writer.rotation(step)
        elif isinstance(step, Gate):
            writer.pauli_x(step)
        elif isinstance(step, TangentGate):
            writer.tangent(step)
        else:
            writer.prepare(step)

    steps, size = writer.steps, 2 * LANES << plan.num_wires
    shared_steps = next(k for k, step in enumerate(steps) if step[HAS_ROWS] or step[KIND] > PREPARE)
    fields = {SIZE: size, SHARED_STEPS: shared_steps, **writer.step_fields()}
    start = size // LANES if shared_steps else 0
    fields |= writer.scratch_fields(itemsize, plan.columns, writer.max_bins, size // LANES, start)
    array = writer.finished(plan.table, plan.assumptions, plan.columns, fields)
    work = [8 + 2 ** (step[DIMENSIONS] + step[INNER_DIMENSIONS]) for step in steps]
    own, shared = sum(work[shared_steps:]), sum(work[:shared_steps])
    return Bytecode(array, array.ctypes.data, size, fields[END], own, shared)


class StepWriter(BytecodeWriter):
    """Writes what both state-vector kernels have: steps, their angles and the scratch memory."""

    def __init__(self, plan: StatePlan, header_length: int) -> None:
        super().__init__(header_length)
        self.plan, self.origin = plan, 0
        self.steps: list[list[int]] = []
        fused = (step for step in plan.steps if isinstance(step, FusedRotation))
        nodes = {node for step in fused for _, node in step.rotations}
        # The table of angles holds ~node for a tangent gate, whose angle needs no cosine or sine.
        nodes.update(~step.node for step in plan.steps if isinstance(step, TangentGate))
        ordered = sorted(nodes, key=lambda node: max(node, ~node))
        self.angles = {node: place for place, node in enumerate(ordered)}

    def step(
        self, kind: int, has_rows: bool, basis: list[int], count: int, items: list[int]
    ) -> list[int]:
        """Add a step, and give its fields for the rest to be filled in."""
        # A walk reads one mask past the end after its last position, hence the extra 0.
        start = [kind, has_rows, self.origin, len(basis), self.write([*basis, 0]), count]
        self.steps.append([*start, self.write(items), *[0] * (STEP_LENGTH - PARTNER)])
        return self.steps[-1]

    def rotation_step(self, fused: FusedRotation, basis: list[int]) -> list[int]:
        """Likewise, with all that `rotation_loops` needs."""
        items = [word for axis, node in fused.rotations for word in (axis, self.angles[node])]
        kind = GENERAL if fused.axis is None else ONE_AXIS
        step = self.step(kind, self.plan.has_rows(fused), basis, len(fused.rotations), items)
        step[ACTS_ON_ALL] = 0 if fused.controls else 1
        return step

    def step_fields(self) -> dict[int, int]:
        """Write the tables of angles and steps, and give the header's fields for them."""
        return {
            ANGLES: len(self.angles),
            SHARED_ANGLES: sum(max(node, ~node) < self.plan.table.shared for node in self.angles),
            ANGLE_TABLE: self.write(self.angles),
            STEPS: len(self.steps),
            STEP_TABLE: self.write(int(word) for step in self.steps for word in step),
        }

    def scratch_fields(
        self, itemsize: int, outputs: int, bins: int, state: int, start: int
    ) -> dict[int, int]:
        """The header's fields for the scratch memory, given some of its parts in vectors."""
        nodes, steps = len(self.plan.table.nodes), len(self.steps)
        in_float64 = [nodes, nodes, 3 * steps, 2 * len(self.angles)]
        # Five more after each state keep equal positions of two states out of one cache set.
        others = [4 * steps, outputs, bins, *[state + 5, start + 5] * 2]
        lengths = [8 * count for count in in_float64] + [itemsize * count for count in others]
        return dict(enumerate((np.cumsum([0, *lengths]) * LANES).tolist(), VALUES))


class _StateWriter(StepWriter):
    """Writes steps, tracking where each basis state lies and which wires are active (not |0>)."""

    def __init__(self, plan: StatePlan) -> None:
        super().__init__(plan, END + 1)
        self.masks = [2 * LANES << bit for bit in reversed(range(plan.num_wires))]
        self.max_bins = 0
        self.active_wires: set[int] = set()

    def pauli_x(self, gate: Gate[int]) -> None:
        if self.active_wires.issuperset(gate.controls):
            self.active_wires.add(gate.target)
            if gate.controls:
                self.masks[gate.controls[0]] ^= self.masks[gate.target]
            else:
                self.origin ^= self.masks[gate.target]

    def rotation(self, fused: FusedRotation) -> None:
        if not self.active_wires.issuperset(fused.controls):
            return
        self.active_wires.add(fused.target)
        step = self.rotation_step(fused, self._other_wires_basis((fused.target, *fused.controls)))
        step[PARTNER] = self.masks[fused.target]
        for wire in fused.controls:
            step[ORIGIN] ^= self.masks[wire]
        if fused.axis is not None:
            step[PLANES:] = _planes(fused.axis, step[PARTNER])

    def tangent(self, gate: TangentGate) -> None:
        target, controls, axis, node, marks = gate
        if not self.active_wires.issuperset(controls):
            return
        self.active_wires.update((target, *marks))
        free, marked = (
            self._other_wires_basis((target, *controls, *marks)),
            sum(self._masks_of(marks)),
        )
        a, b, c, d = _planes(axis, self.masks[target])
        halves = {1: (a ^ marked, b, c ^ marked, d), -1: (a, b ^ marked, c, d ^ marked)}
        for half, planes in halves.items():
            items = [axis, self.angles[~node]]
            step = self.step(ONE_AXIS, self.plan.has_rows(gate), free, 1, items)
            step[TANGENT_HALF], step[PLANES:] = half, planes
            for wire in controls:
                step[ORIGIN] ^= self.masks[wire]

    def prepare(self, start: Amplitudes) -> None:
        self.active_wires.update(start.wires)
        items = [node for pair in zip(start.real, start.imaginary, strict=True) for node in pair]
        self.step(PREPARE, self.plan.has_rows(start), self._masks_of(start.wires), 0, items)

    def amplitudes(self, wires: Sequence[int]) -> None:
        self.step(AMPLITUDES, False, self._masks_of(wires), 0, [])

    def readout(self, readout: Readout) -> None:
        wires, parities, terms = readout
        self.max_bins = max(self.max_bins, 2 ** len(wires))
        items = [
            word for column, bits, factor in terms for word in (column, bits, float_bits(factor))
        ]
        kind, others = PARITIES if parities else PROBABILITIES, self._other_wires_basis(wires)
        step = self.step(kind, False, self._masks_of(wires), len(terms), items)
        step[INNER_DIMENSIONS], step[INNER_BASIS] = len(others), self.write([*others, 0])
        step[PARTNER] = sum(self.masks[len(self.masks) - self.plan.order :])

    def _masks_of(self, wires: Sequence[int]) -> list[int]:
        return [self.masks[wire] for wire in reversed(wires)]

    def _other_wires_basis(self, taken: Sequence[int]) -> list[int]:
        """A basis of the other active wires' masks, reduced and sorted for memory locality."""
        basis: list[int] = []
        for mask in (self.masks[wire] for wire in self.active_wires if wire not in taken):
            for other in basis:
                mask = min(mask, mask ^ other)
            basis.append(mask)
        return sorted(basis)


def _planes(axis: int, partner: int) -> tuple[int, int, int, int]:
    """The two pairs of floats that a rotation about X, Y or Z mixes with each other."""
    real0, imag0, real1, imag1 = 0, LANES, partner, partner ^ LANES
    about_x = real0, imag1, real1, imag0
    about_y = real1, real0, imag1, imag0
    about_z = real0, imag0, imag1, real1
    return (about_x, about_y, about_z)[axis]
