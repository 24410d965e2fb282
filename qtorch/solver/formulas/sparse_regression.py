"""Short sums of simple terms, alone or under a root, a reciprocal or an exponential.

Once that function is undone the fit is linear, so terms can be chosen together. That finds sums
whose first terms are poor formulas by themselves, as one of two exponentials is.
"""

from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.flat_formula import Program
from qtorch.solver.formulas.kernel import VALUE
from qtorch.solver.formulas.monomials import Products, Residuals
from qtorch.solver.formulas.tree import EXP, IDENTITY, LOG, Factor, Term, constant, total
from qtorch.solver.formulas.weighted_rows import Rows

_MOST_TERMS = 6
#: Of exponentials, over a column's whole range.
_RATES = (-32, -16, -8, -4, -2, -1, 1, 2, 4, 8)


def sparse_sums(products: Products, rows: Rows) -> Iterator[Factor]:
    """Formulas of ever more terms, for each last function that the targets' signs allow."""
    functions = list(_functions(rows))
    program = Program.of(total(*functions), rows)
    terms = [*(Term.of(1, exponents) for exponents in products.powers), *functions]
    values = np.r_[products.monomials, program.evaluated(rows)[VALUE, program.children(0)]]
    values = np.nan_to_num(values, posinf=0, neginf=0)
    # Among terms that do about as well, the simplest is the likeliest.
    handicaps = 1 + 0.05 * np.array([np.abs(t.exponents).sum() + len(t.factors) for t in terms])
    outer = [(1.0, IDENTITY, 1.0, rows.y)]
    if rows.has_one_sign:
        sign, sizes = float(np.sign(rows.y[0])), np.abs(rows.y)
        outer += [(sign, IDENTITY, 1 / k, sizes**k) for k in (2, -1, -2)]
        outer += [(sign, EXP, 1.0, np.log(sizes))]
    for sign, function, power, target in outer:
        weights = 1 / (np.hypot(target, np.median(np.abs(target))) + 1e-9)
        weights = rows.weights if function == EXP else weights
        for chosen, amounts in _selections(values * weights, target * weights, handicaps):
            inner = tuple(terms[i].scaled(a) for i, a in zip(chosen, amounts, strict=True))
            outside = Factor(function, inner, power)
            yield (
                total(*inner) if target is rows.y else total(constant(sign, rows.columns, outside))
            )


def _functions(rows: Rows) -> Iterator[Term]:
    for own, values in zip(np.eye(rows.columns), rows.x, strict=True):
        for rate in _RATES:
            yield constant(1.0, rows.columns, Factor(EXP, (Term.of(rate / np.ptp(values), own),)))
        for power, exponent in ((1.0, 0), (2.0, 0), (3.0, 0), (1.0, 1), (1.0, -1)):
            logarithm = Factor(LOG, (Term.of(1, own),), power)
            yield Term.of(1, exponent * own)._replace(factors=(logarithm,))


def _selections(
    columns: Array, target: Array, handicaps: Array
) -> Iterator[tuple[list[int], list[float]]]:
    """The columns for a fit of each length, and their amounts. Each is chosen again in turn."""
    columns = np.nan_to_num(columns / (norms := np.linalg.norm(columns, axis=1))[:, None])

    def best_beside(others: list[int]) -> int:
        residuals = Residuals(target, columns[others])
        left = residuals.unreachable @ residuals.unreachable - residuals.gains(columns)[0]
        return int((np.maximum(left, 1e-12 * (target @ target)) * handicaps).argmin())

    chosen: list[int] = []
    while len(chosen) < _MOST_TERMS and np.isfinite(target).all():
        chosen = [*chosen, best_beside(chosen)]
        for _ in range(2 * len(chosen)):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
        yield chosen, (np.linalg.lstsq(columns[chosen].T, target)[0] / norms[chosen]).tolist()
