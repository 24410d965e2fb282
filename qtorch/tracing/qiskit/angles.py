"""Qiskit's parameter expressions as nodes of a graph."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import sympy
from qiskit.circuit import Parameter, ParameterExpression

from qtorch.ir import operations as ops
from qtorch.ir.expressions import Expression, Graph, Leaf
from qtorch.ir.traced_circuit import Unsupported

#: A number, or an expression in the inputs and the weights.
Angle = Expression | float


def _sign(value: Expression) -> Expression:
    return ops.LESS(value.lift(0), value) - ops.LESS(value, 0)


_FUNCTIONS: dict[type, Callable[..., Expression]] = {
    sympy.Add: lambda *terms: functools.reduce(ops.ADD, terms),
    sympy.Mul: lambda *factors: functools.reduce(ops.MUL, factors),
    sympy.Pow: ops.POW,
    sympy.exp: ops.EXP,
    sympy.log: ops.LOG,
    sympy.sin: ops.SIN,
    sympy.cos: ops.COS,
    sympy.tan: lambda value: ops.SIN(value) / ops.COS(value),
    sympy.asin: ops.ASIN,
    sympy.acos: ops.ACOS,
    sympy.atan: ops.ATAN,
    sympy.sign: _sign,
    sympy.Abs: lambda value: value * _sign(value),
    # SymPy takes parameters for complex numbers, and so writes these two. They are real.
    sympy.conjugate: lambda value: value,
    sympy.re: lambda value: value,
}


class Angles:
    """The graph of one circuit, whose first leaf is the inputs and whose second is the weights.

    Args:
        inputs: The parameters that take the entries of a row.
        weights: The parameters that all rows share.
    """

    def __init__(self, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
        self.graph = Graph()
        self.leaves = [Leaf(True, len(inputs)), Leaf(False, len(weights))]
        self._parameters = {*inputs, *weights}
        self._entries = {
            parameter.name: self.graph[self.graph.entry(leaf, position)]
            for leaf, parameters in enumerate((inputs, weights))
            for position, parameter in enumerate(parameters)
        }

    def read(self, value: ParameterExpression | complex) -> Angle:
        """A gate's parameter, or `Unsupported`."""
        if not (isinstance(value, ParameterExpression) and value.parameters):
            return _real(complex(value))
        if not value.parameters <= self._parameters:
            raise Unsupported(f"the angle {value} has a parameter that is no input or weight")
        if isinstance(value, Parameter):
            return self._entries[value.name]
        # SymPy's tree is the only public view of an expression's structure.
        return self._expression(value.sympify())

    def nodes(self, value: Angle | np.ndarray, width: int = 1) -> list[int]:
        """The nodes of an angle, or of `width` amplitudes, as `DecomposedTape` asks for them."""
        entries = value.ravel().tolist() if isinstance(value, np.ndarray) else [value]
        if getattr(value, "requires_grad", False):
            raise Unsupported("its noise model has a trainable strength")
        if len(entries) != width:
            raise Unsupported("an angle has a batch of its own")
        return [
            each.node if isinstance(each, Expression) else self.graph.constant(each)
            for each in entries
        ]

    def tensors(self) -> list[object]:
        """No tensors were recorded: each call brings its own inputs and weights."""
        return []

    def _expression(self, term: sympy.Expr) -> Expression:
        if term.is_Symbol:
            return self._entries[term.name]
        if term.is_number:
            return self.graph[self.graph.constant(_real(complex(term)))]
        if term.func not in _FUNCTIONS:
            raise Unsupported(f"an angle uses the function {term.func.__name__}")
        return _FUNCTIONS[term.func](*map(self._expression, term.args))


def _real(number: complex) -> float:
    if number.imag:
        raise Unsupported("one of its parameters is complex")
    return number.real
