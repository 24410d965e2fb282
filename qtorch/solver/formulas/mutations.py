"""The formulas that are one step from a given one, as starts for a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.curve_fitting import matches
from qtorch.solver.formulas.flat_formula import Program
from qtorch.solver.formulas.function_library import shapes_of
from qtorch.solver.formulas.kernel import INNER, OWN, PULL, VALUE
from qtorch.solver.formulas.monomials import Products, Residuals
from qtorch.solver.formulas.periodogram import Waves
from qtorch.solver.formulas.simplifying import rescaled, simplified, smaller, substituted
from qtorch.solver.formulas.tree import (
    ASIN,
    EXP,
    IDENTITY,
    RAISABLE,
    SIN,
    TAN,
    TANH,
    Factor,
    Replace,
    Term,
    constant,
    exponents_in,
    sites,
    total,
)
from qtorch.solver.formulas.weighted_rows import Rows

#: Where steps of one kind can be ranked without a fit, this many are proposed.
_PROPOSED = 4


@dataclass(frozen=True)
class _Place:
    """A term, its values, and the derivative of the weighted formula by it."""

    term: Term
    replace: Replace
    values: Array
    pull: Array

    @property
    def carrier(self) -> Array:
        """How the weighted formula moves when the term grows by a share of itself."""
        return self.values * self.pull


class Grower:
    """Proposes steps on the same rows each time, with any weights."""

    def __init__(self, rows: Rows) -> None:
        self.one = constant(1.0, rows.columns)
        self.products = products = Products(rows)
        self.waves = Waves(products)
        self.shapes = cache(lambda direction: shapes_of(products.directions[direction], rows))

    def steps(self, formula: Factor, rows: Rows) -> Iterator[Factor]:
        """The formula with one part more, one part changed, or one part less."""
        program = Program.of(formula, rows)
        work, jacobian = program.linearised(rows)
        work = np.nan_to_num(work, posinf=0, neginf=0)
        residuals = Residuals(rows.weights * (rows.y - work[VALUE, 0]), jacobian)
        places = []
        for index, (node, replace) in enumerate(sites(formula)):
            pull, below = work[PULL, index], work[:, program.children(index)]
            if isinstance(node, Term):
                places.append(_Place(node, replace, work[VALUE, index], pull))
                yield from self._swaps(places[-1], below[VALUE], residuals)
                yield from self._column_swaps(places[-1], rows, residuals)
                continue
            yield from (
                replace(node.plus(t)) for t in self._new_terms(node, below, pull, residuals)
            )
            if len(node.terms) > 1 and (not index or node.function != IDENTITY):
                whole = self._function(total(*node.terms))
                as_sum = partial(_with_terms, node, replace)
                places.append(_Place(whole, as_sum, work[INNER, index], pull))
            if node.function in RAISABLE:
                powers = {1.0, 2.0, -1.0, -2.0} - {node.power}
                yield from (replace(node._replace(power=power)) for power in powers)
        yield from self._activations(places, residuals)
        for place in places:
            yield from self._oscillations(place, residuals)
            yield from self._variations(place)
            yield from self._exponentials(place, rows)
        for outer in matches(work[VALUE, 0], rows.y, rows.weights, rows.floor)[:_PROPOSED]:
            yield simplified(substituted(outer, formula.terms), rows)
        yield from smaller(formula)

    def _function(self, factor: Factor) -> Term:
        return self.one._replace(factors=(factor,))

    def _new_terms(
        self, factor: Factor, below: Array, pull: Array, residuals: Residuals
    ) -> Iterator[Term]:
        """For a sum: a constant, or a part of another term times a wave or a product of columns."""
        yield self.one.scaled(float(residuals.gains(pull[None])[1][0]))
        parts = {self.one: pull}
        for term, columns, factors in zip(factor.terms, below[OWN], below[INNER], strict=True):
            parts[Term(1.0, term.exponents)] = pull * columns
            parts[term._replace(coefficient=1.0)] = pull * columns * factors
        offers = []
        for part, carrier in parts.items():
            if not part.factors:
                yield from map(part.times, self.waves.nearest(carrier, residuals.values))
            gains, amounts = residuals.gains(self.products.monomials * carrier)
            for best in np.argsort(-gains)[:2]:
                new = Term.of(amounts[best], self.products.powers[best])
                offers.append((gains[best], new.times(part)))
        yield from (term for _, term in sorted(offers, reverse=True)[:_PROPOSED])

    def _activations(self, places: list[_Place], residuals: Residuals) -> Iterator[Factor]:
        """Where a series of a product would help most, each elementary function of it."""
        gains = np.array([self.products.series_gains(p.carrier, residuals) for p in places])
        # The discount gives several terms a turn, and not one term's several products.
        ranks = np.argsort(np.argsort(-gains, 1), 1)
        for flat in np.argsort(-gains * 0.7**ranks, None)[:_PROPOSED].tolist():
            place, direction = places[flat // gains.shape[1]], flat % gains.shape[1]
            yield from self._multiples(place, place.term, place.carrier, direction, residuals)
            shapes, values = self.shapes(direction)
            for part, carrier in ((place.term, place.carrier), (self.one, place.pull)):
                added, amounts = residuals.gains(values * carrier)
                for best in np.argsort(-added)[:_PROPOSED]:
                    new = part.times(shapes[best].scaled(float(amounts[best])))
                    yield place.replace(place.term, new)

    def _swaps(self, place: _Place, factors: Array, residuals: Residuals) -> Iterator[Factor]:
        """Other functions of the same product in each factor's place."""
        own = place.term.factors
        for index, values in enumerate(factors):
            direction = self.products.nearest(np.array(exponents_in(own[index])))
            rest = place.term._replace(factors=own[:index] + own[index + 1 :])
            carrier = np.nan_to_num(place.carrier / values)
            yield from self._multiples(place, rest, carrier, direction, residuals)

    def _column_swaps(self, place: _Place, rows: Rows, residuals: Residuals) -> Iterator[Factor]:
        """Functions in the place of a column that changes sign, whose exponent no fit can move."""
        for own in np.diag(place.term.exponents * ~rows.positive):
            if own.any():
                rest = place.term.times(Term.of(1, -own))
                carrier = np.nan_to_num(place.carrier / rows.monomials(own[None])[0])
                direction = self.products.nearest(own[None])
                yield from self._multiples(place, rest, carrier, direction, residuals)
                for wave in self.waves.nearest(carrier, residuals.values + place.carrier):
                    yield place.replace(rest.times(wave))

    def _multiples(
        self, place: _Place, term: Term, carrier: Array, direction: int, residuals: Residuals
    ) -> Iterator[Factor]:
        """`term` times each function of one product, scaled to do what the place's term did."""
        shapes, values = self.shapes(direction)
        columns = values * carrier
        amounts = columns @ (residuals.values + place.carrier) / np.vecdot(columns, columns)
        for shape, amount in zip(shapes, amounts.tolist(), strict=True):
            yield place.replace(term.times(shape.scaled(amount)))

    def _oscillations(self, place: _Place, residuals: Residuals) -> Iterator[Factor]:
        """The term times a wave, a power of 1 + a wave, or the square of a wave."""
        found = self.waves.nearest(place.carrier, residuals.values + place.carrier)
        for wave in self.waves.nearest(place.carrier, residuals.values):
            for power in (1.0, -1.0):
                found.append(
                    self._function(Factor(IDENTITY, (wave.scaled(power), self.one), power))
                )
            argument, phase = wave.factors[0].terms
            half = argument.scaled(0.5), self.one.scaled(phase.coefficient / 2 + np.pi / 4)
            found.append(self._function(Factor(SIN, half, 2.0)).scaled(2))
        return (place.replace(place.term.times(wave)) for wave in found)

    def _variations(self, place: _Place) -> Iterator[Factor]:
        """The term bent by a function of slope 1 at zero, or with a faster or slower twin."""
        term, highest = place.term, float(np.abs(place.values).max()) / 0.8 + 1e-300
        for function in (SIN, TANH, ASIN, TAN):
            bent = Factor(function, (term.scaled(1 / highest),))
            yield place.replace(self._function(bent).scaled(highest))
        for rate in (0.25, 4.0) if len(term.factors) == 1 else ():
            twin = rescaled(term.factors[0], np.full(len(term.exponents), 1 / rate))
            yield place.replace(term.scaled(0.8), term._replace(factors=(twin,)).scaled(0.2))

    def _exponentials(self, place: _Place, rows: Rows) -> Iterator[Factor]:
        """exp(a·u) or exp(-a/u) for a high power u^a, which has their slope where u is 1."""
        powers = place.term.exponents * (rows.positive & rows.invertible)
        for own in np.diag(powers * (np.abs(powers) > 2.5)):
            for sign in (1, -1) if own.any() else ():
                rate = sign * own.sum()
                growth = self._function(Factor(EXP, (Term.of(rate, sign * (own != 0)),)))
                yield place.replace(place.term.times(Term.of(np.exp(-rate), -own)).times(growth))


def _with_terms(factor: Factor, replace: Replace, *terms: Term) -> Factor:
    return replace(factor._replace(terms=terms))
