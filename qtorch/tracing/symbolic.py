"""Arrays of expressions, which say what each entry of a traced tensor is."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from qtorch.ir.expressions import ZERO, Graph
from qtorch.ir.operations import ADD, DIV, MUL, SUB, Operation

#: A code holds its node above this many bits, and below them its row counted from 1, or 0.
ROW_BITS = 32
ROW_MASK = (1 << ROW_BITS) - 1
#: Past this, torch's own vectorised functions are quicker than single nodes.
MAX_NODES = 2**19
#: A complex entry is a node that pairs its two parts. No gate reads one, so no executor has it.
_PAIR = Operation("pair", torch.complex, complex, (None, None))  # type: ignore[arg-type]


class Untraceable(Exception):
    """What a function did cannot be replayed, so it has to be called every time.

    The message completes "because ...".
    """


class MisplacedRows(Untraceable):
    """With the rows where they were said to be, an angle is not one expression for all of them."""


class CombinesRows(MisplacedRows):
    """An angle depends on several rows of the batch."""


class Symbolic:
    """Which expression, of which row, each entry of a tensor is.

    Args:
        graph: Where the expressions are.
        codes: An integer for each entry.
        dtype: The tensor's own.
    """

    __array_ufunc__ = None

    def __init__(self, graph: Graph, codes: ArrayLike, dtype: torch.dtype) -> None:
        self.graph, self.codes, self.dtype = graph, np.asarray(codes), dtype

    @classmethod
    def constants(cls, graph: Graph, values: ArrayLike, dtype: torch.dtype) -> Symbolic:
        """Fixed numbers."""
        if np.iscomplexobj(values):
            given = np.asarray(values)
            parts = (cls.constants(graph, each, torch.float64) for each in (given.real, given.imag))
            return cls.joined(*parts, dtype=dtype)
        distinct, which = np.unique(np.asarray(values, float), return_inverse=True)
        nodes = np.array([graph.constant(value) for value in distinct.tolist()], np.int64)
        return cls(graph, nodes[which].reshape(np.shape(values)) << ROW_BITS, dtype)

    @classmethod
    def joined(cls, real: Symbolic, imaginary: Symbolic, *, dtype: torch.dtype) -> Symbolic:
        """Complex entries, from their parts."""
        return cls(real.graph, _PAIR(real, imaginary).codes, dtype)

    @property
    def nodes(self) -> np.ndarray:
        """The node of each entry."""
        return self.codes >> ROW_BITS

    def parts(self) -> tuple[Symbolic, Symbolic]:
        """The real and the imaginary parts."""
        found = ((k, self.graph.nodes[k]) for k in self.nodes.flat)
        pairs = [node.arguments if node.operation is _PAIR else (k, ZERO) for k, node in found]
        nodes = np.array(pairs, np.int64).T.reshape(2, *self.codes.shape)
        real, imaginary = nodes << ROW_BITS | self.codes & ROW_MASK
        dtype = self.dtype.to_real()
        return Symbolic(self.graph, real, dtype), Symbolic(self.graph, imaginary, dtype)

    def real_only(self) -> Symbolic:
        """These entries, for a use that has no rule for complex ones."""
        if self.dtype.is_complex:
            raise Untraceable("it computes with complex numbers")
        return self

    def with_codes(self, codes: ArrayLike) -> Symbolic:
        """Other entries of the same kind."""
        return Symbolic(self.graph, codes, self.dtype)

    def lift(self, other: Operand) -> Symbolic:
        """A number, rounded as torch rounds it beside this tensor."""
        if isinstance(other, Symbolic):
            return other
        rounded = float(np.float32(other)) if self.dtype == torch.float32 else other
        return Symbolic.constants(self.graph, rounded, self.dtype)

    def apply(self, operation: Operation, other: Operand | None = None) -> Symbolic:
        """One operation, entry by entry."""
        other = self if other is None else self.lift(other)
        a, b = np.broadcast_arrays(self.real_only().codes, other.real_only().codes)
        rows_a, rows_b = a & ROW_MASK, b & ROW_MASK
        if ((rows_a != rows_b) & (rows_a > 0) & (rows_b > 0)).any():
            raise CombinesRows("it combines different rows")
        pairs, which = np.unique(a - rows_a + (b >> ROW_BITS), return_inverse=True)
        if len(self.graph.nodes) + len(pairs) > MAX_NODES:
            raise Untraceable("its angles take too many operations")
        made = [
            self.graph.apply(operation, *divmod(pair, 1 << ROW_BITS)) for pair in pairs.tolist()
        ]
        nodes = np.array(made, np.int64)[which].reshape(a.shape)
        dtype = torch.promote_types(self.dtype, other.dtype)
        return Symbolic(self.graph, nodes << ROW_BITS | rows_a | rows_b, dtype)

    def exact(self) -> Symbolic:
        """These entries, for a function that jumps.

        Nodes are worked out in float64, so after float32 arithmetic the jump could come elsewhere.
        """
        nodes = np.unique(self.nodes).tolist()
        operations = {self.graph.nodes[node].operation for node in nodes}
        # Constants, leaves and operations without slopes that jump are the same in any precision.
        is_exact = all(
            each.arity == 0 or (each.jumps and not any(each.slopes)) for each in operations
        )
        if self.dtype != torch.float64 and not is_exact:
            raise Untraceable("it rounds or compares the result of float32 arithmetic")
        return self

    def __add__(self, other: Operand) -> Symbolic:
        return self.apply(ADD, other)

    def __sub__(self, other: Operand) -> Symbolic:
        return self.apply(SUB, other)

    def __mul__(self, other: Operand) -> Symbolic:
        return self.apply(MUL, other)

    def __truediv__(self, other: Operand) -> Symbolic:
        return self.apply(DIV, other)

    def __neg__(self) -> Symbolic:
        return self * -1


Operand: TypeAlias = Symbolic | float
