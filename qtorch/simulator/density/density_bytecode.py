"""A density plan as one array of integers, which the density kernel interprets.

A channel cannot be undone, so the backward pass needs the state before each step. It stores them
while they fit `MAX_STORED_BYTES`. Past that it stores the state in the middle, does the second half
and then works the first half out again, so memory grows only with the logarithm of the depth.

Positions count floats: each number of the state is a vector of rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from qtorch.simulator.density.density_plan import DensityPlan
from qtorch.simulator.density.fusion import TERMS_A_PASS
from qtorch.simulator.simd.bytecode import OWN_FIELDS, Bytecode, BytecodeWriter, float_bits
from qtorch.simulator.simd.lanes import LANES

MAX_STORED_BYTES = 2**27

# The header's own fields. The forward and the backward pass each have a count of moves, their
# table, the position of the result or of its gradient, and the floats of memory that they need.
FORWARD, BACKWARD, _HEADER = (OWN_FIELDS + 4 * k for k in range(3))
MOVES, MOVE_TABLE, RESULT, FLOATS = range(4)

# A move multiplies the state at READ by a step's matrix, into WRITE. Given the STATE before that
# step, it multiplies by the transpose and finds the entries' gradients. The other wires' positions
# are the sums of an OUTER and an INNER pair, each a place to read and a place to write.
READ, WRITE, STATE, PASSES, PASS_TABLE, OUTER, OUTER_TABLE, INNER, INNER_TABLE = range(9)
MOVE_LENGTH = 9
# A pass writes one row of the matrix, or ADDS to it, from `(place, node, factor)` of each term.
TARGET, ADDS, TERMS = range(3)
PASS_LENGTH = TERMS + 3 * TERMS_A_PASS
#: So many positions of the other wires stay in the fastest cache while all passes go over them.
_INNER_POSITIONS = 32


def assemble(plan: DensityPlan, itemsize: int) -> Bytecode:
    """Write a plan out for floats of 4 or 8 bytes."""
    writer = _Writer(plan, MAX_STORED_BYTES // itemsize)
    count, buffers = len(plan.steps), writer.buffers
    writer.advance(0, count, 0, buffers[count % 2])
    fields = dict(enumerate([*writer.take_moves(), buffers[count % 2] if count else 0], FORWARD))
    writer.undo(0, count, 0, buffers[4])
    fields |= enumerate([*writer.take_moves(), buffers[2 + count % 2]], BACKWARD)
    fields |= {FORWARD + FLOATS: buffers[2], BACKWARD + FLOATS: writer.end}
    array = writer.finished(plan.table, plan.assumptions, plan.columns, fields)
    work = (sum(writer.sizes) // LANES + len(plan.table.nodes) - plan.table.shared) // 2
    # No final state is kept: it would not help the backward pass.
    return Bytecode(array, array.ctypes.data, 0, writer.end * itemsize, work)


class _Writer(BytecodeWriter):
    """Memory holds the number 1, two states and two gradients in turn, and the stored states."""

    def __init__(self, plan: DensityPlan, most_stored: int) -> None:
        super().__init__(_HEADER)
        self._moves: list[list[int]] = []
        self._tables: dict[bytes, int] = {}
        shape = [1] * plan.axes
        self.sizes, self._steps = [LANES], []
        for axes, before, after, terms in plan.steps:
            old = _strides(shape)
            for axis, size in zip(axes, after, strict=True):
                shape[axis] = size
            new = _strides(shape)
            self.sizes.append(LANES * math.prod(shape))
            reads, writes = _places(before, old[[*axes]]), _places(after, new[[*axes]])
            rest = [axis for axis in range(plan.axes) if axis not in axes]
            cut = len(rest)
            while cut and math.prod(shape[axis] for axis in rest[cut - 1 :]) <= _INNER_POSITIONS:
                cut -= 1
            walks = [([shape[a] for a in part], part) for part in (rest[:cut], rest[cut:])]
            transposed = [(column, row, *entry) for row, column, *entry in terms]
            self._steps.append(
                (
                    self._passes(terms, reads, writes) + self._walks(walks, old, new),
                    self._passes(transposed, writes, reads) + self._walks(walks, new, old),
                )
            )
        # A little apart, so that equal positions do not share a line of the cache.
        self.buffers = [LANES * 2 + k * (max(self.sizes) + 10 * LANES) for k in range(5)]
        self.end = self.buffers[4]
        self._limit = self.end + most_stored

    def take_moves(self) -> tuple[int, int]:
        moves, self._moves = self._moves, []
        return len(moves), self.write(word for move in moves for word in move)

    def advance(self, first: int, end: int, at: int, to: int) -> None:
        """Take the state at one position through some steps, to another."""
        for step in range(first, end):
            target = to if step + 1 == end else self.buffers[(step + 1) % 2]
            self._moves.append([at, target, -1, *self._steps[step][0]])
            at = target

    def undo(self, first: int, end: int, at: int, free: int) -> None:
        """Take the gradient back through some steps, given the state before them."""
        self.end = max(self.end, free)
        if end - first > 1 and free + sum(self.sizes[first + 1 : end]) > self._limit:
            middle = (first + end) // 2
            self.advance(first, middle, at, free)
            self.undo(middle, end, free, free + self.sizes[middle])
            self.undo(first, middle, at, free)
            return
        places = [at]
        for step in range(first + 1, end):
            self.advance(step - 1, step, places[-1], free)
            places.append(free)
            free += self.sizes[step]
        self.end = max(self.end, free)
        for step in reversed(range(first, end)):
            gradients = self.buffers[2 + (step + 1) % 2], self.buffers[2 + step % 2]
            self._moves.append([*gradients, places[step - first], *self._steps[step][1]])

    def _passes(
        self, terms: Iterable[Sequence[float]], reads: list[int], writes: list[int]
    ) -> list[int]:
        rows = defaultdict(list)
        for row, column, factor, node in terms:
            rows[row].append((reads[int(column)], int(node), float_bits(factor)))
        words = []
        for row, target in enumerate(writes):
            own = rows[row] or [(0, 0, 0)]
            own += [(own[-1][0], 0, 0)] * (-len(own) % TERMS_A_PASS)
            for first in range(0, len(own), TERMS_A_PASS):
                chosen = own[first : first + TERMS_A_PASS]
                words += [target, first, *(word for term in chosen for word in term)]
        return [len(words) // PASS_LENGTH, self.write(words)]

    def _walks(
        self, walks: Iterable[tuple[list[int], list[int]]], reads: np.ndarray, writes: np.ndarray
    ) -> list[int]:
        found = []
        for sizes, axes in walks:
            pairs = np.array([_places(sizes, strides[axes]) for strides in (reads, writes)]).T
            if (key := pairs.tobytes()) not in self._tables:
                self._tables[key] = self.write(pairs.ravel().tolist())
            found += [len(pairs), self._tables[key]]
        return found


def _strides(shape: Sequence[int]) -> np.ndarray:
    return LANES * np.cumprod([1, *shape[:0:-1]])[::-1]


def _places(sizes: Sequence[int], strides: np.ndarray) -> list[int]:
    places = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        places = (places[:, None] + stride * np.arange(size)).ravel()
    return places.tolist()
