"""A plan's steps in terms of the positions of one row's floats.

X and CNOT move nothing. They change which XOR of a position *flips* each wire, and which *mask* of
a position's bits has each wire's value as its parity. Whether a float is an imaginary part is one
more such bit. A rotation about any Pauli word then mixes each float with one other, as does the
word itself, so either is one step.

The bits of a position are the flips themselves, in the order in which gates first use them. The
state therefore grows from the start of its memory, and has no room for what no gate can reach: the
other parity of a molecule's electrons, or the imaginary parts in a real circuit.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import xor
from typing import NamedTuple

from qtorch.ir.gates import Gate
from qtorch.ir.traced_circuit import Amplitudes, Readout
from qtorch.simulator.simd.lanes import LANES
from qtorch.simulator.statevector.state_bytecode import GENERAL, ONE_AXIS, PARITIES, PROBABILITIES
from qtorch.simulator.statevector.state_plan import FusedRotation, Measure, StatePlan
from qtorch.simulator.statevector.wide.bit_spaces import Span, parities

LANE_BITS = LANES.bit_length() - 1
#: A bit that every position counts as having, so that a mask with it has the opposite parity.
NEGATED = 1 << 62
#: The bit for imaginary parts, while the other bits are still the wires as they were at the start.
_IMAGINARY = 1 << 61
_MAX_WIRES = 56


class FloatStep(NamedTuple):
    """A step that pairs each float with the one whose position differs by `flip`.

    Attributes:
        masks: For a rotation, the one whose parity negates the sine, and then its controls. For
            `PARITIES`, the sign of each Pauli word. For `PROBABILITIES`, each bit of the outcome.
        rotation: The rotation, if it is one.
        first_statistic: Where a measurement's means or probabilities go.
    """

    kind: int
    flip: int
    masks: tuple[int, ...]
    rotation: FusedRotation | None = None
    first_statistic: int = 0


class FloatPlan(NamedTuple):
    """All that the kernel does for one row.

    Attributes:
        bits: How many bits a position has.
        imaginary: The one that marks imaginary parts, or 0 if the state is real.
        start: The amplitudes that some wires start with, if any do.
        start_flips: The flip for each bit of an index into the real and imaginary parts of those.
        amplitude_masks: If the result is the state, the mask for each bit of a column's number.
        statistics: How many means and probabilities the steps read.
        terms: `(column, statistic, factor)`, or None if the statistics are the columns.
    """

    bits: int
    imaginary: int
    steps: list[FloatStep]
    start: Amplitudes | None
    start_flips: list[int]
    amplitude_masks: list[int]
    statistics: int
    terms: list[tuple[int, int, float]] | None


def float_plan(plan: StatePlan) -> FloatPlan:
    """The steps of a plan that is no derivative."""
    if plan.num_wires > _MAX_WIRES:
        raise ValueError(f"A circuit can have at most {_MAX_WIRES} qubits, whatever the limits.")
    frame = _Frame(plan)
    rotations = [step for step in frame.steps if step.rotation]
    flips = [*frame.start_flips, *(step.flip for step in rotations)]
    is_complex = any(step.kind == GENERAL for step in rotations) or any(
        flip & _IMAGINARY for flip in flips
    )
    # A narrow circuit fills the lanes with bits that are no wire's, where all amplitudes are zero.
    spare = [1 << bit for bit in range(plan.num_wires, plan.num_wires + LANE_BITS)]
    basis = Span(flip & ~_IMAGINARY for flip in flips).basis
    basis += spare[len(basis) :]
    if is_complex:
        basis.insert(LANE_BITS, _IMAGINARY)
    reachable = Span(basis)

    @functools.cache
    def mask(old: int) -> int:
        return parities(old, basis) | old & NEGATED

    # A Pauli word that leads out of the reachable states has the mean 0.
    steps = [
        step._replace(flip=reachable.coordinates(step.flip), masks=tuple(map(mask, step.masks)))
        for step in frame.steps
        if step.flip in reachable
    ]
    return FloatPlan(
        len(basis),
        LANES if is_complex else 0,
        steps,
        frame.start,
        list(map(reachable.coordinates, frame.start_flips)),
        list(map(mask, frame.amplitude_masks)),
        frame.statistics,
        None if plan.gives_distributions else frame.terms,
    )


class _Frame:
    """Follows each wire's flip and mask through a plan, and collects the steps."""

    def __init__(self, plan: StatePlan) -> None:
        self._flips = [1 << wire for wire in range(plan.num_wires)]
        self._masks = list(self._flips)
        self.steps: list[FloatStep] = []
        self.start: Amplitudes | None = None
        self.start_flips: list[int] = []
        self.amplitude_masks: list[int] = []
        self.statistics = 0
        self.terms: list[tuple[int, int, float]] = []
        #: The words that read the present state: by flip, then by mask, their columns and factors.
        self._words = defaultdict[int, dict[int, list[tuple[int, float]]]](dict)
        for step in plan.steps:
            if isinstance(step, FusedRotation):
                self._read_words()
                self._rotation(step)
            elif isinstance(step, Gate):
                self._pauli_x(step)
            elif isinstance(step, Amplitudes):
                self.start = step
                self.start_flips = [_IMAGINARY, *(self._flips[w] for w in reversed(step.wires))]
            elif isinstance(step, Measure):
                self._measure(step, plan.gives_distributions)
        self._read_words()

    def _pauli_x(self, gate: Gate[int]) -> None:
        if not gate.controls:
            self._masks[gate.target] ^= NEGATED
            return
        [control] = gate.controls
        self._masks[gate.target] ^= self._masks[control]
        self._flips[control] ^= self._flips[gate.target]

    def _rotation(self, fused: FusedRotation) -> None:
        kind, flip, sign = GENERAL, self._flips[fused.target], self._masks[fused.target]
        if fused.axis is not None:
            about_x = flip ^ _IMAGINARY, _IMAGINARY
            about_y = flip, sign ^ NEGATED
            about_z = _IMAGINARY, sign ^ _IMAGINARY
            kind, (flip, sign) = ONE_AXIS, (about_x, about_y, about_z)[fused.axis]
        controls = (self._masks[wire] for wire in fused.controls)
        self.steps.append(FloatStep(kind, flip, (sign, *controls), fused))

    def _measure(self, measure: Measure, gives_distribution: bool) -> None:
        if not measure.readouts:
            self.amplitude_masks = [_IMAGINARY, *self._masks_of(measure.wires)]
        elif gives_distribution:
            self._table(Readout(measure.wires, False, ()))
        else:
            for readout in measure.readouts:
                if readout.parities:
                    self._add_words(readout, dict(measure.letters))
                else:
                    self._table(readout)

    def _table(self, readout: Readout) -> None:
        first = self.statistics
        self.steps.append(FloatStep(PROBABILITIES, 0, self._masks_of(readout.wires), None, first))
        self.terms += [(column, first + bits, factor) for column, bits, factor in readout.terms]
        self.statistics += 2 ** len(readout.wires)

    def _add_words(self, readout: Readout, letters: dict[int, str]) -> None:
        for column, bits, factor in readout.terms:
            wires = [wire for k, wire in enumerate(reversed(readout.wires)) if bits >> k & 1]
            flip = _sum(self._flips[wire] for wire in wires if wire in letters)
            sign = _sum(self._masks[wire] for wire in wires if letters.get(wire) != "X")
            # Each Y is -i times a Z after an X, and -i swaps real and imaginary parts.
            pairs_of_y, odd_y = divmod(sum(letters.get(wire) == "Y" for wire in wires), 2)
            flip ^= _IMAGINARY * odd_y
            sign ^= (_IMAGINARY * odd_y) ^ (NEGATED * (pairs_of_y % 2))
            self._words[flip].setdefault(sign, []).append((column, factor))

    def _read_words(self) -> None:
        """Words that flip the same bits share the products of their floats, and so one step."""
        for flip, words in self._words.items():
            self.steps.append(FloatStep(PARITIES, flip, tuple(words), None, self.statistics))
            for statistic, uses in enumerate(words.values(), self.statistics):
                self.terms += [(column, statistic, factor) for column, factor in uses]
            self.statistics += len(words)
        self._words.clear()

    def _masks_of(self, wires: Sequence[int]) -> tuple[int, ...]:
        return tuple(self._masks[wire] for wire in reversed(wires))


def _sum(vectors: Iterable[int]) -> int:
    return functools.reduce(xor, vectors, 0)
