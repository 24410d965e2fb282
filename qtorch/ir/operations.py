"""The table of arithmetic operations from which angles are built.

A row is the whole definition of an operation. The tracer, the evaluation in torch, the CPU kernels
and the derivatives of every order all read it from here.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor


class Operand(Protocol):
    """An expression, or an array of expressions, that operations can be applied to."""

    def apply(self, operation: Operation, other: Self | float | None = None) -> Self: ...


AnyOperand = TypeVar("AnyOperand", bound=Operand)
#: From the expressions of an operation's arguments and then its result, to a partial derivative.
Slope = Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """A function of one or two real numbers. Calling it on expressions gives a new expression.

    Attributes:
        name: Its key in `OPERATIONS`.
        on_tensors: The function in torch.
        on_floats: The function on Python floats, in a form that numba can compile.
        slopes: The partial derivative in each argument, or None where no gradient passes.
        torch_names: The torch functions that the tracer takes for this operation.
        jumps: Whether it is discontinuous, so that rounding an argument may change the result.
    """

    name: str
    on_tensors: Callable[..., Tensor]
    on_floats: Callable[..., float]
    slopes: tuple[Slope | None, ...]
    torch_names: tuple[str, ...] = ()
    jumps: bool = False

    @property
    def arity(self) -> int:
        """How many other nodes it reads."""
        return len(self.slopes)

    def __call__(self, first: AnyOperand, second: AnyOperand | float | None = None) -> AnyOperand:
        return first.apply(self, second)

    def __repr__(self) -> str:
        return self.name


OPERATIONS: dict[str, Operation] = {}


def define(
    name: str,
    on_tensors: Callable[..., Tensor],
    on_floats: Callable[..., float],
    *slopes: Slope | None,
    torch_names: str = "",
    jumps: bool = False,
) -> Operation:
    """Add a row to the table. It takes as many arguments as it has slopes."""
    operation = Operation(name, on_tensors, on_floats, slopes, tuple(torch_names.split()), jumps)
    OPERATIONS[name] = operation
    return operation


def _keep_tensor(value: Tensor, condition: Tensor) -> Tensor:
    return torch.where(condition != 0, value, 0)


def _keep_float(value: float, condition: float) -> float:
    return value if condition != 0 else 0.0


def _sigmoid_float(value: float) -> float:
    return 1 / (1 + math.exp(-value))


def _one_if_zero(value: Any) -> Any:
    return value + (1 - KEEP(value.lift(1), value))


def _power_slope(base: Any, exponent: Any, _: Any) -> Any:
    # The slope of base^0 is zero at base = 0 too, where base^-1 would make it NaN.
    if exponent.value is not None:
        return exponent * POW(base, exponent.value - 1 if exponent.value else 0)
    return exponent * POW(base, KEEP(exponent - 1, base * base + exponent * exponent))


# The two kinds of node that read no other: a number, and an entry of a tensor.
CONSTANT = define("constant", torch.as_tensor, float)
LEAF = define("leaf", torch.as_tensor, float)

# In the slopes, a and b are the arguments and y is the result. Where the mathematics has no slope,
# they make the choice that torch makes.
# fmt: off
ADD = define("add", torch.add, operator.add, lambda a, b, y: 1, lambda a, b, y: 1,
             torch_names="add __add__ __radd__")
SUB = define("sub", torch.sub, operator.sub, lambda a, b, y: 1, lambda a, b, y: -1,
             torch_names="sub subtract __sub__")
MUL = define("mul", torch.mul, operator.mul, lambda a, b, y: b, lambda a, b, y: a,
             torch_names="mul multiply __mul__ __rmul__")
DIV = define("div", torch.div, operator.truediv, lambda a, b, y: 1 / b, lambda a, b, y: -y / b,
             torch_names="div divide true_divide __truediv__")
POW = define("pow", torch.pow, operator.pow, _power_slope,
             lambda a, b, y: y * LOG(_one_if_zero(a)))
REMAINDER = define("remainder", torch.remainder, operator.mod, lambda a, b, y: 1,
                   lambda a, b, y: FLOOR((y - a) / b + 0.5),
                   torch_names="remainder __mod__", jumps=True)
ATAN2 = define("atan2", torch.atan2, math.atan2, lambda a, b, y: b / _one_if_zero(a * a + b * b),
               lambda a, b, y: -a / _one_if_zero(a * a + b * b), torch_names="atan2 arctan2")

SQRT = define("sqrt", torch.sqrt, math.sqrt, lambda a, y: 0.5 / y, torch_names="sqrt")
EXP = define("exp", torch.exp, math.exp, lambda a, y: y, torch_names="exp")
LOG: Operation = define("log", torch.log, math.log, lambda a, y: 1 / a, torch_names="log")
LOG1P = define("log1p", torch.log1p, math.log1p, lambda a, y: 1 / (1 + a), torch_names="log1p")
SIGMOID: Operation = define("sigmoid", torch.sigmoid, _sigmoid_float, lambda a, y: y * (1 - y),
                            torch_names="sigmoid")
SIN = define("sin", torch.sin, math.sin, lambda a, y: COS(a), torch_names="sin")
COS: Operation = define("cos", torch.cos, math.cos, lambda a, y: -SIN(a), torch_names="cos")
TANH = define("tanh", torch.tanh, math.tanh, lambda a, y: 1 - y * y, torch_names="tanh")
ASIN = define("asin", torch.asin, math.asin, lambda a, y: 1 / SQRT(1 - a * a),
              torch_names="asin arcsin")
ACOS = define("acos", torch.acos, math.acos, lambda a, y: -1 / SQRT(1 - a * a),
              torch_names="acos arccos")
ATAN = define("atan", torch.atan, math.atan, lambda a, y: 1 / (1 + a * a),
              torch_names="atan arctan")
ERF = define("erf", torch.erf, math.erf, lambda a, y: EXP(-a * a) * (2 / math.sqrt(math.pi)),
             torch_names="erf")

DETACH = define("detach", torch.detach, operator.pos, None, torch_names="detach")
FLOOR: Operation = define("floor", torch.floor, np.floor, None, torch_names="floor", jumps=True)
LESS = define("less", lambda a, b: (a < b).double(), operator.lt, None, None, jumps=True)
AT_MOST = define("at_most", lambda a, b: (a <= b).double(), operator.le, None, None, jumps=True)
#: a where b is not zero, and otherwise 0, even if a is NaN. `torch.where` is a sum of two of these.
KEEP: Operation = define("keep", _keep_tensor, _keep_float, lambda a, b, y: KEEP(a.lift(1), b),
None)
# fmt: on
