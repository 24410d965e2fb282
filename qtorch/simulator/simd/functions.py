"""Tanh, sine and cosine of a vector, accurate to rounding in float32 and in float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Lanes,
    SignatureAndCodegen,
    Vector,
    nearest_integer,
    vector,
)
from qtorch.simulator.simd.tiles import always_inline


def _polynomial(single: list[float], double: list[float]) -> Callable[[Lanes], Lanes]:
    """A polynomial of a vector, with coefficients for each precision, lowest order first."""

    def typed(_: object, x: Vector) -> SignatureAndCodegen:
        def codegen(
            context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            coefficients = single if x.dtype == types.float32 else double
            *lower, result = (context.get_value_type(x)([each] * LANES) for each in coefficients)
            for term in reversed(lower):
                product = builder.fmul(result, arguments[0], flags=["contract"])
                result = builder.fadd(product, term, flags=["contract"])
            return result

        return x(x), codegen

    return intrinsic(typed)


_LN_2 = math.log(2)
_EXPONENTIAL = [1 / math.factorial(order) for order in range(24)]
_SINE = [(-1) ** k * term for k, term in enumerate(_EXPONENTIAL[1::2])]
_COSINE = [(-1) ** k * term for k, term in enumerate(_EXPONENTIAL[::2])]
# Taylor series, each cut where the next term is lost to rounding on the interval that it serves.
_expm1_tail = _polynomial(_EXPONENTIAL[2:8], _EXPONENTIAL[2:14])
_sine_over_angle = _polynomial(_SINE[:7], _SINE[:11])
_cosine = _polynomial(_COSINE[:7], _COSINE[:11])
#: π minus its nearest float, as a constant polynomial so that it follows the precision.
_pi_rounding_error = _polynomial([math.pi - float(np.float32(math.pi))], [math.sin(math.pi)])


@intrinsic
def clamped(_: object, x: Vector, bound: Vector) -> SignatureAndCodegen:
    """A vector clamped to `[-bound, bound]`, lane by lane. NaN stays NaN."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        value, high = arguments
        for comparison, end in [("<", high), (">", builder.fneg(high))]:
            value = builder.select(builder.fcmp_ordered(comparison, end, value), end, value)
        return value

    return x(x, x), codegen


@intrinsic
def _where_equal(_: object, left: Vector, right: Vector, value: Vector) -> SignatureAndCodegen:
    """`value` in the lanes where two vectors are equal, and zero elsewhere."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        equal = builder.fcmp_ordered("==", *arguments[:2])
        return builder.select(equal, arguments[2], arguments[2].type(None))

    return value(value, value, value), codegen


@intrinsic
def _power_of_two(_: object, exponent: Vector) -> SignatureAndCodegen:
    """2 to the power of small whole numbers."""
    bits = exponent.dtype.bitwidth
    digits, bias = (23, 127) if bits == 32 else (52, 1023)

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        floats, integers = arguments[0].type, ir.VectorType(ir.IntType(bits), LANES)
        # The sum's lowest bits hold the biased exponent, and the shift moves them into its field.
        shifted = builder.fadd(arguments[0], floats([float(2**digits + bias)] * LANES))
        field = builder.shl(builder.bitcast(shifted, integers), integers([digits] * LANES))
        return builder.bitcast(field, floats)

    return exponent(exponent), codegen


@inner
def squashed(x: Lanes, uses_tanh: int) -> Lanes:
    """A vector brought into [-1, 1] by tanh, or else by clamping."""
    always_inline()
    if not uses_tanh:
        return clamped(x, vector(1.0, x))
    # From 20 on, tanh rounds to 1 in either precision.
    twice = clamped(x, vector(20.0, x)) * 2.0
    exponent = nearest_integer(twice * (1 / _LN_2))
    remainder = twice - exponent * _LN_2
    power = _power_of_two(exponent)
    # exp(2x) - 1, in a form that keeps its digits near zero.
    expm1 = power * (remainder + remainder * remainder * _expm1_tail(remainder)) + (power - 1.0)
    return expm1 / (expm1 + 2.0)


@inner
def squash_backward(grad: Lanes, x: Lanes, signal: Lanes, uses_tanh: int) -> Lanes:
    """The gradient of `x` from that of its squashed `signal`. A clamp passes it at ±1 too."""
    always_inline()
    return grad * (1.0 - signal * signal) if uses_tanh else _where_equal(x, signal, grad)


@inner
def cosine_and_sine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and the sine of each lane."""
    always_inline()
    pi_multiples = nearest_integer(angle * (1 / math.pi))
    remainder = angle - pi_multiples * math.pi - pi_multiples * _pi_rounding_error(angle)
    # For a huge angle the remainder is all rounding error. Clamping keeps cos² + sin² at 1.
    remainder = clamped(remainder, vector(1.6, angle))
    odd = pi_multiples - 2.0 * nearest_integer(pi_multiples * 0.5)
    sign, square = 1.0 - 2.0 * odd * odd, remainder * remainder
    return sign * _cosine(square), sign * remainder * _sine_over_angle(square)
