"""A density plan as one array of integers, which the density kernel interprets.

A channel cannot be undone, so the backward pass needs the state before each step. Those states are
stored while they fit `MAX_STORED_BYTES`. Past that, the state in the middle is a checkpoint: the
second half is differentiated, and then the first half is recomputed. So memory grows only with the
logarithm of the depth.

Positions count floats: each number of the state is a vector of rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from qtorch.simulator.density.density_plan import DensityPlan
from qtorch.simulator.density.fusion import TERMS_PER_PASS
from qtorch.simulator.simd.bytecode import OWN_FIELDS, Bytecode, BytecodeWriter, float_bits
from qtorch.simulator.simd.lanes import LANES

MAX_STORED_BYTES = 2**27

# The header's own fields. The forward and the backward pass each have a count of products, their
# table, the position of the result or of its gradient, and the floats of memory that they need.
FORWARD, BACKWARD, _HEADER = (OWN_FIELDS + 4 * k for k in range(3))
PRODUCTS, PRODUCT_TABLE, RESULT, FLOATS = range(4)

# The fields of a product, which multiplies the state at READ by a step's matrix, into WRITE. In the
# backward pass STATE is the state before that step, the matrix is transposed, and the entries'
# gradients are found too. Otherwise STATE is -1. An OUTER and an INNER loop go over the other
# wires, each with a table of `(read, write)` offsets.
READ, WRITE, STATE, PASSES, PASS_TABLE, OUTER, OUTER_TABLE, INNER, INNER_TABLE = range(9)
PRODUCT_LENGTH = 9
# A pass writes one row of the matrix, or ADDS to it, from `(place, node, factor)` of each term.
TARGET, ADDS, TERMS = range(3)
PASS_LENGTH = TERMS + 3 * TERMS_PER_PASS
#: The inner loop is at most this long, so that its data stays in the L1 cache for all passes.
_INNER_POSITIONS = 32


def assemble(plan: DensityPlan, itemsize: int) -> Bytecode:
    """Write a plan out for floats of 4 or 8 bytes."""
    writer = _DensityWriter(plan, MAX_STORED_BYTES // itemsize)
    count, buffers = len(plan.steps), writer.buffers
    writer.add_forward(0, count, 0, buffers[count % 2])
    fields = dict(
        enumerate([*writer.write_products(), buffers[count % 2] if count else 0], FORWARD)
    )
    writer.add_backward(0, count, 0, buffers[4])
    fields |= enumerate([*writer.write_products(), buffers[2 + count % 2]], BACKWARD)
    fields |= {FORWARD + FLOATS: buffers[2], BACKWARD + FLOATS: writer.end}
    array = writer.finished(plan.table, plan.assumptions, plan.columns, fields)
    work = (sum(writer.sizes) // LANES + len(plan.table.nodes) - plan.table.shared) // 2
    # No final state is kept: it would not help the backward pass.
    return Bytecode(array, array.ctypes.data, 0, writer.end * itemsize, work)


class _DensityWriter(BytecodeWriter):
    """Lays out memory: the number 1, two state buffers, two gradient buffers, the stored states."""

    def __init__(self, plan: DensityPlan, max_stored: int) -> None:
        super().__init__(_HEADER)
        self._products: list[list[int]] = []
        self._tables: dict[bytes, int] = {}
        shape = [1] * plan.axes
        self.sizes, self._steps = [LANES], []
        for axes, before, after, terms in plan.steps:
            old = _strides(shape)
            for axis, size in zip(axes, after, strict=True):
                shape[axis] = size
            new = _strides(shape)
            self.sizes.append(LANES * math.prod(shape))
            reads, writes = _offsets(before, old[[*axes]]), _offsets(after, new[[*axes]])
            rest = [axis for axis in range(plan.axes) if axis not in axes]
            inner_start = len(rest)
            while (
                inner_start
                and math.prod(shape[axis] for axis in rest[inner_start - 1 :]) <= _INNER_POSITIONS
            ):
                inner_start -= 1
            loops = [
                ([shape[a] for a in part], part)
                for part in (rest[:inner_start], rest[inner_start:])
            ]
            transposed = [(column, row, *entry) for row, column, *entry in terms]
            self._steps.append(
                (
                    self._passes(terms, reads, writes) + self._offset_tables(loops, old, new),
                    self._passes(transposed, writes, reads) + self._offset_tables(loops, new, old),
                )
            )
        # The padding keeps equal positions of two buffers from competing for one cache set.
        self.buffers = [LANES * 2 + k * (max(self.sizes) + 10 * LANES) for k in range(5)]
        self.end = self.buffers[4]
        self._limit = self.end + max_stored

    def write_products(self) -> tuple[int, int]:
        products, self._products = self._products, []
        return len(products), self.write(word for product in products for word in product)

    def add_forward(self, first: int, end: int, at: int, to: int) -> None:
        """Add the products that take the state at position `at` through some steps, into `to`."""
        for step in range(first, end):
            target = to if step + 1 == end else self.buffers[(step + 1) % 2]
            self._products.append([at, target, -1, *self._steps[step][0]])
            at = target

    def add_backward(self, first: int, end: int, at: int, free: int) -> None:
        """Add the products that backpropagate through some steps.

        The state before those steps is at position `at`, and memory from `free` on is unused.
        """
        self.end = max(self.end, free)
        if end - first > 1 and free + sum(self.sizes[first + 1 : end]) > self._limit:
            middle = (first + end) // 2
            self.add_forward(first, middle, at, free)
            self.add_backward(middle, end, free, free + self.sizes[middle])
            self.add_backward(first, middle, at, free)
            return
        places = [at]
        for step in range(first + 1, end):
            self.add_forward(step - 1, step, places[-1], free)
            places.append(free)
            free += self.sizes[step]
        self.end = max(self.end, free)
        for step in reversed(range(first, end)):
            gradients = self.buffers[2 + (step + 1) % 2], self.buffers[2 + step % 2]
            self._products.append([*gradients, places[step - first], *self._steps[step][1]])

    def _passes(
        self, terms: Iterable[Sequence[float]], reads: list[int], writes: list[int]
    ) -> list[int]:
        rows = defaultdict(list)
        for row, column, factor, node in terms:
            rows[row].append((reads[int(column)], int(node), float_bits(factor)))
        words = []
        for row, target in enumerate(writes):
            row_terms = rows[row] or [(0, 0, 0)]
            row_terms += [(row_terms[-1][0], 0, 0)] * (-len(row_terms) % TERMS_PER_PASS)
            for first in range(0, len(row_terms), TERMS_PER_PASS):
                chosen = row_terms[first : first + TERMS_PER_PASS]
                words += [target, first, *(word for term in chosen for word in term)]
        return [len(words) // PASS_LENGTH, self.write(words)]

    def _offset_tables(
        self, loops: Iterable[tuple[list[int], list[int]]], reads: np.ndarray, writes: np.ndarray
    ) -> list[int]:
        found = []
        for sizes, axes in loops:
            pairs = np.array([_offsets(sizes, strides[axes]) for strides in (reads, writes)]).T
            if (key := pairs.tobytes()) not in self._tables:
                self._tables[key] = self.write(pairs.ravel().tolist())
            found += [len(pairs), self._tables[key]]
        return found


def _strides(shape: Sequence[int]) -> np.ndarray:
    return LANES * np.cumprod([1, *shape[:0:-1]])[::-1]


def _offsets(sizes: Sequence[int], strides: np.ndarray) -> list[int]:
    places = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        places = (places[:, None] + stride * np.arange(size)).ravel()
    return places.tolist()
