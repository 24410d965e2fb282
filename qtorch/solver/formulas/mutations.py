"""Mutations of a formula: its neighbours in the search, as initial guesses for a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.curve_fitting import fit_elementary
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.function_library import library_functions
from qtorch.solver.formulas.kernel import ADJOINT, CHILDREN, LOCAL, VALUE
from qtorch.solver.formulas.monomials import Monomials, Residuals
from qtorch.solver.formulas.periodogram import Periodogram
from qtorch.solver.formulas.simplifying import rescaled, simplified, smaller, substituted
from qtorch.solver.formulas.tree import (
    ASIN,
    EXP,
    IDENTITY,
    POWERED_FUNCTIONS,
    SIN,
    TAN,
    TANH,
    Factor,
    ProductTerm,
    Replace,
    constant,
    exponents_in,
    subtrees,
    sum_of,
)
from qtorch.solver.formulas.weighted_rows import WeightedRows

#: Where mutations of one kind can be ranked without a fit, this many are proposed.
_PROPOSED = 4


@dataclass(frozen=True)
class _TermSite:
    """A term in a formula, its values, and its adjoint: d(weighted formula) / d(term)."""

    term: ProductTerm
    replace: Replace
    values: Array
    adjoint: Array

    @property
    def sensitivity(self) -> Array:
        """The logarithmic sensitivity: d(weighted formula) / d(log term)."""
        return self.values * self.adjoint


class Mutator:
    """Proposes mutations on the same rows each time, with any weights."""

    def __init__(self, rows: WeightedRows) -> None:
        self.one = constant(1.0, rows.columns)
        self.monomials = monomials = Monomials(rows)
        self.periodogram = Periodogram(monomials)
        self.library = cache(
            lambda direction: library_functions(monomials.directions[direction], rows)
        )

    def mutations(self, formula: Factor, rows: WeightedRows) -> Iterator[Factor]:
        """The formula with one part more, one part changed, or one part less."""
        flat = FlatFormula.of(formula, rows)
        work, jacobian = flat.linearised(rows)
        work = np.nan_to_num(work, posinf=0, neginf=0)
        residuals = Residuals(rows.weights * (rows.y - work[VALUE, 0]), jacobian)
        sites = []
        for index, (node, replace) in enumerate(subtrees(formula)):
            adjoint, children = work[ADJOINT, index], work[:, flat.children(index)]
            if isinstance(node, ProductTerm):
                sites.append(_TermSite(node, replace, work[VALUE, index], adjoint))
                yield from self._swaps(sites[-1], children[VALUE], residuals)
                yield from self._column_swaps(sites[-1], rows, residuals)
                continue
            yield from (
                replace(node.plus(t)) for t in self._new_terms(node, children, adjoint, residuals)
            )
            if len(node.terms) > 1 and (not index or node.function != IDENTITY):
                whole = self._function(sum_of(*node.terms))
                as_sum = partial(_with_terms, node, replace)
                sites.append(_TermSite(whole, as_sum, work[CHILDREN, index], adjoint))
            if node.function in POWERED_FUNCTIONS:
                powers = {1.0, 2.0, -1.0, -2.0} - {node.power}
                yield from (replace(node._replace(power=power)) for power in powers)
        yield from self._activations(sites, residuals)
        for site in sites:
            yield from self._oscillations(site, residuals)
            yield from self._variations(site)
            yield from self._exponentials(site, rows)
        outer_functions = fit_elementary(work[VALUE, 0], rows.y, rows.weights, rows.error_floor)
        for outer in outer_functions[:_PROPOSED]:
            yield simplified(substituted(outer, formula.terms), rows)
        yield from smaller(formula)

    def _function(self, factor: Factor) -> ProductTerm:
        return self.one._replace(factors=(factor,))

    def _new_terms(
        self, factor: Factor, children: Array, adjoint: Array, residuals: Residuals
    ) -> Iterator[ProductTerm]:
        """New terms for a sum: a constant, or part of a term times a sinusoid or a monomial."""
        yield self.one.scaled(float(residuals.gains(adjoint[None])[1][0]))
        parts = {self.one: adjoint}
        for term, columns, factors in zip(
            factor.terms, children[LOCAL], children[CHILDREN], strict=True
        ):
            parts[ProductTerm(1.0, term.exponents)] = adjoint * columns
            parts[term._replace(coefficient=1.0)] = adjoint * columns * factors
        proposals = []
        for part, sensitivity in parts.items():
            if not part.factors:
                yield from map(
                    part.times, self.periodogram.best_sinusoids(sensitivity, residuals.values)
                )
            gains, coefficients = residuals.gains(self.monomials.values * sensitivity)
            for best in np.argsort(-gains)[:2]:
                new = ProductTerm.of(coefficients[best], self.monomials.exponents[best])
                proposals.append((gains[best], new.times(part)))
        yield from (term for _, term in sorted(proposals, reverse=True)[:_PROPOSED])

    def _activations(self, sites: list[_TermSite], residuals: Residuals) -> Iterator[Factor]:
        """Each library function of a monomial, where a series in that monomial helps most."""
        gains = np.array([self.monomials.series_gains(p.sensitivity, residuals) for p in sites])
        # Discount each term's lower-ranked monomials, so that proposals come from different terms.
        ranks = np.argsort(np.argsort(-gains, 1), 1)
        for index in np.argsort(-gains * 0.7**ranks, None)[:_PROPOSED].tolist():
            site, direction = sites[index // gains.shape[1]], index % gains.shape[1]
            yield from self._multiples(site, site.term, site.sensitivity, direction, residuals)
            library, values = self.library(direction)
            for part, sensitivity in ((site.term, site.sensitivity), (self.one, site.adjoint)):
                added, coefficients = residuals.gains(values * sensitivity)
                for best in np.argsort(-added)[:_PROPOSED]:
                    new = part.times(library[best].scaled(float(coefficients[best])))
                    yield site.replace(site.term, new)

    def _swaps(self, site: _TermSite, factors: Array, residuals: Residuals) -> Iterator[Factor]:
        """Each factor replaced by other functions of the same monomial."""
        own = site.term.factors
        for index, values in enumerate(factors):
            direction = self.monomials.nearest_direction(np.array(exponents_in(own[index])))
            rest = site.term._replace(factors=own[:index] + own[index + 1 :])
            sensitivity = np.nan_to_num(site.sensitivity / values)
            yield from self._multiples(site, rest, sensitivity, direction, residuals)

    def _column_swaps(
        self, site: _TermSite, rows: WeightedRows, residuals: Residuals
    ) -> Iterator[Factor]:
        """Each column that changes sign replaced by functions, as no fit can move its exponent."""
        for own in np.diag(np.where(rows.positive, 0, site.term.exponents)):
            if own.any():
                rest = site.term.times(ProductTerm.of(1, -own))
                sensitivity = np.nan_to_num(site.sensitivity / rows.monomials(own[None])[0])
                direction = self.monomials.nearest_direction(own[None])
                yield from self._multiples(site, rest, sensitivity, direction, residuals)
                for wave in self.periodogram.best_sinusoids(
                    sensitivity, residuals.values + site.sensitivity
                ):
                    yield site.replace(rest.times(wave))

    def _multiples(
        self,
        site: _TermSite,
        term: ProductTerm,
        sensitivity: Array,
        direction: int,
        residuals: Residuals,
    ) -> Iterator[Factor]:
        """The site's term replaced by `term` times each library function, by least squares."""
        library, values = self.library(direction)
        columns = values * sensitivity
        coefficients = columns @ (residuals.values + site.sensitivity) / np.vecdot(columns, columns)
        for function, coefficient in zip(library, coefficients.tolist(), strict=True):
            yield site.replace(term.times(function.scaled(coefficient)))

    def _oscillations(self, site: _TermSite, residuals: Residuals) -> Iterator[Factor]:
        """The term times a sinusoid, a power of 1 + a sinusoid, or the square of a sinusoid."""
        multipliers = self.periodogram.best_sinusoids(
            site.sensitivity, residuals.values + site.sensitivity
        )
        for wave in self.periodogram.best_sinusoids(site.sensitivity, residuals.values):
            for power in (1.0, -1.0):
                multipliers.append(
                    self._function(Factor(IDENTITY, (wave.scaled(power), self.one), power))
                )
            argument, phase = wave.factors[0].terms
            half = argument.scaled(0.5), self.one.scaled(phase.coefficient / 2 + np.pi / 4)
            multipliers.append(self._function(Factor(SIN, half, 2.0)).scaled(2))
        return (site.replace(site.term.times(wave)) for wave in multipliers)

    def _variations(self, site: _TermSite) -> Iterator[Factor]:
        """The term inside a function of slope 1 at zero, or plus a copy with rescaled inputs."""
        term, highest = site.term, float(np.abs(site.values).max()) / 0.8 + 1e-300
        for function in (SIN, TANH, ASIN, TAN):
            wrapped = Factor(function, (term.scaled(1 / highest),))
            yield site.replace(self._function(wrapped).scaled(highest))
        if len(term.factors) != 1:
            return
        for rate in (0.25, 4.0):
            second_scale = rescaled(term.factors[0], np.full(len(term.exponents), 1 / rate))
            yield site.replace(term.scaled(0.8), term._replace(factors=(second_scale,)).scaled(0.2))

    def _exponentials(self, site: _TermSite, rows: WeightedRows) -> Iterator[Factor]:
        """A high power u^a replaced by exp(a·u) or exp(-a/u), matched to it at u = 1."""
        powers = np.array(site.term.exponents)
        is_high = rows.positive & rows.invertible & (np.abs(powers) > 2.5)
        for column in np.flatnonzero(is_high):
            unit = np.eye(rows.columns)[column]
            for sign in (1, -1):
                rate = sign * powers[column]
                growth = self._function(Factor(EXP, (ProductTerm.of(rate, sign * unit),)))
                without_power = ProductTerm.of(np.exp(-rate), -powers[column] * unit)
                yield site.replace(site.term.times(without_power).times(growth))


def _with_terms(factor: Factor, replace: Replace, *terms: ProductTerm) -> Factor:
    return replace(factor._replace(terms=terms))
