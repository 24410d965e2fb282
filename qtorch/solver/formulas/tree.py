"""Formulas as trees, in which sums and products alternate.

A term is a coefficient, times a real power of every column, times factors. A factor is a power of
an elementary function of a sum of terms. This is a KAN with elementary activations, in which each
exponential of a sum of logarithms is folded into a product. As exponents are fitted like any other
constant, a search chooses among few structures and never among columns.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from qtorch.maths.factorisation import Array

IDENTITY, EXP, LOG, SIN, COS, TANH, ASIN, ATAN, TAN = range(9)
#: The functions whose whole powers are worth trying. A power of exp is another exp.
POWERED_FUNCTIONS = (LOG, SIN, COS, TANH, ASIN, ATAN, TAN)

Exponents = tuple[float, ...]


class ProductTerm(NamedTuple):
    """coefficient · Π column^exponent · Π factors"""

    coefficient: float
    exponents: Exponents
    factors: tuple["Factor", ...] = ()

    @classmethod
    def of(cls, coefficient: float, exponents: Array) -> "ProductTerm":
        """A monomial, from NumPy's numbers."""
        return cls(float(coefficient), tuple((exponents + 0.0).tolist()))

    @property
    def is_constant(self) -> bool:
        """Whether the term is a plain number."""
        return not self.factors and not any(self.exponents)

    def scaled(self, gain: float) -> "ProductTerm":
        """The term times a number."""
        return ProductTerm(gain * self.coefficient, self.exponents, self.factors)

    def times(self, other: "ProductTerm") -> "ProductTerm":
        """The product of two terms."""
        exponents = tuple(a + b for a, b in zip(self.exponents, other.exponents, strict=True))
        return ProductTerm(
            self.coefficient * other.coefficient, exponents, self.factors + other.factors
        )


class Factor(NamedTuple):
    """function(Σ terms)^power. A whole formula is the identity of its terms."""

    function: int
    terms: tuple[ProductTerm, ...]
    power: float = 1.0

    def plus(self, *terms: ProductTerm) -> "Factor":
        """The same function of a longer sum."""
        return Factor(self.function, self.terms + terms, self.power)


def sum_of(*terms: ProductTerm) -> Factor:
    """A plain sum."""
    return Factor(IDENTITY, terms)


def constant(value: float, columns: int) -> ProductTerm:
    """A plain number, as a term of a formula with this many columns."""
    return ProductTerm(value, (0.0,) * columns)


def product_of(coefficient: float, columns: int, *factors: Factor) -> ProductTerm:
    """A coefficient times factors, with every column's exponent zero."""
    return ProductTerm(coefficient, (0.0,) * columns, factors)


def size(factor: Factor) -> int:
    """The number of terms and factors below this one."""
    return sum(1 + sum(1 + size(inner) for inner in term.factors) for term in factor.terms)


#: Gives the whole formula with any number of other nodes in one node's place.
Replace = Callable[..., Factor]


def subtrees(
    node: ProductTerm | Factor, replace: Replace = lambda new: new
) -> Iterator[tuple[ProductTerm | Factor, Replace]]:
    """Every node of a formula in pre-order, with a function that replaces it."""
    yield node, replace
    field = "factors" if isinstance(node, ProductTerm) else "terms"
    children = getattr(node, field)
    for index, child in enumerate(children):

        def within(*new: ProductTerm | Factor, index: int = index) -> Factor:
            return replace(node._replace(**{field: children[:index] + new + children[index + 1 :]}))

        yield from subtrees(child, within)


def exponents_in(factor: Factor) -> list[Exponents]:
    """The exponents of every term below a factor."""
    return [node.exponents for node, _ in subtrees(factor) if isinstance(node, ProductTerm)]
