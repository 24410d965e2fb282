"""Fitting a·f(b·u + c) + d, for an elementary f, to an activation that is known at some points."""

from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.tree import (
    ASIN,
    ATAN,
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


def fit_elementary(u: Array, values: Array, weights: Array, tolerance: float) -> list[Factor]:
    """Formulas in u for the values, best first. Errors below `tolerance` count as equal."""
    rows = WeightedRows.of(u[None], values).weighted(weights)
    found = []
    for guess in _initial_guesses(rows):
        flat = FlatFormula.of(sum_of(guess, constant(0.0, 1)), rows)
        # Hold u's exponent at 1 inside functions, so that a sum can be substituted for u.
        inside = flat.parents > 0
        flat.free[:, 1] &= (flat.numbers[:, 1] != 0) & ~(inside & (flat.numbers[:, 1] == 1))
        # Fit the linear coefficients a and d first.
        linear = flat.free & ~inside[:, None]
        linear[:, 1] = False
        flat.fit(rows, 2, linear)
        if (error := flat.fit(rows, 40)) < np.inf:
            cost = np.log(max(error, tolerance)) + 0.15 * flat.complexity
            found.append((cost, flat.formula()))
    return [formula for _, formula in sorted(found, key=lambda entry: entry[0])]


def _initial_guesses(rows: WeightedRows) -> Iterator[ProductTerm]:
    (u,) = rows.x
    centre, radius = (u.max() + u.min()) / 2, np.ptp(u) / 2

    def of(function: int, gain: float, offset: float, power: float = 1.0) -> ProductTerm:
        terms: tuple[ProductTerm, ...] = (ProductTerm(gain / radius, (1.0,)),)
        if function != EXP:  # An offset inside exp would only repeat the coefficient.
            terms += (constant(offset - gain * centre / radius, 1),)
        return product_of(1.0, 1, Factor(function, terms, power))

    yield from (ProductTerm(1.0, (power,)) for power in (1.0, 2.0, -1.0))
    yield product_of(1.0, 1, Factor(LOG, (ProductTerm(1.0, (1.0,)),)))
    yield of(IDENTITY, 1, 0.1, 2.0)
    for gain in (0.8, -0.8):
        yield from (of(IDENTITY, gain, 1, -1.0), of(IDENTITY, gain, 1, 0.5), of(LOG, gain, 1))
        yield of(EXP, gain, 0)
    yield from (of(function, 0.8, 0.1) for function in (TANH, ATAN, ASIN, TAN))
    yield product_of(1.0, 1, Factor(EXP, (of(IDENTITY, 1, 0.1, 2.0).scaled(-2),)))
    if rows.positive.all():
        power, one = ProductTerm(u.max() ** -1.5, (1.5,)), constant(1.0, 1)
        yield product_of(1.0, 1, Factor(EXP, (power.scaled(-1),)))
        yield product_of(1.0, 1, Factor(SIN, (power,)))
        yield product_of(1.0, 1, Factor(LOG, (power, one)))
        yield product_of(1.0, 1, Factor(IDENTITY, (power, one), -1.0))
    frequencies = np.arange(0.5, 40, 0.5)
    waves = np.exp(-1j * frequencies[:, None] * (u - centre) / radius)
    waves -= waves.mean(1, keepdims=True)
    amplitudes = waves @ rows.y / np.linalg.norm(waves, axis=1)
    best = np.abs(amplitudes).argmax()
    yield of(SIN, frequencies[best], float(np.angle(amplitudes[best])) + np.pi / 2)
