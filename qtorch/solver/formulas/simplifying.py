"""Rewriting formulas: with fewer nodes and no redundant numbers, or in other variables."""

import math
from collections.abc import Iterator

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import round_numbers
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.tree import (
    COS,
    EXP,
    IDENTITY,
    LOG,
    SIN,
    Exponents,
    Factor,
    ProductTerm,
    constant,
    product_of,
    subtrees,
    sum_of,
)
from qtorch.solver.formulas.weighted_rows import WeightedRows

#: The cost in nats of an exponent that is not a round number. Every round one costs less than 13.
_UNROUND_EXPONENT_COST = 15


def simplified(formula: Factor, rows: WeightedRows) -> Factor:
    """The simplified form, unless it differs on these rows, as √(u²) and u can."""
    tidy, few = sum_of(*_sum(formula.terms, rows)), rows.first(128)
    before, after = (FlatFormula.of(form, few)(few) for form in (formula, tidy))
    return tidy if np.abs(after - before).max() <= 1e-7 * np.abs(before).max() else formula


def smaller(formula: Factor) -> Iterator[Factor]:
    """The formula without one term, one factor or one function."""
    for node, replace in subtrees(formula):
        if isinstance(node, Factor):
            if len(node.terms) > 1:
                for index in range(len(node.terms)):
                    yield replace(node._replace(terms=node.terms[:index] + node.terms[index + 1 :]))
            if node is not formula:
                yield replace()  # Replacing the factor with nothing deletes it.
            if node.function not in (IDENTITY, LOG):
                yield replace(node._replace(function=IDENTITY))


def substituted(outer: Factor, inner: tuple[ProductTerm, ...]) -> Factor:
    """A formula of one column, with the sum `inner` in that column's place."""
    columns = len(inner[0].exponents)

    def term(old: ProductTerm) -> ProductTerm:
        own = [Factor(IDENTITY, inner, power) for power in old.exponents if power]
        return product_of(
            old.coefficient, columns, *own, *(substituted(f, inner) for f in old.factors)
        )

    return outer._replace(terms=tuple(map(term, outer.terms)))


def rescaled(formula: Factor, scales: Array, gain: float = 1.0) -> Factor:
    """The formula x -> gain * formula(x / scales), given one positive scale for each column."""

    def term(old: ProductTerm) -> ProductTerm:
        factors = tuple(rescaled(factor, scales) for factor in old.factors)
        change = float(np.exp(-np.log(scales) @ old.exponents))
        return ProductTerm(old.coefficient * gain * change, old.exponents, factors)

    return formula._replace(terms=tuple(map(term, formula.terms)))


def _sum(terms: tuple[ProductTerm, ...], rows: WeightedRows) -> tuple[ProductTerm, ...]:
    like_terms: dict[tuple[Exponents, tuple[Factor, ...]], float] = {}
    for old in terms:
        term = ProductTerm(old.coefficient, old.exponents)
        for factor in old.factors:
            term = term.times(_factor(factor, term.exponents, rows))
        for new in _multiplied_out(term):
            key = new.exponents, new.factors
            like_terms[key] = like_terms.get(key, 0.0) + new.coefficient
    kept = tuple(
        ProductTerm(coefficient, exponents, factors)
        for (exponents, factors), coefficient in like_terms.items()
        if coefficient
    )
    kept = _without_coefficients_in_logarithms(kept)
    return kept or (constant(0.0, rows.columns),)


def _without_coefficients_in_logarithms(terms: tuple[ProductTerm, ...]) -> tuple[ProductTerm, ...]:
    """Move a logarithm's numeric coefficient c into the sum's constant term a, if there is one.

    a + b log(c u) becomes (a + b log c) + b log u, which has one number fewer to fit.
    """
    if not any(term.is_constant for term in terms):
        return terms
    level, rest = 0.0, []
    for term in terms:
        match term.factors:
            case (Factor(f, (inner,), 1),) if (
                f == LOG and not any(term.exponents) and inner.coefficient > 0
            ):
                level += term.coefficient * math.log(inner.coefficient)
                term = term._replace(factors=(Factor(LOG, (inner._replace(coefficient=1.0),)),))
        rest.append(term)
    return tuple(
        t._replace(coefficient=t.coefficient + level) if t.is_constant else t for t in rest
    )


def _multiplied_out(term: ProductTerm) -> Iterator[ProductTerm]:
    """The terms of a number times a plain sum, or else the term itself."""
    match term.factors:
        case (Factor(function, terms, 1),) if function == IDENTITY and not any(term.exponents):
            yield from (inner.scaled(term.coefficient) for inner in terms)
        case _:
            yield term._replace(factors=tuple(_collected(term.factors)))


def _collected(factors: tuple[Factor, ...]) -> Iterator[Factor]:
    powers: dict[Factor, float] = {}
    for factor in factors:
        base = factor._replace(power=1.0)
        powers[base] = powers.get(base, 0.0) + factor.power
    yield from (base._replace(power=power) for base, power in powers.items() if power)


