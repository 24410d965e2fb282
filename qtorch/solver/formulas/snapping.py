"""From a fitted formula to its shortest description: spare parts go and numbers become round.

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
from qtorch.solver.formulas.flat_formula import Program
from qtorch.solver.formulas.kernel import TERM
from qtorch.solver.formulas.simplifying import simplified, smaller
from qtorch.solver.formulas.tree import IDENTITY, Factor, size
from qtorch.solver.formulas.weighted_rows import Rows

#: The cost of a term or a bracket, and what a function costs more.
_NODE_COST, _FUNCTION_COST = 1.5, 2.0
#: What a node that does nothing costs at the least, with its numbers.
_IDLE_COST = 5.0
#: Before any rows, an exponent is known to about this, and a coefficient to this many times itself.
_PRIOR = 3.0


@dataclass(frozen=True)
class Description:
    """A formula, its weighted RMS error, and how many of its numbers are not round."""

    formula: Factor
    length: float
    error: float
    unround: int


def pruned(formula: Factor, rows: Rows, clock: Clock) -> Factor:
    """The formula without the parts that the rows do not need."""
    while True:
        formula = simplified(formula, rows)
        length = rows.misfit(Program.of(formula, rows).fit(rows, 0))
        few = rows.first(128)
        error = max(Program.of(formula, few).fit(few, 0), few.floor)
        for trial in smaller(formula):
            clock.check()
            program = Program.of(trial, rows)
            if program.fit(few, 12) < max(1.5 * error, 1e-7 * few.size):
                saved = _IDLE_COST * (size(formula) - size(simplified(program.formula(), rows)))
                if rows.misfit(program.fit(rows, 30)) < length + saved:
                    formula = program.formula()
                    break
        else:
            return formula


def with_round_numbers_fixed(formula: Factor, rows: Rows) -> Program:
    """A program in which only the numbers that are not round can move."""
    program = Program.of(formula, rows)
    for index in np.flatnonzero(program.free).tolist():
        program.free.flat[index] = _table(program, index).cost(program.numbers.flat[index]) is None
    return program


def _snapped(
    program: Program, among: NDArray[np.bool_], rows: Rows, clock: Clock, wary: bool = False
) -> Program:
    """Make those free numbers round that are `among` the chosen, the most certain first.

    If `wary`, a number that is less plain than 2 or π needs more evidence.
    """
    error, tried = program.fit(rows, 20), defaultdict[int, list[float]](list)
    while True:
        clock.check()
        deviations = _deviations(program, rows, error)
        offers = []
        for index, deviation in deviations.items():
            if among.flat[index] and len(tried[index]) < 3:
                value = program.numbers.flat[index]
                nearest, cost = _table(program, index).likeliest(value, deviation, tried[index])
                free_cost = round_numbers.unround_cost(value, deviation, program.powers.item(index))
                free_cost -= 4 * wary * max((_table(program, index).cost(nearest) or 0) - 3, 0)
                offers.append((free_cost - cost, index, nearest, free_cost))
        gain, index, nearest, free_cost = max(offers, default=(0, 0, 0, 0))
        if not gain > 0:
            return program
        trial = program.copy()
        trial.numbers.flat[index], trial.free.flat[index] = nearest, False
        reached = trial.fit(rows, 20)
        cost = _table(program, index).cost(nearest) or 0
        if rows.misfit(reached) + cost < rows.misfit(error) + free_cost:
            program, error = trial, reached
        tried[index].append(nearest)


def _rival_powers(program: Program, rows: Rows) -> Iterator[Program]:
    """The program, and the same with each round power that the rows allow for a bracket.

    Under noise, (1 - u)^-½ is hard to tell from 1 + 0.52 u. Only its round coefficient speaks for
    it, and snapping one number at a time would never get to see that.
    """
    yield program
    error = program.fit(rows, 20)
    deviations = _deviations(program, rows, error)
    for node in np.flatnonzero(program.free[:, 0] & (program.kinds == IDENTITY)):
        if deviations[node * program.numbers.shape[1]] > 0.15:
            varying = (program.parents == node) & program.numbers[:, 1:].any(1)
            for power in (-2, -1, -0.5, 0.5, 1, 2):
                rival = program.copy()
                rival.numbers[varying, 0] *= program.numbers[node, 0] / power
                rival.numbers[node, 0], rival.free[node, 0] = power, False
                if rows.misfit(rival.fit(rows, 20)) < rows.misfit(error) + 4:
                    yield rival
            return


def shortest(
    formula: Factor, scaled: Rows, raw: Rows, to_raw: Callable[[Factor], Factor], clock: Clock
) -> Description:
    """The shortest description of the raw rows that a formula of the scaled ones leads to.

    Exponents are easier to move among scaled columns, but only raw ones have round coefficients.
    """
    start = Program.of(formula, scaled)
    start.free &= start.powers | (np.abs(start.numbers) != 1)
    start.free &= ~start.exponents | (start.numbers != 0)
    descriptions = []
    for program in _rival_powers(start, scaled):
        formula = simplified(_snapped(program, program.powers, scaled, clock).formula(), scaled)
        program = with_round_numbers_fixed(simplified(to_raw(formula), raw), raw)
        snapped = _snapped(program.copy(), program.free, raw, clock)
        # Beside a measured constant, or one as odd as itself, 4/π is likelier to be 1.273.
        costs = [
            round_numbers.coefficients().cost(n) or np.inf for n in snapped.numbers[program.free]
        ]
        if snapped.free.any() or sum(cost > 4.5 for cost in costs) > 1:
            snapped = _snapped(program, program.free.copy(), raw, clock, wary=True)
        descriptions.append(_described(simplified(snapped.formula(), raw), raw))
    return min(descriptions, key=lambda description: description.length)


def _described(formula: Factor, rows: Rows) -> Description:
    """Fit the numbers that are not round, and add up the length."""
    program = with_round_numbers_fixed(formula, rows)
    error = program.fit(rows, 20)
    deviations = _deviations(program, rows, error)
    length = rows.misfit(error) + _NODE_COST * len(program.kinds)
    length += _FUNCTION_COST * program.functions
    # On a handful of rows, so wide a search always finds something that meets them.
    used = len(deviations) + len(program.kinds)
    length += used**2 / max(len(rows) - used, 0.5)
    written = (program.kinds == TERM)[:, None] | (program.numbers != 0) & (program.numbers != 1)
    for index in np.flatnonzero(written).tolist():
        if index in deviations:
            value, is_power = program.numbers.item(index), program.powers.item(index)
            length += round_numbers.unround_cost(value, deviations[index], is_power)
        else:
            length += _table(program, index).cost(program.numbers.flat[index]) or _IDLE_COST
    length = length if math.isfinite(length) else math.inf
    return Description(program.formula(), length, error, len(deviations))


def shortened(formula: Factor, rows: Rows) -> Factor:
    """The formula refitted, with each number that is not round cut to the digits that are known."""
    program = with_round_numbers_fixed(formula, rows)
    while program.free.any():
        error = program.fit(rows, 20)
        cuts = {}
        for index, deviation in _deviations(program, rows, error).items():
            cuts[index] = round_numbers.cut(float(program.numbers.flat[index]), deviation)
        # Cutting one number moves the others a little, which would spoil those that are short.
        index = min(cuts, key=lambda index: len(np.format_float_scientific(cuts[index])))
        program.numbers.flat[index], program.free.flat[index] = cuts[index], False
    return program.formula()


def _table(program: Program, index: int) -> round_numbers.RoundNumbers:
    return round_numbers.exponents() if program.powers.flat[index] else round_numbers.coefficients()


def _deviations(program: Program, rows: Rows, error: float) -> dict[int, float]:
    """The standard error of each free number, by its flat index."""
    free = np.flatnonzero(program.free).tolist()
    priors: Array = (
        _PRIOR * np.where(program.powers, 1, np.abs(program.numbers) + 1e-300).flat[free]
    )
    # Errors of arithmetic are not independent, so more rows give no more digits.
    noise = (
        max(error, rows.floor) * (len(rows) / (rows.evidence if error > rows.floor else 1)) ** 0.5
    )
    jacobian = program.linearised(rows)[1] * priors[:, None] / noise
    # Squaring the Jacobian would round the prior away, when the fit is exact.
    triangle = np.linalg.qr(np.r_[jacobian.T, np.eye(len(free))], mode="r")
    inverse = linalg.solve_triangular(triangle, np.eye(len(free)), check_finite=False)
    deviations = np.nan_to_num(priors * np.linalg.norm(inverse, axis=1)).clip(1e-300)
    return dict(zip(free, deviations.tolist(), strict=True))
