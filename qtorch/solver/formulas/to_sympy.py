"""Formulas in SymPy. Column names only ever become symbols, and are never parsed or run."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy
from sympy.core.parameters import distribute
from sympy.utilities.iterables import connected_components

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import round_numbers, tree
from qtorch.solver.formulas.tree import Factor

_FUNCTIONS = {
    tree.IDENTITY: sympy.Id,
    tree.EXP: sympy.exp,
    tree.LOG: sympy.log,
    tree.SIN: sympy.sin,
    tree.COS: sympy.cos,
    tree.TANH: sympy.tanh,
    tree.ASIN: sympy.asin,
    tree.ATAN: sympy.atan,
    tree.TAN: sympy.tan,
}


def to_sympy(
    formula: Factor, column_map: Array, symbols: Sequence[sympy.Symbol], exact: bool = False
) -> sympy.Expr:
    """The shortest SymPy form of a formula whose variables are `column_map @ symbols`."""
    columns = [
        sympy.Add(*(int(m) * s for m, s in zip(row, symbols, strict=True))) for row in column_map
    ]
    written = _factor(formula, columns)
    if exact:
        written = written.xreplace({n: _as_whole(n) for n in written.atoms(sympy.Float)})
    # exp(y log x) is a power, and tanh(log u) a fraction.
    rewritten = [written, sympy.powdenest(written), written.rewrite(sympy.tanh, sympy.exp)]
    decimals = [n for n in written.atoms(sympy.Rational) if n.q % 5 == 0 and 100 % n.q == 0]
    if written.has(sympy.Float) or any(abs(n.p * n.q) > 60 for n in decimals):
        # Print 21/10 as 2.1, a measured constant, and beside such a constant 2/5 as 0.4.
        return min(rewritten, key=_length).xreplace({n: sympy.Float(n) for n in decimals})
    return min((form for start in dict.fromkeys(rewritten) for form in _forms(start)), key=_length)


def _forms(expression: sympy.Expr) -> list[sympy.Expr]:
    # To `factor`, exp(1000 u) would be a polynomial of degree 1000.
    opaque = {part: sympy.Dummy() for part in expression.atoms(sympy.Function)}
    plain = expression.xreplace(opaque)
    forms = [plain, sympy.factor_terms(plain), sympy.together(plain)]
    powers = (power.exp for power in plain.atoms(sympy.Pow))
    if sympy.count_ops(plain) < 25 and all(p.is_Rational and abs(p) <= 4 for p in powers):
        forms += [sympy.expand(plain), sympy.factor(plain)]
        forms += [plain.replace(lambda part: part.is_Add, _factored_in_groups)]
    with distribute(False):
        return [form.xreplace({dummy: part for part, dummy in opaque.items()}) for form in forms]


def _factored_in_groups(whole: sympy.Add) -> sympy.Expr:
    """Terms that share symbols are factored together: a² - 2ab + b² + c as (a - b)² + c."""
    links = [(a, b) for a in whole.args for b in whole.args if a.free_symbols & b.free_symbols]
    groups = (sympy.Add(*group) for group in connected_components((whole.args, links)))
    return sympy.Add(*(min(group, sympy.factor(group), key=_length) for group in groups))


def _length(expression: sympy.Expr) -> float:
    """The count of operations, plus a little for each fraction within a sum, which reads badly."""
    terms = (term for part in expression.atoms(sympy.Add) for term in part.args)
    return int(sympy.count_ops(expression)) + sum(
        0.6 for t in terms if not sympy.denom(t).is_number
    )


def as_function(
    expression: sympy.Expr, symbols: Sequence[sympy.Symbol]
) -> Callable[[Array], Array]:
    """The expression as a function of `(columns, rows)` values."""
    safe = sympy.symbols(f"x:{len(symbols)}")
    function = sympy.lambdify(safe, expression.xreplace(dict(zip(symbols, safe, strict=True))))
    return lambda x: function(*x) + np.zeros(x.shape[1])


def _factor(factor: Factor, columns: list[sympy.Expr]) -> sympy.Expr:
    terms = (
        sympy.Mul(
            _number(term.coefficient, round_numbers.coefficients()),
            *(
                c ** _number(e, round_numbers.exponents())
                for c, e in zip(columns, term.exponents, strict=True)
            ),
            *(_factor(inner, columns) for inner in term.factors),
        )
        for term in factor.terms
    )
    return _FUNCTIONS[factor.function](sympy.Add(*terms)) ** _number(
        factor.power, round_numbers.exponents()
    )


def _number(value: float, table: round_numbers.RoundNumbers) -> sympy.Expr:
    exact = table.exactly(value)
    return sympy.Float(value) if exact is None else exact


def _as_whole(number: sympy.Float) -> sympy.Expr:
    """A float as an Integer if it is whole, or as 1/n if it is that and has no short decimal."""
    value = float(number)
    if value % 1 == 0 and abs(value) < 1e6:
        return sympy.Integer(value)
    is_reciprocal = 1e-4 < abs(value) < 1 and abs(round(1 / value) * value - 1) < 1e-11
    return (
        sympy.Rational(1, round(1 / value)) if is_reciprocal and len(repr(value)) > 12 else number
    )
