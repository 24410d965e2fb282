"""Round numbers, such as 2, 1/3 and π/2, and the description length of a number.

A cost is a negative log-probability in nats, so it adds to a fit's negative log-likelihood.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import sympy

from qtorch.maths.factorisation import Array

#: A number that is not round costs this much, plus the logarithm of its precision.
_FITTED_COST = 3.0
_ZERO = 0.25
_PRIME_COSTS = {2: 0.9, 3: 2.0, 5: 3.0, 7: 4.5, 11: 7.0, 13: 7.0}


@dataclass(frozen=True)
class RoundNumbers:
    """Sorted magnitudes, each a fraction times a unit such as π, and the cost of each."""

    sizes: Array
    costs: Array
    parts: list[tuple[Fraction, sympy.Expr]]

    @classmethod
    def of(cls, fractions: dict[Fraction, float], units: dict[sympy.Expr, float]) -> "RoundNumbers":
        """Zero, and every fraction times every unit, at the sum of their costs."""
        pairs = list(product(fractions, units))
        sizes = np.outer(np.array(list(fractions), float), np.array(list(units), float)).ravel()
        parts = [pairs[index] for index in sizes.argsort()]
        costs = np.array([_ZERO, *(fractions[fraction] + units[unit] for fraction, unit in parts)])
        return cls(np.r_[0, np.sort(sizes)], costs, [(Fraction(0), sympy.S.One), *parts])

    def _index_of(self, value: float) -> int | None:
        index = int(self.sizes.searchsorted(abs(value) * (1 - 2e-15)))
        found = index < len(self.sizes) and self.sizes[index] <= abs(value) * (1 + 2e-15)
        return index if found else None

    def cost(self, value: float) -> float | None:
        """The cost of a round number, or None for any other."""
        index = self._index_of(value)
        return None if index is None else float(self.costs[index])

    def exactly(self, value: float) -> sympy.Expr | None:
        """A round number in SymPy, or None for any other."""
        if (index := self._index_of(value)) is None:
            return None
        fraction, unit = self.parts[index]
        return sympy.Rational(fraction if value > 0 else -fraction) * unit

    def likeliest(
        self, value: float, deviation: float, excluded: list[float]
    ) -> tuple[float, float]:
        """The most probable round number behind a fitted one, and its negative log-posterior."""
        costs = self.costs + ((self.sizes - abs(value)) / deviation) ** 2 / 2
        costs[self.sizes.searchsorted(np.abs(excluded))] = np.inf
        index = costs.argmin()
        return math.copysign(self.sizes[index], value) + 0.0, float(costs[index])


def fitted_number_cost(value: float, deviation: float, is_power: bool) -> float:
    """The cost of a fitted number. Coefficients come in any size, but high powers are rare."""
    share = deviation if is_power else deviation / (abs(value) + 1e-300)
    cost = _FITTED_COST - math.log(min(share, 1) + 1e-300)
    return cost + max(abs(value) - 2, 0) if is_power else cost


def to_known_digits(value: float, deviation: float) -> float:
    """A fitted number rounded to its standard error `deviation`, but to at least three digits.

    Three more digits are dropped if that hardly changes the number, so 2.50001 becomes 2.5.
    """
    digits = -math.floor(math.log10(min(abs(value) / 100, deviation) + 1e-300))
    shorter = round(value, digits - 3)
    if abs(shorter - value) < min(2.5 * deviation, abs(value) / 1000):
        return shorter
    return round(value, digits)


def _fractions(
    numerators: range, denominators: range, cost: Callable[[int, int], float]
) -> dict[Fraction, float]:
    costs = {
        (p, q): cost(p, q) for p, q in product(numerators, denominators) if math.gcd(p, q) == 1
    }
    return {Fraction(*pair): value for pair, value in costs.items() if value < 13}


@cache
def _whole_cost(whole: int) -> float:
    prime = next((p for p in _PRIME_COSTS if whole % p == 0), None)
    if prime is None:
        return 0.0 if whole == 1 else math.inf
    return _PRIME_COSTS[prime] + _whole_cost(whole // prime)


@cache
def coefficients() -> RoundNumbers:
    """Simple fractions, and their multiples of π, of roots and of the usual logarithms."""
    span = range(1, 129)
    fractions = _fractions(span, span, lambda p, q: 1.5 + _whole_cost(p) + _whole_cost(q))
    pi, sqrt, log = sympy.pi, sympy.sqrt, sympy.log
    units = {pi: 1.5, pi**2: 3.5, pi**3: 6, pi**4: 7, sqrt(pi): 5, sqrt(2 * pi): 4}
    units |= {log(2): 6, log(10): 5}
    units |= {1 / unit: cost for unit, cost in units.items()}
    units |= {sympy.S.One: 0, sqrt(2): 4.5, sqrt(3): 5.5}
    return RoundNumbers.of(fractions, units)


@cache
def exponents() -> RoundNumbers:
    """Small whole numbers, halves, thirds, quarters and fifths."""

    def cost(numerator: int, denominator: int) -> float:
        nats = 2 + 2.1 * math.log(numerator) + 1.8 * (denominator - 1)
        return nats + 0.4 if denominator > 1 else nats

    fractions = _fractions(range(1, 15), range(1, 6), cost)
    return RoundNumbers.of(fractions, {sympy.S.One: 0})
