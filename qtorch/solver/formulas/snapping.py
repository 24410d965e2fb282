"""Minimum description length: pruning a fitted formula, and snapping its numbers to round ones.

The length of a description is the cost of the formula's nodes and numbers, plus the negative
log-likelihood of the rows. Each step here is taken if it makes that length smaller.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import round_numbers
from qtorch.solver.formulas.clock import Clock
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.kernel import TERM
from qtorch.solver.formulas.simplifying import simplified, smaller
from qtorch.solver.formulas.tree import IDENTITY, Factor, size
from qtorch.solver.formulas.weighted_rows import WeightedRows

#: The cost of a term or a factor, and the extra cost of a function other than the identity.
_NODE_COST, _FUNCTION_COST = 1.5, 2.0
#: The least cost of a redundant node together with its numbers.
_REDUNDANT_COST = 5.0
#: The prior standard deviation: absolute for a power, and relative for a coefficient.
_PRIOR = 3.0


@dataclass(frozen=True)
class Description:
    """A formula with its description length, weighted RMS error and count of non-round numbers."""

    formula: Factor
    length: float
    error: float
    fitted_numbers: int


def pruned(formula: Factor, rows: WeightedRows, clock: Clock) -> Factor:
    """The formula without the parts that the rows do not need."""
    while True:
        formula = simplified(formula, rows)
        length = rows.nll(FlatFormula.of(formula, rows).fit(rows, 0))
        few = rows.first(128)
        error = max(FlatFormula.of(formula, few).fit(few, 0), few.error_floor)
        for trial in smaller(formula):
            clock.check()
            model = FlatFormula.of(trial, rows)
            if model.fit(few, 12) < max(1.5 * error, 1e-7 * few.target_rms):
                saved = _REDUNDANT_COST * (size(formula) - size(simplified(model.formula(), rows)))
                if rows.nll(model.fit(rows, 30)) < length + saved:
                    formula = model.formula()
                    break
        else:
            return formula


def with_round_numbers_fixed(formula: Factor, rows: WeightedRows) -> FlatFormula:
    """The flattened formula, with only the numbers that are not round left free."""
    model = FlatFormula.of(formula, rows)
    for index in np.flatnonzero(model.free).tolist():
        model.free.flat[index] = _table(model, index).cost(model.numbers.flat[index]) is None
    return model


def _snapped(
    model: FlatFormula,
    among: NDArray[np.bool_],
    rows: WeightedRows,
    clock: Clock,
    strict: bool = False,
) -> FlatFormula:
    """Snap the free numbers in the mask `among` to round ones, the most certain first.

    If `strict`, a round number that costs more than 2 or π does needs more evidence.
    """
    error, tried = model.fit(rows, 20), defaultdict[int, list[float]](list)
    while True:
        clock.check()
        deviations = _standard_errors(model, rows, error)
        proposals = []
        for index, deviation in deviations.items():
            if among.flat[index] and len(tried[index]) < 3:
                value = model.numbers.flat[index]
                nearest, cost = _table(model, index).likeliest(value, deviation, tried[index])
                free_cost = round_numbers.fitted_number_cost(
                    value, deviation, model.powers.item(index)
                )
                if strict:
                    free_cost -= 4 * max((_table(model, index).cost(nearest) or 0) - 3, 0)
                proposals.append((free_cost - cost, index, nearest, free_cost))
        gain, index, nearest, free_cost = max(proposals, default=(0, 0, 0, 0))
        if not gain > 0:
            return model
        trial = model.copy()
        trial.numbers.flat[index], trial.free.flat[index] = nearest, False
        trial_error = trial.fit(rows, 20)
        cost = _table(model, index).cost(nearest) or 0
        if rows.nll(trial_error) + cost < rows.nll(error) + free_cost:
            model, error = trial, trial_error
        tried[index].append(nearest)


def _alternative_powers(model: FlatFormula, rows: WeightedRows) -> Iterator[FlatFormula]:
    """The formula, and copies with each round power that the rows allow for a sum in brackets.

    Under noise, (1 - u)^-½ is hard to tell from 1 + 0.52 u. Only its round coefficient favours the
    first, and snapping one number at a time would never reach it.
    """
    yield model
    error = model.fit(rows, 20)
    deviations = _standard_errors(model, rows, error)
    for node in np.flatnonzero(model.free[:, 0] & (model.kinds == IDENTITY)):
        if deviations[node * model.numbers.shape[1]] > 0.15:
            varying = (model.parents == node) & model.numbers[:, 1:].any(1)
            for power in (-2, -1, -0.5, 0.5, 1, 2):
                alternative = model.copy()
                alternative.numbers[varying, 0] *= model.numbers[node, 0] / power
                alternative.numbers[node, 0], alternative.free[node, 0] = power, False
                if rows.nll(alternative.fit(rows, 20)) < rows.nll(error) + 4:
                    yield alternative
            return


def shortest(
    formula: Factor,
    scaled: WeightedRows,
    raw: WeightedRows,
    to_raw: Callable[[Factor], Factor],
    clock: Clock,
) -> Description:
    """The shortest description of the raw rows that a formula of the scaled ones leads to.

    Exponents are easier to move among scaled columns, but only raw ones have round coefficients.
    """
    start = FlatFormula.of(formula, scaled)
    start.free &= start.powers | (np.abs(start.numbers) != 1)
    start.free &= ~start.exponents | (start.numbers != 0)
    descriptions = []
    for model in _alternative_powers(start, scaled):
        formula = simplified(_snapped(model, model.powers, scaled, clock).formula(), scaled)
        model = with_round_numbers_fixed(simplified(to_raw(formula), raw), raw)
        snapped = _snapped(model.copy(), model.free, raw, clock)
        # Beside a fitted number or another unusual round one, 1.273 is probably not 4/π.
        costs = [
            round_numbers.coefficients().cost(n) or np.inf for n in snapped.numbers[model.free]
        ]
        if snapped.free.any() or sum(cost > 4.5 for cost in costs) > 1:
            snapped = _snapped(model, model.free.copy(), raw, clock, strict=True)
        descriptions.append(_described(simplified(snapped.formula(), raw), raw))
    return min(descriptions, key=lambda description: description.length)


def _described(formula: Factor, rows: WeightedRows) -> Description:
    """Fit the numbers that are not round, and add up the length."""
    model = with_round_numbers_fixed(formula, rows)
    error = model.fit(rows, 20)
    deviations = _standard_errors(model, rows, error)
    length = rows.nll(error) + _NODE_COST * len(model.kinds)
    length += _FUNCTION_COST * model.functions
    # A small-sample penalty, as in AICc: so wide a search can always fit a handful of rows.
    used = len(deviations) + len(model.kinds)
    length += used**2 / max(len(rows) - used, 0.5)
    written = (model.kinds == TERM)[:, None] | (model.numbers != 0) & (model.numbers != 1)
    for index in np.flatnonzero(written).tolist():
        if index in deviations:
            value, is_power = model.numbers.item(index), model.powers.item(index)
            length += round_numbers.fitted_number_cost(value, deviations[index], is_power)
        else:
            length += _table(model, index).cost(model.numbers.flat[index]) or _REDUNDANT_COST
    length = length if math.isfinite(length) else math.inf
    return Description(model.formula(), length, error, len(deviations))


def with_known_digits(formula: Factor, rows: WeightedRows) -> Factor:
    """The formula refitted, with each number that is not round cut to the digits that are known."""
    model = with_round_numbers_fixed(formula, rows)
    while model.free.any():
        error = model.fit(rows, 20)
        rounded = {}
        for index, deviation in _standard_errors(model, rows, error).items():
            rounded[index] = round_numbers.to_known_digits(
                float(model.numbers.flat[index]), deviation
            )
        # Fix the shortest number first, since each refit moves the others a little.
        index = min(rounded, key=lambda index: len(np.format_float_scientific(rounded[index])))
        model.numbers.flat[index], model.free.flat[index] = rounded[index], False
    return model.formula()


def _table(model: FlatFormula, index: int) -> round_numbers.RoundNumbers:
    return round_numbers.exponents() if model.powers.flat[index] else round_numbers.coefficients()


def _standard_errors(model: FlatFormula, rows: WeightedRows, error: float) -> dict[int, float]:
    """The standard error of each free number, by its flat index."""
    free = np.flatnonzero(model.free).tolist()
    priors: Array = _PRIOR * np.where(model.powers, 1, np.abs(model.numbers) + 1e-300).flat[free]
    # Floating-point errors are not independent, so at that floor more rows give no more digits.
    independent = rows.effective_rows if error > rows.error_floor else 1
    noise = max(error, rows.error_floor) * (len(rows) / independent) ** 0.5
    jacobian = model.linearised(rows)[1] * priors[:, None] / noise
    # QR, because for an exact fit the normal equations would round the prior away.
    triangle = np.linalg.qr(np.r_[jacobian.T, np.eye(len(free))], mode="r")
    inverse = linalg.solve_triangular(triangle, np.eye(len(free)), check_finite=False)
    deviations = np.nan_to_num(priors * np.linalg.norm(inverse, axis=1)).clip(1e-300)
    return dict(zip(free, deviations.tolist(), strict=True))
