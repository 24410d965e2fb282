"""Operations for a kernel whose lanes are the lowest bits of a position in one row's state."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtorch.simulator.simd.lanes import CPU_FEATURES, LANES, SignatureAndCodegen, Vector

_INT32 = ir.IntType(32)
# LLVM has no portable shuffle whose order is only known at run time. These take 32-bit words.
if "+avx512f" in CPU_FEATURES:
    _SHUFFLE, _WORDS = "llvm.x86.avx512.permvar.sf.512", 16
elif "+avx2" in CPU_FEATURES:
    _SHUFFLE, _WORDS = "llvm.x86.avx2.permps", 8
else:
    _SHUFFLE, _WORDS = "", 4
_REGISTER = ir.VectorType(ir.FloatType(), _WORDS)


def _counting(length: int, xor: int = 0) -> ir.Constant:
    return ir.VectorType(_INT32, length)([index ^ xor for index in range(length)])


def _in_every_lane(builder: ir.IRBuilder, number: ir.Value, length: int) -> ir.Value:
    zeros = ir.VectorType(_INT32, length)(None)
    first = builder.insert_element(zeros, builder.trunc(number, _INT32), _INT32(0))
    return builder.shuffle_vector(first, first, zeros)


def _called(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """One of LLVM's functions, whose result has the type of its first argument."""
    declared = ir.FunctionType(arguments[0].type, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)


def _shuffled(builder: ir.IRBuilder, register: ir.Value, xor: ir.Value) -> ir.Value:
    """The register whose word k is this one's word `k ^ xor`. Higher bits of `xor` are ignored."""
    if _SHUFFLE:
        order = builder.xor(_counting(_WORDS), _in_every_lane(builder, xor, _WORDS))
        return _called(builder, _SHUFFLE, register, order)
    for bit in (1, 2):
        swapped = builder.shuffle_vector(register, register, _counting(_WORDS, bit))
        is_set = builder.icmp_unsigned("!=", builder.and_(xor, xor.type(bit)), xor.type(0))
        register = builder.select(is_set, swapped, register)
    return register


def _registers(
    builder: ir.IRBuilder, dtype: types.Float, arguments: Sequence[ir.Value]
) -> tuple[list[ir.Value], ir.Value]:
    """Where each register of a flipped vector lies, and the flip counted in words.

    A vector may fill several registers. Those trade places by their addresses, which is free.
    """
    start, index, flip = arguments[:3]
    words = dtype.bitwidth // 32
    xor = builder.mul(flip, flip.type(words))
    first = builder.bitcast(builder.gep(start, [index]), _REGISTER.as_pointer())
    swap = builder.udiv(xor, xor.type(_WORDS))
    numbers = (builder.xor(swap, swap.type(k)) for k in range(LANES * words // _WORDS))
    return [builder.gep(first, [number]) for number in numbers], xor


@intrinsic
def load_flipped(
    _: object, start: types.CPointer, index: types.Integer, flip: types.Integer
) -> SignatureAndCodegen:
    """The vector whose lane k is `start[index + (k ^ flip)]`, for a flip below `LANES`."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        places, xor = _registers(builder, start.dtype, arguments)
        parts = [_shuffled(builder, builder.load(place, align=4), xor) for place in places]
        while len(parts) > 1:
            order = _counting(2 * parts[0].type.count)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(low, high, order) for low, high in pairs]
        return builder.bitcast(parts[0], context.get_value_type(signature.return_type))

    return Vector(start.dtype)(start, types.int64, types.int64), codegen


@intrinsic
def store_flipped(
    _: object, start: types.CPointer, index: types.Integer, flip: types.Integer, value: Vector
) -> SignatureAndCodegen:
    """The reverse of `load_flipped`."""

    def codegen(
        _: object, builder: ir.IRBuilder, __: object, arguments: Sequence[ir.Value]
    ) -> None:
        places, xor = _registers(builder, start.dtype, arguments)
        words = builder.bitcast(arguments[3], ir.VectorType(ir.FloatType(), _WORDS * len(places)))
        for number, place in enumerate(places):
            register = builder.shuffle_vector(words, words, _counting(_WORDS, _WORDS * number))
            builder.store(_shuffled(builder, register, xor), place, align=4)

    return types.void(start, types.int64, types.int64, Vector(start.dtype)), codegen


@intrinsic
def parity(_: object, bits: types.Integer) -> SignatureAndCodegen:
    """1 if an odd number of bits are set, and otherwise 0."""

    def codegen(
        _: object, builder: ir.IRBuilder, __: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.and_(builder.ctpop(arguments[0]), arguments[0].type(1))

    return types.int64(types.int64), codegen


@intrinsic
def signs(
    _: object, mask: types.Integer, position: types.Integer, like: types.CPointer
) -> SignatureAndCodegen:
    """In lane k, -1 to the power `parity(mask & (position + k))`, for a vector's position."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        shared = builder.ctpop(builder.and_(arguments[0], arguments[1]))
        own = builder.and_(_counting(LANES), _in_every_lane(builder, arguments[0], LANES))
        counts = _called(builder, f"llvm.ctpop.v{LANES}i32", own)
        counts = builder.add(counts, _in_every_lane(builder, shared, LANES))
        is_odd = builder.trunc(counts, ir.VectorType(ir.IntType(1), LANES))
        kind = context.get_value_type(signature.return_type)
        return builder.select(is_odd, kind([-1.0] * LANES), kind([1.0] * LANES))

    return Vector(like.dtype)(types.int64, types.int64, like), codegen
