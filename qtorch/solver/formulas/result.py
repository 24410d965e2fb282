"""What `find_formula` returns."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy.core.alphabets import greeks

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.named_columns import Columns, as_numbers, has_names, named_columns
from qtorch.solver.formulas.to_sympy import as_function

if TYPE_CHECKING:
    from qtorch.layers.qsp_kan import QSPKAN

_SYMBOL = re.compile(rf"((?i:{'|'.join(greeks)})|[A-Za-z])([0-9]*|_[A-Za-z0-9]+)")
_LATEX_ESCAPES = str.maketrans({c: f"\\{c}" for c in "#$%&_{}"} | dict.fromkeys("\\^~<>\n\r", " "))


@dataclass(frozen=True, repr=False, eq=False)
class Formula:
    """A formula for a target, and how well it holds. Call it on new rows to predict them.

    Attributes:
        expression: The formula in SymPy. It is a constant if none predicts better than that.
        symbols: One for each column, with the column's name.
        target: The target's name.
        exact: Whether it holds in every row to the precision of the data.
        error: Its RMS error on rows that were never fitted, over that of the target's mean.
        rows: Inputs that span the data, `(rows, columns)`.
        remark: Why a formula that meets all or nearly all rows is not called exact.

    Examples:
        >>> import qtorch
        >>> x = 1 + np.random.default_rng(0).random((200, 2))
        >>> formula = qtorch.find_formula(x, x[:, 0] / x[:, 1])
        >>> formula.expression, formula([[3, 2]])
        (x0/x1, array([1.5]))
    """

    expression: sympy.Expr
    symbols: tuple[sympy.Symbol, ...]
    target: str
    exact: bool
    error: float
    rows: Array
    remark: str = ""

    @cached_property
    def network(self) -> "QSPKAN":
        """A float64 `QSPKAN` that computes the formula over the data's ranges, on any backend."""
        from qtorch.solver.formulas.to_network import network_of

        return network_of(self.expression, self.symbols, self.rows)

    @property
    def latex(self) -> str:
        """The equation in LaTeX."""
        target = sympy.Symbol(self.target)
        names = {s: _latex_name(s) for s in (*self.symbols, target)}
        written = sympy.latex(self.expression, symbol_names=names, mul_symbol=r"\,")
        return f"{names[target]} = {written}"

    @property
    def verdict(self) -> str:
        """How far to trust it, in a sentence."""
        error = (
            f"{self.error:.2g} of the target's standard deviation on rows that were never fitted"
        )
        if self.exact:
            return f"Exact to the precision of the data. Its error is {error}."
        if self.expression.is_number:
            return "No formula was found that predicts better than this constant."
        return f"An approximation, not exact. Its error is {error}. {self.remark}".rstrip()

    def __call__(self, x: Columns) -> Array:
        """Its values for one row or many. A data frame's columns are taken by name."""
        if not has_names(x) and len(self.symbols) > 1 and np.ndim(cast(ArrayLike, x)) == 1:
            x = cast(ArrayLike, [x])  # One row.
        columns = named_columns(x, "x")
        if not has_names(x):
            if len(columns) != len(self.symbols):
                raise ValueError(f"x needs {len(self.symbols)} columns, but has {len(columns)}.")
            columns = dict(zip(map(str, self.symbols), columns.values(), strict=True))
        used = sorted(self.expression.free_symbols, key=str) or self.symbols[:1]
        if absent := [symbol.name for symbol in used if symbol.name not in columns]:
            raise ValueError(f"The formula needs the columns {absent}, but x has {list(columns)}.")
        values = as_numbers({symbol.name: columns[symbol.name] for symbol in used}, "x")
        return as_function(self.expression, used)(values)

    def __repr__(self) -> str:
        # Without brackets, a column named "a+b" or "pi" would read as something else.
        odd = (s for s in self.symbols if not s.name.isidentifier() or s.name == "pi")
        shown = self.expression.xreplace({s: sympy.Symbol(f"[{s.name}]") for s in odd})
        return f"{self.target} = {sympy.sstr(shown, full_prec=False)}\n{self.verdict}"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex}$\n\n{self.verdict}"


def _latex_name(symbol: sympy.Symbol) -> str:
    """SymPy's form for names such as `omega_0`, and plain text for the rest."""
    if match := _SYMBOL.fullmatch(symbol.name):
        stem, subscript = match.groups()
        return sympy.latex(sympy.Symbol(stem)) + (
            f"_{{{subscript.lstrip('_')}}}" if subscript else ""
        )
    return f"\\text{{{symbol.name.translate(_LATEX_ESCAPES)}}}"
