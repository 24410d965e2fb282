"""Grouping steps into passes, so that a state crosses the memory bus once for many gates.

The flips of a pass span only a few dimensions. Each coset of that span is a *block* of floats that
the pass mixes only with each other, so a block goes through all its steps while it is in the cache.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from qtorch.simulator.statevector.wide.bit_spaces import Span
from qtorch.simulator.statevector.wide.float_steps import LANE_BITS, FloatPlan, FloatStep

#: A block, and its gradient's, take half of a core's second-level cache.
BLOCK_BYTES = 2**18
#: A block is made of runs of adjacent bytes, which must be this long for memory to be quick.
RUN_BYTES = 2**9
#: How many steps a pass leaves for later before it stops looking for more that fit.
_MAX_POSTPONED = 200


class Pass(NamedTuple):
    """Steps in order of time.

    Attributes:
        basis: The flip for each bit of a position within a block, in ascending order.
        bits_before: How many bits the positions have that may be non-zero before the pass.
        bits: Likewise, after each step.
    """

    basis: list[int]
    steps: list[FloatStep]
    bits_before: int
    bits: list[int]


def passes(plan: FloatPlan, itemsize: int) -> Iterator[Pass]:
    """At least one pass. Steps overtake those that they commute with, if that saves passes."""
    bits = max(LANE_BITS, *(flip.bit_length() for flip in (plan.imaginary, *plan.start_flips)))
    run_bits = max(LANE_BITS + 1, (RUN_BYTES // itemsize).bit_length() - 1)
    block_bits = max(run_bits + 1, (BLOCK_BYTES // itemsize).bit_length() - 1)
    waiting = deque(plan.steps)
    while True:
        span = Span(1 << bit for bit in range(run_bits))
        steps = _take_fitting(waiting, span, block_bits, plan.imaginary)
        before, after_each = bits, []
        for step in steps:
            bits = max(bits, step.flip.bit_length())
            after_each.append(bits)
        for bit in range(bits):
            if len(span.basis) < block_bits:
                span.add(1 << bit)
        basis = [flip for flip in span.ascending_basis() if flip.bit_length() <= bits]
        yield Pass(basis, steps, before, after_each)
        if not waiting:
            return


def _take_fitting(
    waiting: deque[FloatStep], span: Span, dimensions: int, imaginary: int
) -> list[FloatStep]:
    """Remove the steps that can run next, and extend the span to their flips."""
    taken: list[FloatStep] = []
    postponed: list[FloatStep] = []
    rotations, measurements = _Obstacles(imaginary), _Obstacles(imaginary)
    while waiting and len(postponed) < _MAX_POSTPONED:
        step = waiting.popleft()
        fits = len(span.basis) < dimensions or step.flip in span
        # Reading the state does not change it, so measurements never hold each other up.
        if fits and rotations.let_by(step) and (not step.rotation or measurements.let_by(step)):
            taken.append(step)
            span.add(step.flip)
        else:
            postponed.append(step)
            (rotations if step.rotation else measurements).add(step)
    waiting.extendleft(reversed(postponed))
    return taken


class _Obstacles:
    """Postponed steps. A step commutes with one if neither's flip changes the other's masks."""

    def __init__(self, imaginary: int) -> None:
        self._flips, self._masks = Span(), Span()
        self._wire_bits = ~imaginary  # A factor of i commutes with everything.

    def add(self, step: FloatStep) -> None:
        self._flips.add(step.flip & self._wire_bits)
        for mask in step.masks:
            self._masks.add(mask & self._wire_bits)

    def let_by(self, step: FloatStep) -> bool:
        flips_none = self._masks.is_orthogonal_to(step.flip)
        return flips_none and all(map(self._flips.is_orthogonal_to, step.masks))
