"""The two arrays of integers that circuit kernels read: a plan's bytecode and a call's table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qtorch.ir.expressions import NodeTable
from qtorch.ir.operations import CONSTANT
from qtorch.ir.traced_circuit import Assumption
from qtorch.simulator.simd.scalar_operations import opcode

# Bytecode starts with a header of counts, and of the positions at which its tables start. Each
# kernel continues this header with fields of its own, from OWN_FIELDS on.
COLUMNS, NODES, SHARED_NODES, NODE_TABLE, ASSUMPTIONS, ASSUMPTION_TABLE, OWN_FIELDS = range(7)
#: A node is its opcode and then `a` and `b`. A constant has the bits of its value in `a`.
NODE_LENGTH = 3

# The table of a call. RESULTS is the address of `(rows, copies, columns)` numbers or, in a backward
# pass, of their gradients, which are all the same number if RESULTS_STEP is 0. KEPT is the address
# of each job's final state, or 0. From FIRST_LEAF on come the fields of each leaf, then the address
# of each leaf, and then the address of each leaf's gradient, or 0.
RESULTS, RESULTS_STEP, KEPT, ROWS, COPIES, LEAVES, FIRST_LEAF = range(7)
IS_DOUBLE, ROW_STRIDE, COPY_STRIDE, LEAF_LENGTH = range(4)

#: What a kernel returns, in place of its answers to the assumptions, if `malloc` failed.
OUT_OF_MEMORY = -1


class Bytecode(NamedTuple):
    """A plan as an array of integers, with what a launch needs to know about it.

    Attributes:
        address: The array's address, stored because looking it up is slow.
        state_size: The floats in a tile's final state, or 0 if a backward pass has no use for it.
        scratch: The bytes of memory that a thread needs for a backward pass.
        work: About how many pairs of amplitudes the steps touch for one tile of rows.
        shared_work: Likewise, for the steps that run only once for all tiles.
    """

    array: np.ndarray
    address: int
    state_size: int
    scratch: int
    work: int
    shared_work: int = 0


class BytecodeWriter:
    """Collects the integers of a plan's bytecode, after room for a header of this length."""

    def __init__(self, header_length: int) -> None:
        self.words = [0] * header_length

    def write(self, words: Iterable[int]) -> int:
        """Append a table, and give the position at which it starts."""
        start = len(self.words)
        self.words += words
        return start

    def finished(
        self,
        table: NodeTable,
        assumptions: Sequence[Assumption],
        columns: int,
        own_fields: Mapping[int, int],
    ) -> np.ndarray:
        """The array, with the nodes, the assumptions and the whole header filled in."""
        nodes = (
            (opcode(operation), float_bits(value) if operation is CONSTANT else a, b)
            for operation, a, b, value in table.nodes
        )
        header = {
            COLUMNS: columns,
            NODES: len(table.nodes),
            SHARED_NODES: table.shared,
            NODE_TABLE: self.write(word for node in nodes for word in node),
            ASSUMPTIONS: len(assumptions),
            ASSUMPTION_TABLE: self.write(assumption.node for assumption in assumptions),
            **own_fields,
        }
        array = np.array(self.words, np.int64)
        array[list(header)] = list(header.values())
        return array


def float_bits(number: float) -> int:
    """A float64 as the integer that has the same bits."""
    return int(np.float64(number).view(np.int64))
