"""A short vector of floats for numba, whose lanes are rows of a batch, and pointers to it.

Numba vectorises a loop only when it can prove that to be safe. With this type it need not: LLVM
maps each operation to the widest registers that the CPU has, whatever they are. Vectors add,
subtract, multiply and divide with each other and with numbers.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

CPU_FEATURES = config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = binding.get_host_cpu_features().flatten()
#: The float32 numbers that fit one SIMD register. A vector of float64 takes two registers.
LANES = 16 if "+avx512f" in CPU_FEATURES else 8

#: What a numba intrinsic returns: its signature, and the function that generates its LLVM code.
SignatureAndCodegen: TypeAlias = tuple[Signature, Callable[..., ir.Value | None]]
# These two kinds of value exist only in compiled code, so Python has no class for them.
#: Inside a kernel: a SIMD vector of `LANES` floats, whose numba type is `Vector`.
Lanes: TypeAlias = Any
#: Inside a kernel: a pointer to floats or to integers, which is indexed as an array is.
Pointer: TypeAlias = Any


class Vector(types.Type):
    """`LANES` floats of one dtype."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _as_vector(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Type, target: Vector
) -> ir.Value:
    """A number in every lane, or a vector in another precision."""
    kind = context.get_value_type(target)
    if isinstance(source, Vector):
        convert = (
            builder.fpext if source.dtype.bitwidth < target.dtype.bitwidth else builder.fptrunc
        )
        return value if source == target else convert(value, kind)
    number = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(kind(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, arguments: Sequence[ir.Value], dtype: types.Float
) -> ir.Value:
    kind = context.get_value_type(Vector(dtype))
    return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), kind.as_pointer())


@intrinsic
def pointer(_: object, address: types.Integer, like: types.Number) -> SignatureAndCodegen:
    """An integer address as a pointer to numbers of the type of `like`."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.unliteral(like))(types.int64, like), codegen


@intrinsic
def offset(_: object, start: types.CPointer, index: types.Integer) -> SignatureAndCodegen:
    """A pointer to `start[index]`."""
    return start(start, types.int64), lambda _, builder, __, given: builder.gep(given[0], given[1:])


@intrinsic
def load(_: object, start: types.CPointer, index: types.Integer) -> SignatureAndCodegen:
    """`start[index : index + LANES]`."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_vector_pointer(context, builder, arguments, start.dtype), align=4)

    return Vector(start.dtype)(start, types.int64), codegen


@intrinsic
def store(
    _: object, start: types.CPointer, index: types.Integer, value: types.Type
) -> SignatureAndCodegen:
    """`start[index : index + LANES] = value`, for a number or a vector of any precision."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> None:
        vector = _as_vector(context, builder, arguments[2], value, Vector(start.dtype))
        builder.store(vector, _vector_pointer(context, builder, arguments, start.dtype), align=4)

    return types.void(start, types.int64, value), codegen


@intrinsic
def vector(_: object, value: types.Type, like: types.Type) -> SignatureAndCodegen:
    """A number or a vector, as a vector in the precision of a pointer, a vector or a number."""
    target = Vector(getattr(like, "dtype", like))

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return _as_vector(context, builder, arguments[0], value, target)

    return target(value, like), codegen


@intrinsic
def total(_: object, value: Vector) -> SignatureAndCodegen:
    """The sum of the lanes, in a fixed order."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        terms = [builder.extract_element(arguments[0], ir.IntType(32)(i)) for i in range(LANES)]
        while len(terms) > 1:
            terms = list(map(builder.fadd, terms[: len(terms) // 2], terms[len(terms) // 2 :]))
        return terms[0]

    return value.dtype(value), codegen


def _lanewise(name: str) -> Callable[[Lanes], Lanes]:
    """One of LLVM's functions of one float, on every lane."""

    def typed(_: object, value: Vector) -> SignatureAndCodegen:
        def codegen(
            context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            kind = context.get_value_type(value)
            full_name = f"llvm.{name}.v{LANES}f{value.dtype.bitwidth}"
            declared = ir.FunctionType(kind, [kind])
            function = cgutils.get_or_insert_function(builder.module, declared, full_name)
            return builder.call(function, arguments)

        return value(value), codegen

    return intrinsic(typed)


nearest_integer = _lanewise("rint")


def _define_arithmetic(operators: tuple[Callable[..., object], ...], instruction: str) -> None:
    def result(left: types.Type, right: types.Type) -> Vector | None:
        return next((each for each in (left, right) if isinstance(each, Vector)), None)

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        operands = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        # Products and sums may fuse, but are never reordered, so results repeat bit for bit.
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for each in operators:
        type_callable(each)(lambda _: result)
        for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(each, *kinds)(codegen)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub, operator.isub), "fsub")
_define_arithmetic((operator.mul, operator.imul), "fmul")
_define_arithmetic((operator.truediv,), "fdiv")


@intrinsic
def trailing_zeros(_: object, value: types.Integer) -> SignatureAndCodegen:
    """The position of the lowest bit that is set."""

    def codegen(
        _: object, builder: ir.IRBuilder, __: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), codegen