def _factor(factor: Factor, outer_exponents: Exponents, rows: WeightedRows) -> ProductTerm:
    """The factor, simplified to a term. `outer_exponents` are those of the term it multiplies."""
    factor = factor._replace(terms=_sum(factor.terms, rows))
    whole = product_of(1.0, rows.columns, factor)
    if factor.power == 0 or all(term.is_constant for term in factor.terms):
        row = rows.first(1)
        return constant(float(FlatFormula.of(sum_of(whole), row)(row)[0]), rows.columns)
    if factor.function == IDENTITY:
        return _without_common_part(factor, outer_exponents, rows)
    if factor.function == EXP:
        return _folded_exponential(factor, rows)
    if factor.function in (SIN, COS) and factor.power % 1 == 0:
        return _with_least_phase(factor, rows.columns)
    if factor.function == LOG and len(factor.terms) == 1 and not factor.terms[0].factors:
        (term,) = factor.terms
        first = next(exponent for exponent in term.exponents if exponent)
        if rows.positive[np.flatnonzero(term.exponents)].all() and factor.power % 1 == 0:
            root = _raised(term, 1 / first)
            return product_of(first**factor.power, rows.columns, factor._replace(terms=(root,)))
    return whole


def _raised(term: ProductTerm, power: float) -> ProductTerm:
    factors = tuple(factor._replace(power=factor.power * power) for factor in term.factors)
    # Adding 0.0 turns an exponent of -0.0 into 0.0.
    exponents = tuple(exponent * power + 0.0 for exponent in term.exponents)
    return ProductTerm(float(np.power(term.coefficient, power)), exponents, factors)


def _without_common_part(
    factor: Factor, outer_exponents: Exponents, rows: WeightedRows
) -> ProductTerm:
    """Factor a monomial out of a power of a sum, as in (x² + x y)^p = x^p (x + y)^p.

    The monomial chosen is the one that leaves the fewest and roundest exponents overall.
    """
    terms, power = factor.terms, factor.power
    if len(terms) == 1:
        # A fractional power cannot be distributed over a product whose parts may be negative:
        # √(u²) is |u|, not u.
        signed = np.any(np.compress(~rows.positive, terms[0].exponents))
        has_even_power = any(f.power % 2 == 0 for f in terms[0].factors)
        distributes = power % 1 == 0 or not (signed or has_even_power)
        return _raised(terms[0], power) if distributes else product_of(1.0, rows.columns, factor)
    own = np.array([term.exponents for term in sorted(terms, key=lambda t: t.coefficient < 0)])
    # Only columns that are never negative (`positive`) and never zero (`invertible`) can be
    # factored out, since any real power of them exists.
    divisible = rows.positive & rows.invertible
    # The candidates are each column's lowest exponent, and each term's own monomial. Adding 0.0
    # turns -0.0 into 0.0.
    divisors = np.where(divisible, np.r_[own.min(0, keepdims=True), own], 0) + 0.0
    best = min(
        divisors, key=lambda d: _exponents_cost(np.r_[own - d, [d * power + outer_exponents]])
    )
    common = tuple(best.tolist())
    terms = tuple(term.times(ProductTerm(1.0, tuple(-shift for shift in common))) for term in terms)
    # Scale the sum so that one term, the pivot, has a coefficient of ±1, as laws are usually
    # written. For a column x and fitted numbers a and b: a + x, 1 + a / x, and 1 + a x + b x².
    pivot = min(
        terms,
        key=lambda t: (bool(t.factors), min(t.exponents) < 0, t.is_constant == (len(terms) == 2)),
    )
    gain = abs(pivot.coefficient) or 1.0
    inner = Factor(
        IDENTITY, tuple(t._replace(coefficient=t.coefficient / gain) for t in terms), power
    )
    return _raised(ProductTerm(gain, common), power)._replace(factors=(inner,))


def _exponents_cost(values: Array) -> float:
    """The description length of these exponents, in nats."""
    cost = round_numbers.exponents().cost
    return round(sum(cost(value) or _UNROUND_EXPONENT_COST for value in values.flat), 6)


def _folded_exponential(factor: Factor, rows: WeightedRows) -> ProductTerm:
    """exp(a + b log u + v) as e^a u^b exp(v)."""
    product, rest = constant(1.0, rows.columns), []
    for term in (term.scaled(factor.power) for term in factor.terms):
        match term.factors:
            case () if term.is_constant:
                product = product.scaled(float(np.exp(term.coefficient)))
            case (Factor(function, terms, 1),) if function == LOG and not any(term.exponents):
                power = Factor(IDENTITY, terms, term.coefficient)
                product = product.times(_factor(power, product.exponents, rows))
            case _:
                rest.append(term)
    return (
        product.times(product_of(1.0, rows.columns, Factor(EXP, tuple(rest)))) if rest else product
    )


def _with_least_phase(factor: Factor, columns: int) -> ProductTerm:
    """A sine or a cosine whose phase is within π/4 of zero."""
    phase = sum(term.coefficient for term in factor.terms if term.is_constant)
    if not math.isfinite(phase):
        return product_of(1.0, columns, factor)
    quarter_turns = round(phase / (math.pi / 2))
    rest = constant(phase - quarter_turns * math.pi / 2, columns)
    terms = tuple(rest if term.is_constant else term for term in factor.terms)
    # A cosine is a sine a quarter turn ahead.
    quadrant = (quarter_turns + 1 if factor.function == COS else quarter_turns) % 4
    shifted = Factor(COS if quadrant % 2 else SIN, terms, factor.power)
    return product_of((-1.0) ** factor.power if quadrant > 1 else 1.0, columns, shifted)
