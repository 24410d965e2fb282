"""The elementary functions that can take an activation's place."""

from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.flat_formula import Program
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
    Term,
    constant,
    total,
)
from qtorch.solver.formulas.weighted_rows import Rows


def shapes_of(exponents: Array, rows: Rows) -> tuple[list[Term], Array]:
    """The functions of one product of columns that are finite on the rows, and their values."""
    (u,) = rows.monomials(exponents[None])
    shapes = list(_elementary(Term.of(1, exponents), u))
    if (u < 0).any():
        shapes += _elementary(Term.of(-1, exponents), -u)
    elif u.all():
        shapes += _elementary(Term.of(1, -exponents), 1 / u)
    program = Program.of(total(*shapes), rows)
    values = program.evaluated(rows)[VALUE, program.children(0)]
    finite = np.flatnonzero(np.isfinite(values).all(1))
    shapes, values = [shapes[place] for place in finite], values[finite]
    if not (rows.positive[exponents != 0].all() and u.all()):
        return shapes, values
    # The term that a shape multiplies has fitted its trend already, so only the bend is new.
    logs = np.log(u) - np.log(u).mean()
    trends = np.nan_to_num(np.log(np.abs(values)) @ logs / (logs @ logs)).round()
    trends[(np.ptp(np.sign(values), axis=1) > 0) | [not shape.factors for shape in shapes]] = 0
    pairs = zip(shapes, trends, strict=True)
    level = [shape.times(Term.of(1, -trend * exponents)) for shape, trend in pairs]
    return level, values / u ** trends[:, None]


def _elementary(u: Term, values: Array) -> Iterator[Term]:
    """Functions of u, each with a scale at which it bends over u's values."""
    columns = len(u.exponents)
    sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
    usual, highest = 1 / np.median(sizes), 1 / sizes.max()
    one, square, mild = constant(1.0, columns), u.times(u), min(usual, 4 * highest)

    def of(function: int, gain: float, offset: float = 0.0, power: float = 1.0) -> Term:
        terms = (u.scaled(gain), one.scaled(offset)) if offset else (u.scaled(gain),)
        return constant(1.0, columns, Factor(function, terms, power))

    def bracket(*terms: Term, power: float = 1.0) -> Term:
        return constant(1.0, columns, Factor(IDENTITY, terms, power))

    yield u
    for power in (1.0, -1.0):
        yield of(IDENTITY, usual, 1, power)
        yield of(IDENTITY, -0.7 * highest, 1, power)
        yield bracket(of(EXP, mild), one.scaled(-1), power=power)
    for power in (0.5, -0.5, -1.0):
        yield bracket(square.scaled(usual**2), one, power=power)
        yield bracket(square.scaled(-0.5 * highest**2), one, power=power)
    yield of(IDENTITY, usual, 1, 0.5)
    yield constant(1.0, columns, Factor(EXP, (square.scaled(-(mild**2) / 2),)))
    yield from (of(IDENTITY, usual, -1), of(IDENTITY, usual, -1, 2.0))
    yield from (of(EXP, -mild), of(EXP, mild / 2))
    yield bracket(one, of(EXP, -mild).scaled(-1))
    yield bracket(one, of(EXP, -2 * mild).scaled(4), power=-1.0)
    yield bracket(one, of(EXP, mild), power=-1.0)
    yield from (of(LOG, usual), of(LOG, 20 * usual), of(LOG, usual, 1))
    yield from (of(TANH, usual), of(ATAN, usual), of(ASIN, 0.8 * highest), of(TAN, highest))
    yield from (of(SIN, 2 * highest), of(COS, highest))
