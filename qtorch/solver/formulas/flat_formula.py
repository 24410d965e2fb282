"""A formula's tree flattened into the kernel's arrays, whose numbers can be fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import kernel
from qtorch.solver.formulas.kernel import TERM, Integers
from qtorch.solver.formulas.tree import IDENTITY, Factor, ProductTerm
from qtorch.solver.formulas.weighted_rows import WeightedRows


@dataclass
class FlatFormula:
    """A formula's nodes in pre-order, as `subtrees` gives them.

    Attributes:
        kinds: For each node, `TERM` or a factor's function.
        parents: The index of each node's parent.
        numbers: `(nodes, 1 + columns)`: a term's coefficient and exponents, or a factor's power.
        free: Which of `numbers` a fit may change.
    """

    kinds: Integers
    parents: Integers
    numbers: Array
    free: NDArray[np.bool_]

    @classmethod
    def of(cls, formula: Factor, rows: WeightedRows) -> "FlatFormula":
        """Flatten, freeing every number that can vary. With few rows, round powers stay fixed."""
        kinds: list[int] = []
        parents, numbers = [], []
        padding = (0.0,) * rows.columns

        def add(factor: Factor, parent: int) -> None:
            own = len(kinds)
            kinds.append(factor.function)
            parents.append(parent)
            numbers.append((factor.power, *padding))
            for term in factor.terms:
                place = len(kinds)
                kinds.append(TERM)
                parents.append(own)
                numbers.append((term.coefficient, *term.exponents))
                for inner in term.factors:
                    add(inner, place)

        add(formula, 0)
        kind, table = np.array(kinds, np.int64), np.array(numbers, np.float64)
        free = np.empty(table.shape, bool)
        # Real powers of other functions would let a fit imitate anything.
        free[:, 0] = (kind == TERM) | (kind == IDENTITY)
        free[:, 1:] = (
            (kind == TERM)[:, None] & rows.positive & (rows.invertible | (table[:, 1:] > 0))
        )
        free[0] = False
        flat = cls(kind, np.array(parents, np.int64), table, free)
        if np.count_nonzero(free) > rows.max_parameters:
            free &= ~(flat.powers & (table % 0.5 == 0))
        return flat

    def copy(self) -> "FlatFormula":
        """A copy with its own `numbers` and `free`."""
        return FlatFormula(self.kinds, self.parents, self.numbers.copy(), self.free.copy())

    @cached_property
    def exponents(self) -> NDArray[np.bool_]:
        """For each number, whether it is the power of a column."""
        return (self.kinds == TERM)[:, None] & (np.arange(self.numbers.shape[1]) > 0)

    @cached_property
    def powers(self) -> NDArray[np.bool_]:
        """For each number, whether it is the power of a column or of a factor."""
        return self.exponents | (self.kinds != TERM)[:, None]

    def children(self, node: int) -> NDArray[np.intp]:
        """The indices of a node's children."""
        return np.flatnonzero(self.parents[1:] == node) + 1

    def with_inner_powers_fixed(self) -> "FlatFormula":
        """A copy with the round powers fixed, of factors and of the innermost monomials."""
        innermost = self.parents > 0
        innermost[self.parents] = False
        powers = self.exponents & innermost[:, None] | (self.kinds != TERM)[:, None]
        free = self.free & ~(powers & (self.numbers % 0.5 == 0))
        return FlatFormula(self.kinds, self.parents, self.numbers.copy(), free)

    def rounded(self) -> "FlatFormula":
        """A copy with each power fixed at the nearest whole or half number."""
        whole, half = self.numbers.round() + 0.0, (2 * self.numbers).round() / 2 + 0.0
        nearest = np.where(np.abs(self.numbers - whole) < 0.35, whole, half)
        powers = self.exponents | (self.kinds != TERM)[:, None] & (nearest != 0)
        numbers = np.where(powers, nearest, self.numbers)
        return FlatFormula(self.kinds, self.parents, numbers, self.free & ~powers)

    @property
    def functions(self) -> int:
        """The number of factors whose function is not the identity."""
        return int(np.count_nonzero((self.kinds != TERM) & (self.kinds != IDENTITY)))

    @property
    def complexity(self) -> float:
        """A rough length: nodes, functions and exponents, and more for each non-round power."""
        powers = self.numbers[self.exponents]
        odd = np.count_nonzero(powers % 0.5) + np.count_nonzero(
            self.numbers[self.kinds != TERM] % 0.5
        )
        return len(self.kinds) + self.functions + 0.1 * np.count_nonzero(powers) + 0.3 * odd

    def formula(self) -> Factor:
        """The tree with the present numbers."""
        children: list[list] = [[] for _ in self.kinds]
        nodes = zip(self.kinds.tolist(), self.parents.tolist(), self.numbers.tolist(), strict=True)
        for node, (kind, parent, (number, *exponents)) in reversed(list(enumerate(nodes))):
            below = tuple(reversed(children[node]))
            made = (
                ProductTerm(number, tuple(exponents), below)
                if kind == TERM
                else Factor(kind, below, number)
            )
            children[parent].append(made)
        return children[0][-1]

    def fit(self, rows: WeightedRows, steps: int, free: NDArray[np.bool_] | None = None) -> float:
        """Move the free numbers, or only those in `free`. Returns the weighted RMS error."""
        moved = np.flatnonzero(self.free if free is None else free)
        return kernel.descend(
            self.kinds,
            self.parents,
            self.numbers,
            moved,
            rows.logs,
            rows.signs,
            rows.y,
            rows.weights,
            steps,
        )

    def evaluated(self, rows: WeightedRows) -> Array:
        """The kernel's work array, with its adjoints left unset."""
        work = np.empty((4, len(self.kinds), len(rows)))
        kernel.evaluate(self.kinds, self.parents, self.numbers, rows.logs, rows.signs, work)
        return work

    def __call__(self, rows: WeightedRows) -> Array:
        """The formula's values."""
        return self.evaluated(rows)[kernel.VALUE, 0]

    def linearised(self, rows: WeightedRows) -> tuple[Array, Array]:
        """The kernel's work array, and the weighted `(free numbers, rows)` derivatives."""
        work, free = self.evaluated(rows), np.flatnonzero(self.free)
        jacobian = np.empty((len(free), len(rows)))
        kernel.differentiate(
            self.kinds, self.parents, self.numbers, free, rows.logs, rows.weights, work, jacobian
        )
        return work, np.nan_to_num(jacobian, nan=0, posinf=0, neginf=0)
