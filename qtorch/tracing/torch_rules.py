"""The tracer's rules: torch's functions on `Symbolic` arrays, in the operations of the IR."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from qtorch.ir import operations as ops
from qtorch.ir.operations import AT_MOST, KEEP, LESS, OPERATIONS, Operation
from qtorch.tracing.symbolic import ROW_MASK, Operand, Symbolic, Untraceable

Rule: TypeAlias = Callable[..., Symbolic]
Dimensions: TypeAlias = int | Sequence[int] | None
AnyRule = TypeVar("AnyRule")

#: Past this many products for a row, torch's own matrix product is quicker than single nodes.
MAX_PRODUCTS = 2**13


def arithmetic_rule(name: str) -> Rule | None:
    """The rule for the torch function of this name, where its result is in floating point.

    A call with arguments that the rule does not take is untraceable.
    """
    return COMPOSITE_RULES.get(name) or _primitive_rule(name)


@functools.cache
def _primitive_rule(name: str) -> Rule | None:
    operation = next((each for each in OPERATIONS.values() if name in each.torch_names), None)
    return operation and _elementwise(operation)


def _pair(a: Operand, b: Operand) -> tuple[Symbolic, Symbolic]:
    like = a if isinstance(a, Symbolic) else b
    assert isinstance(like, Symbolic), "A traced call has a tensor among its arguments."
    return like.lift(a), like.lift(b)


def _elementwise(operation: Operation, swapped: bool = False) -> Rule:
    def unary(x: Symbolic) -> Symbolic:
        return operation(x.exact() if operation.jumps else x)

    def binary(a: Operand, b: Operand) -> Symbolic:
        a, b = _pair(b, a) if swapped else _pair(a, b)
        return operation(a.exact(), b.exact()) if operation.jumps else operation(a, b)

    return unary if operation.arity == 1 else binary


def where(condition: Symbolic, a: Operand, b: Operand) -> Symbolic:
    """`a` where the condition holds, and `b` elsewhere."""
    a, b = _pair(a, b) if Symbolic in (type(a), type(b)) else map(condition.lift, (a, b))
    return KEEP(a, condition) + KEEP(b, AT_MOST(condition, 0))


def _where_or_method(a: Symbolic, b: Symbolic, c: Operand) -> Symbolic:
    """`torch.where` takes its condition first, and the method of the same name second."""
    if a.dtype == getattr(b, "dtype", None) == torch.bool:
        raise Untraceable("it chooses between a mask and a number")
    return where(a, b, c) if a.dtype == torch.bool else where(b, a, c)


def _sign(x: Symbolic) -> Symbolic:
    return LESS(x.lift(0), x) - LESS(x, 0)


def absolute(x: Symbolic) -> Symbolic:
    """|x|, whose slope at zero is zero, as in torch."""
    return x * _sign(x)


@functools.cache
@torch.inference_mode(False)
@torch.enable_grad()
def _is_clamped() -> Operation:
    """The comparison in `clamp`: versions of torch differ on the gradient at a bound."""
    bound = torch.zeros((), device="cpu", requires_grad=True)
    return LESS if torch.autograd.grad(bound.clamp(0, 1), bound)[0] else AT_MOST


def _clamp(x: Symbolic, min: Operand | None = None, max: Operand | None = None) -> Symbolic:
    if min is not None:
        x = where(_is_clamped()(x, min), min, x)
    return x if max is None else where(_is_clamped()(x.lift(max), x), max, x)


def _leaky_relu(x: Symbolic, negative_slope: float = 0.01) -> Symbolic:
    return where(AT_MOST(x, 0), x * negative_slope, x)


def _expm1(x: Symbolic) -> Symbolic:
    return ops.TANH(x / 2) * (ops.EXP(x) + 1)  # Unlike a difference, this is precise near zero.


def _elu(x: Symbolic, alpha: float = 1.0) -> Symbolic:
    # The exponential is never taken of a large number, since an infinite slope would give NaN.
    is_negative = AT_MOST(x, 0)
    return where(is_negative, _expm1(KEEP(x, is_negative)) * alpha, x)


def _softplus(x: Symbolic, beta: float = 1.0, threshold: float = 20.0) -> Symbolic:
    is_curved = AT_MOST(x * beta, threshold)
    return where(is_curved, ops.LOG1P(ops.EXP(KEEP(x * beta, is_curved))) / beta, x)


def _gelu(x: Symbolic, approximate: str = "none") -> Symbolic:
    if approximate != "none":
        raise Untraceable("it approximates gelu")
    return x * (ops.ERF(x / math.sqrt(2)) + 1) / 2


def _round(x: Symbolic) -> Symbolic:
    """To the nearest whole number, and from halfway to the even one, as in torch."""
    below = ops.FLOOR(x.exact())
    is_odd, rest = ops.REMAINDER(below, 2), x - below
    return ops.FLOOR(below + where(is_odd, AT_MOST(x.lift(0.5), rest), LESS(x.lift(0.5), rest)))


def _maximum(a: Symbolic, b: Symbolic, /) -> Symbolic:
    """The larger entries. Equal ones share the gradient, as in torch."""
    return where(LESS(a, b), b, where(LESS(b, a), a, (a + b) / 2))


def _amax(x: Symbolic, dim: Dimensions = None, keepdim: bool = False) -> Symbolic:
    is_largest = AT_MOST(total(x, dim, True, _maximum), x)
    return total(KEEP(x, is_largest), dim, keepdim) / total(is_largest, dim, keepdim)


def _shifted(x: Symbolic, dim: int, dtype: None = None, _stacklevel: int = 0) -> Symbolic:
    """A softmax's argument without its largest entry, so that no exponential overflows."""
    if dim is None or dtype is not None:
        raise Untraceable("it takes a softmax without a dimension, or with a dtype")
    return x - ops.DETACH(total(x, dim, True, _maximum))


