"""Stepwise regression: short sums, alone or under a root, a reciprocal or an exponential.

Once that outer function is inverted the fit is linear, so terms can be chosen together. That finds
sums whose terms fit poorly one at a time, such as a sum of two exponentials.
"""

from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.kernel import VALUE
from qtorch.solver.formulas.monomials import Monomials, Residuals
from qtorch.solver.formulas.tree import (
    EXP,
    IDENTITY,
    LOG,
    Factor,
    ProductTerm,
    product_of,
    sum_of,
)
from qtorch.solver.formulas.weighted_rows import WeightedRows

_MOST_TERMS = 6
#: The rates of the candidate exponentials, in e-foldings over a column's whole range.
_RATES = (-32, -16, -8, -4, -2, -1, 1, 2, 4, 8)


def sparse_sums(monomials: Monomials, rows: WeightedRows) -> Iterator[Factor]:
    """Formulas of ever more terms, for each outer function that the targets' signs allow."""
    functions = list(_functions(rows))
    flat = FlatFormula.of(sum_of(*functions), rows)
    terms = [*(ProductTerm.of(1, exponents) for exponents in monomials.exponents), *functions]
    # One row of values for each of `terms`. Node 0 of `flat` is the sum, so its children are the
    # `functions`, and VALUE selects their values from the kernel's work array.
    values = np.r_[monomials.values, flat.evaluated(rows)[VALUE, flat.children(0)]]
    values = np.nan_to_num(values, posinf=0, neginf=0)
    # Among terms that do about as well, the simplest is the likeliest.
    penalties = 1 + 0.05 * np.array([np.abs(t.exponents).sum() + len(t.factors) for t in terms])
    outer = [(1.0, IDENTITY, 1.0, rows.y)]
    if rows.has_one_sign:
        sign, sizes = float(np.sign(rows.y[0])), np.abs(rows.y)
        outer += [(sign, IDENTITY, 1 / k, sizes**k) for k in (2, -1, -2)]
        outer += [(sign, EXP, 1.0, np.log(sizes))]
    for sign, function, power, target in outer:
        # Fit relative errors, but cap the weight of targets far below the median size. An error in
        # log |y| is already a relative error in y, so the EXP fit keeps the rows' own weights.
        weights = 1 / (np.hypot(target, np.median(np.abs(target))) + 1e-9)
        weights = rows.weights if function == EXP else weights
        for chosen, coefficients in _stepwise_selections(
            values * weights, target * weights, penalties
        ):
            inner = tuple(terms[i].scaled(a) for i, a in zip(chosen, coefficients, strict=True))
            outside = Factor(function, inner, power)
            yield (
                sum_of(*inner)
                if target is rows.y
                else sum_of(product_of(sign, rows.columns, outside))
            )


def _functions(rows: WeightedRows) -> Iterator[ProductTerm]:
    for exponents, values in zip(np.eye(rows.columns), rows.x, strict=True):
        for rate in _RATES:
            yield product_of(
                1.0, rows.columns, Factor(EXP, (ProductTerm.of(rate / np.ptp(values), exponents),))
            )
        # x^column_power (log x)^log_power: log x, its square and cube, x log x and (log x) / x.
        for log_power, column_power in ((1.0, 0), (2.0, 0), (3.0, 0), (1.0, 1), (1.0, -1)):
            logarithm = Factor(LOG, (ProductTerm.of(1, exponents),), log_power)
            yield ProductTerm.of(1, column_power * exponents)._replace(factors=(logarithm,))


def _stepwise_selections(
    candidates: Array, target: Array, penalties: Array
) -> Iterator[tuple[list[int], list[float]]]:
    """Forward selection with swaps: the chosen indices and coefficients of a fit of each length.

    `candidates` holds the `(terms, rows)` values of the candidate terms. After each addition, every
    chosen term is twice taken out in turn, and the best candidate given the others takes its place.
    """
    norms = np.linalg.norm(candidates, axis=1)
    candidates = np.nan_to_num(candidates / norms[:, None])

    def best_beside(others: list[int]) -> int:
        residuals = Residuals(target, candidates[others])
        error_removed, _ = residuals.gains(candidates)
        error_left = residuals.orthogonal @ residuals.orthogonal - error_removed
        return int((np.maximum(error_left, 1e-12 * (target @ target)) * penalties).argmin())

    chosen: list[int] = []
    while len(chosen) < _MOST_TERMS and np.isfinite(target).all():
        chosen = [*chosen, best_beside(chosen)]
        for _ in range(2 * len(chosen)):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
        yield chosen, (np.linalg.lstsq(candidates[chosen].T, target)[0] / norms[chosen]).tolist()
