"""The library of elementary functions of a monomial, from which mutations draw new factors."""

from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.kernel import VALUE
from qtorch.solver.formulas.tree import (
    ASIN,
    ATAN,
    COS,
    EXP,
    IDENTITY,
    LOG,
    SIN,
    TAN,
    TANH,
    Factor,
    ProductTerm,
    constant,
    product_of,
    sum_of,
)
from qtorch.solver.formulas.weighted_rows import WeightedRows


def library_functions(exponents: Array, rows: WeightedRows) -> tuple[list[ProductTerm], Array]:
    """The functions of one monomial that are finite on the rows, and their values."""
    (u,) = rows.monomials(exponents[None])
    functions = list(_elementary(ProductTerm.of(1, exponents), u))
    if (u < 0).any():
        functions += _elementary(ProductTerm.of(-1, exponents), -u)
    elif u.all():
        functions += _elementary(ProductTerm.of(1, -exponents), 1 / u)
    flat = FlatFormula.of(sum_of(*functions), rows)
    values = flat.evaluated(rows)[VALUE, flat.children(0)]
    finite = np.flatnonzero(np.isfinite(values).all(1))
    functions, values = [functions[index] for index in finite], values[finite]
    if not (rows.positive[exponents != 0].all() and u.all()):
        return functions, values
    # Divide out each function's power-law trend, which the term it multiplies has already fitted.
    logs = np.log(u) - np.log(u).mean()
    trends = np.nan_to_num(np.log(np.abs(values)) @ logs / (logs @ logs)).round()
    trends[(np.ptp(np.sign(values), axis=1) > 0) | [not term.factors for term in functions]] = 0
    pairs = zip(functions, trends, strict=True)
    detrended = [term.times(ProductTerm.of(1, -trend * exponents)) for term, trend in pairs]
    return detrended, values / u ** trends[:, None]


def _elementary(u: ProductTerm, values: Array) -> Iterator[ProductTerm]:
    """Functions of u, each scaled to be visibly nonlinear over u's values."""
    columns = len(u.exponents)
    sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
    median_scale, max_scale = 1 / np.median(sizes), 1 / sizes.max()
    one, square, exp_scale = constant(1.0, columns), u.times(u), min(median_scale, 4 * max_scale)

    def of(function: int, gain: float, offset: float = 0.0, power: float = 1.0) -> ProductTerm:
        terms = (u.scaled(gain), one.scaled(offset)) if offset else (u.scaled(gain),)
        return product_of(1.0, columns, Factor(function, terms, power))

    def bracket(*terms: ProductTerm, power: float = 1.0) -> ProductTerm:
        return product_of(1.0, columns, Factor(IDENTITY, terms, power))

    yield u
    for power in (1.0, -1.0):
        yield of(IDENTITY, median_scale, 1, power)
        yield of(IDENTITY, -0.7 * max_scale, 1, power)
        yield bracket(of(EXP, exp_scale), one.scaled(-1), power=power)
    for power in (0.5, -0.5, -1.0):
        yield bracket(square.scaled(median_scale**2), one, power=power)
        yield bracket(square.scaled(-0.5 * max_scale**2), one, power=power)
    yield of(IDENTITY, median_scale, 1, 0.5)
    yield product_of(1.0, columns, Factor(EXP, (square.scaled(-(exp_scale**2) / 2),)))
    yield from (of(IDENTITY, median_scale, -1), of(IDENTITY, median_scale, -1, 2.0))
    yield from (of(EXP, -exp_scale), of(EXP, exp_scale / 2))
    yield bracket(one, of(EXP, -exp_scale).scaled(-1))
    yield bracket(one, of(EXP, -2 * exp_scale).scaled(4), power=-1.0)
    yield bracket(one, of(EXP, exp_scale), power=-1.0)
    yield from (of(LOG, median_scale), of(LOG, 20 * median_scale), of(LOG, median_scale, 1))
    yield from (
        of(TANH, median_scale),
        of(ATAN, median_scale),
        of(ASIN, 0.8 * max_scale),
        of(TAN, max_scale),
    )
    yield from (of(SIN, 2 * max_scale), of(COS, max_scale))