def _softmax(x: Symbolic, dim: int, *args: Any, **options: Any) -> Symbolic:
    powers = ops.EXP(_shifted(x, dim, *args, **options))
    return powers / total(powers, dim, True)


def _log_softmax(x: Symbolic, dim: int, *args: Any, **options: Any) -> Symbolic:
    shifted = _shifted(x, dim, *args, **options)
    return shifted - ops.LOG(total(ops.EXP(shifted), dim, True))


def _cumsum(x: Symbolic, dim: int) -> Symbolic:
    sums = itertools.accumulate(map(x.with_codes, np.moveaxis(x.codes, dim, 0)))
    return x.with_codes(np.stack([each.codes for each in sums], dim))


def _power(x: Symbolic, exponent: Operand) -> Symbolic:
    if isinstance(exponent, int | float) and exponent in (0, 1, 2):
        # As powers, the first two would have NaN among their higher derivatives at zero.
        return x * x if exponent == 2 else x if exponent == 1 else KEEP(x, 0) + 1
    return _elementwise(ops.POW)(x, exponent)


def total(
    x: Symbolic, dim: Dimensions = None, keepdim: bool = False, operation: Rule = ops.ADD
) -> Symbolic:
    """The sum over some dimensions, or what another operation on pairs makes of them."""
    dims = range(x.codes.ndim) if dim is None else np.atleast_1d(dim).tolist()
    for axis in dims:
        x = x.with_codes(x.codes.swapaxes(0, axis))
        while (half := len(x.codes) // 2) > 0:  # In pairs, so that the expression stays shallow.
            pairs = operation(x.with_codes(x.codes[:half]), x.with_codes(x.codes[half : 2 * half]))
            x = x.with_codes(np.concatenate([pairs.codes, x.codes[2 * half :]]))
        x = x.with_codes(x.codes.swapaxes(0, axis))
    return x if keepdim else x.with_codes(x.codes.squeeze(tuple(dims)))


def _mean(x: Symbolic, dim: Dimensions = None, keepdim: bool = False) -> Symbolic:
    summed = total(x, dim, keepdim)
    return summed / (x.codes.size // summed.codes.size)


def _variance(
    x: Symbolic, dim: Dimensions = None, unbiased: bool = True, keepdim: bool = False
) -> Symbolic:
    if isinstance(dim, bool):  # `x.var(False)` means `unbiased`.
        return _variance(x, None, dim)
    deviations = x - _mean(x, dim, True)
    squares = total(deviations * deviations, dim, keepdim)
    return squares / (x.codes.size // squares.codes.size - unbiased)


def _root(squares: Symbolic) -> Symbolic:
    # The root of zero is never taken, since its infinite slope would make higher derivatives NaN.
    return KEEP(ops.SQRT(squares + AT_MOST(squares, 0)), squares)


def norm(x: Symbolic, dim: Dimensions = None, keepdim: bool = False, **order: object) -> Symbolic:
    """The Euclidean norm, whose slope at zero is zero, as in torch."""
    if order.pop("ord", None) is not None or any(
        value not in (None, "fro", 2) for value in order.values()
    ):
        raise Untraceable("it takes another norm than the Euclidean one")
    return _root(total(x * x, dim, keepdim))


def _normalize(
    x: Symbolic, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Symbolic:
    return x / _clamp(norm(x, dim, True, p=p, out=out), eps)


def matmul(a: Symbolic, b: Symbolic) -> Symbolic:
    """The matrix product, which keeps a dimension of size 1 for a vector."""
    left = a.codes[None] if a.codes.ndim == 1 else a.codes
    right = b.codes[:, None] if b.codes.ndim == 1 else b.codes
    rows = max(1, *((side & ROW_MASK).max(initial=0) for side in (left, right)))
    if max(left.size * right.shape[-1], right.size * left.shape[-2]) > MAX_PRODUCTS * rows:
        raise Untraceable("it multiplies large matrices")
    # The tracer gives the result its shape.
    return total(a.with_codes(left[..., None]) * b.with_codes(right[..., None, :, :]), -2)


def _tensordot(
    a: Symbolic, b: Symbolic, dims: Sequence[Sequence[int]], out: None = None
) -> Symbolic:
    (left,), (right,) = dims  # One pair of dimensions, as in PennyLane's multiplexers.
    b_first = np.moveaxis(b.codes, right, 0)
    return matmul(
        a.with_codes(np.moveaxis(a.codes, left, -1)),
        b.with_codes(b_first.reshape(len(b_first), -1)),
    )


def _linear(x: Symbolic, weight: Symbolic, bias: Symbolic | None = None) -> Symbolic:
    product = matmul(x, weight.with_codes(weight.codes.T))
    return product if bias is None else product + bias


def _reduction(operation: Operation) -> Rule:
    return lambda x, dim=None, keepdim=False: total(x, dim, keepdim, operation)


def _negated(rule: Rule) -> Rule:
    """A minimum, from the rule for a maximum."""
    return lambda *args, **options: (
        -rule(*(-each if isinstance(each, Symbolic) else each for each in args), **options)
    )


def _max(a: Symbolic, b: Symbolic | None = None, /) -> Symbolic:
    return _amax(a) if b is None else _maximum(a, b)


def _equal(a: Symbolic, b: Operand) -> Symbolic:
    a, b = (each.exact() for each in _pair(a, b))
    return LESS(a.lift(1), AT_MOST(a, b) + AT_MOST(b, a))


def _logical(rule: Rule) -> Rule:
    """A rule for masks, which the bitwise functions of integers do not follow."""

    def on_masks(*masks: Symbolic) -> Symbolic:
        if any(each.dtype != torch.bool for each in masks):
            raise Untraceable("it takes numbers for truth values or bits")
        return rule(*masks)

    return on_masks


def by_name(rules: dict[str, AnyRule]) -> dict[str, AnyRule]:
    """A table with an entry for each of the names in each key."""
    return {name: rule for names, rule in rules.items() for name in names.split()}


#: Torch's functions that are no single operation. The table of operations names the others.
COMPOSITE_RULES: dict[str, Rule] = by_name(
    {
        "rsub __rsub__": _elementwise(ops.SUB, swapped=True),
        "__rdiv__ __rtruediv__": _elementwise(ops.DIV, swapped=True),
        "__rpow__": _elementwise(ops.POW, swapped=True),
        "pow __pow__": _power,
        "neg negative": Symbolic.__neg__,
        "abs absolute": absolute,
        "clamp clip": _clamp,
        "matmul __matmul__ mm bmm mv dot": matmul,
        "square": lambda x: x * x,
        "reciprocal": lambda x: x.lift(1) / x,
        "tan": lambda x: ops.SIN(x) / ops.COS(x),
        "deg2rad": lambda x: x * (math.pi / 180),
        "sign": lambda x: _sign(x.exact()),
        "rad2deg": lambda x: x * (180 / math.pi),
        "rsqrt": lambda x: x.lift(1) / ops.SQRT(x),
        "expm1": _expm1,
        "log2": lambda x: ops.LOG(x) / math.log(2),
        "log10": lambda x: ops.LOG(x) / math.log(10),
        "sinh": lambda x: ops.TANH(x) * (ops.EXP(x) + ops.EXP(-x)) / 2,
        "cosh": lambda x: (ops.EXP(x) + ops.EXP(-x)) / 2,
        "ceil": lambda x: ops.FLOOR(-ops.FLOOR(-x.exact())),
        "round": _round,
        "clamp_min": lambda x, min: _clamp(x, min),
        "clamp_max": lambda x, max: _clamp(x, None, max),
        "maximum": _maximum,
        "minimum": _negated(_maximum),
        "max": _max,
        "min": _negated(_max),
        "amax": _amax,
        "amin": _negated(_amax),
        "relu": lambda x: where(AT_MOST(x, 0), 0, x),
        "leaky_relu": _leaky_relu,
        "elu": _elu,
        "gelu": _gelu,
        "silu": lambda x: x * ops.SIGMOID(x),
        "softplus": _softplus,
        "softmax": _softmax,
        "log_softmax": _log_softmax,
        "masked_fill": lambda x, mask, value: where(mask, value, x),
        "cumsum": _cumsum,
        "var": _variance,
        "std": lambda *args, **options: _root(_variance(*args, **options)),
        "outer": lambda a, b: a.with_codes(a.codes[:, None]) * b,
        "where": _where_or_method,
        "sum": _reduction(ops.ADD),
        "prod": _reduction(ops.MUL),
        "mean": _mean,
        "norm": lambda x, p="fro", dim=None, keepdim=False, **o: norm(x, dim, keepdim, p=p, **o),
        "linalg_norm": lambda x, ord=None, dim=None, keepdim=False: norm(x, dim, keepdim, ord=ord),
        "normalize": _normalize,
        "tensordot": _tensordot,
        "linear": _linear,
    }
)

#: The rules for torch's functions whose results are truth values.
COMPARISONS: dict[str, Rule] = by_name(
    {
        "lt __lt__": _elementwise(LESS),
        "le __le__": _elementwise(AT_MOST),
        "gt __gt__": _elementwise(LESS, swapped=True),
        "ge __ge__": _elementwise(AT_MOST, swapped=True),
        "eq __eq__": _equal,
        "ne __ne__": lambda a, b: AT_MOST(_equal(a, b), 0),
        "__invert__ logical_not": _logical(lambda a: AT_MOST(a, 0)),
        "__and__ logical_and": _logical(lambda a, b: LESS(a.lift(1), a + b)),
        "__or__ logical_or": _logical(lambda a, b: LESS(a.lift(0), a + b)),
    }
)


def cast(x: Symbolic, dtype: torch.dtype) -> Symbolic:
    """A change of dtype."""
    if dtype in (torch.complex64, torch.complex128):
        return Symbolic.joined(*(cast(each, dtype.to_real()) for each in x.parts()), dtype=dtype)
    if (x.real_only().dtype, dtype) == (torch.float64, torch.float32):
        return KEEP(x, 1)  # The same number, but no longer one that `exact` trusts.
    if dtype in (torch.float32, torch.float64, x.dtype):
        return x
    if dtype in (torch.int32, torch.int64):
        return ops.DETACH(_sign(x) * ops.FLOOR(absolute(x.exact())))
    if dtype == torch.bool:
        x = x.exact() if x.dtype.is_floating_point else x
        is_zero = AT_MOST(absolute(x), 0)  # NaN is not zero, so it becomes true, as in torch.
        return AT_MOST(is_zero, 0)
    raise Untraceable(f"it converts to {dtype}")
