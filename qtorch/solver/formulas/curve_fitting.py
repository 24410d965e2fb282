"""Matching an activation, known at some points, to a·f(b·u + c) + d for an elementary f."""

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
    sum_of,
)
from qtorch.solver.formulas.weighted_rows import WeightedRows


def fit_elementary(u: Array, values: Array, weights: Array, tolerance: float) -> list[Factor]:
    """Formulas in u for the values, best first. Errors below `tolerance` count as equal."""
    rows = WeightedRows.of(u[None], values).weighted(weights)
    found = []
    for guess in _initial_guesses(rows):
        flat = FlatFormula.of(sum_of(guess, constant(0.0, 1)), rows)
        # Where u stands for itself it stays so, and the sum that it names can take its place.
        inside = flat.parents > 0
        flat.free[:, 1] &= (flat.numbers[:, 1] != 0) & ~(inside & (flat.numbers[:, 1] == 1))
        flat.fit(rows, 2, flat.free & ~inside[:, None] & [True, False])
        if (error := flat.fit(rows, 40)) < np.inf:
            cost = np.log(max(error, tolerance)) + 0.15 * flat.complexity
            found.append((cost, flat.formula()))
    return [formula for _, formula in sorted(found, key=lambda entry: entry[0])]


def _initial_guesses(rows: WeightedRows) -> Iterator[ProductTerm]:
    (u,) = rows.x
    centre, radius = (u.max() + u.min()) / 2, np.ptp(u) / 2

    def of(function: int, gain: float, offset: float, power: float = 1.0) -> ProductTerm:
        line = ProductTerm(gain / radius, (1.0,)), constant(offset - gain * centre / radius, 1)
        return constant(1.0, 1, Factor(function, line[: 1 if function == EXP else 2], power))

    yield from (ProductTerm(1.0, (power,)) for power in (1.0, 2.0, -1.0))
    yield constant(1.0, 1, Factor(LOG, (ProductTerm(1.0, (1.0,)),)))
    yield of(IDENTITY, 1, 0.1, 2.0)
    for gain in (0.8, -0.8):
        yield from (of(IDENTITY, gain, 1, -1.0), of(IDENTITY, gain, 1, 0.5), of(LOG, gain, 1))
        yield of(EXP, gain, 0)
    yield from (of(function, 0.8, 0.1) for function in (TANH, ATAN, ASIN, TAN))
    yield constant(1.0, 1, Factor(EXP, (of(IDENTITY, 1, 0.1, 2.0).scaled(-2),)))
    if rows.positive.all():
        power, one = ProductTerm(u.max() ** -1.5, (1.5,)), constant(1.0, 1)
        for function, *terms in ((EXP, power.scaled(-1)), (SIN, power), (LOG, power, one)):
            yield constant(1.0, 1, Factor(function, tuple(terms)))
        yield constant(1.0, 1, Factor(IDENTITY, (power, one), -1.0))
    frequencies = np.arange(0.5, 40, 0.5)
    waves = np.exp(-1j * frequencies[:, None] * (u - centre) / radius)
    waves -= waves.mean(1, keepdims=True)
    amplitudes = waves @ rows.y / np.linalg.norm(waves, axis=1)
    best = np.abs(amplitudes).argmax()
    yield of(SIN, frequencies[best], float(np.angle(amplitudes[best])) + np.pi / 2)
