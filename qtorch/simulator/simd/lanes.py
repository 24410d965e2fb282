"""A short vector of floats for numba, whose lanes are rows of a batch, and pointers to it.

Numba vectorises a loop only when it can prove that to be safe. With this type it need not: LLVM
maps each operation to the widest registers that the CPU has, whatever they are. Vectors add,
subtract, multiply and divide with each other and with numbers.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

CPU_FEATURES = config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = binding.get_host_cpu_features().flatten()
#: As many as one register holds in float32. In float64 a vector takes two.
LANES = 16 if "+avx512f" in CPU_FEATURES else 8

Typed = tuple[Any, Callable[..., Any]]
#: Inside a kernel: a pointer to floats or to integers, which is indexed as an array is.
Pointer: TypeAlias = Any


class Vector(types.Type):
    """`LANES` floats of one dtype."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _as_vector(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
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


def _place(context: Any, builder: Any, arguments: Any, dtype: Any) -> Any:
    kind = context.get_value_type(Vector(dtype))
    return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), kind.as_pointer())


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Typed:
    """An integer address as a pointer to numbers of the type of `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.unliteral(like))(types.int64, like), build


@intrinsic
def offset(_: Any, start: Any, index: Any) -> Typed:
    """A pointer to `start[index]`."""
    return start(start, types.int64), lambda _, builder, __, given: builder.gep(given[0], given[1:])


@intrinsic
def load(_: Any, start: Any, index: Any) -> Typed:
    """`start[index : index + LANES]`."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_place(context, builder, arguments, start.dtype), align=4)

    return Vector(start.dtype)(start, types.int64), build


@intrinsic
def store(_: Any, start: Any, index: Any, value: Any) -> Typed:
    """`start[index : index + LANES] = value`, for a number or a vector of any precision."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector = _as_vector(context, builder, arguments[2], value, Vector(start.dtype))
        builder.store(vector, _place(context, builder, arguments, start.dtype), align=4)

    return types.void(start, types.int64, value), build


@intrinsic
def vector(_: Any, value: Any, like: Any) -> Typed:
    """A number or a vector, as a vector in the precision of a pointer, a vector or a number."""
    target = Vector(getattr(like, "dtype", like))

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], value, target)

    return target(value, like), build


@intrinsic
def total(_: Any, value: Any) -> Typed:
    """The sum of the lanes, in a fixed order."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        terms = [builder.extract_element(arguments[0], ir.IntType(32)(i)) for i in range(LANES)]
        while len(terms) > 1:
            terms = list(map(builder.fadd, terms[: len(terms) // 2], terms[len(terms) // 2 :]))
        return terms[0]

    return value.dtype(value), build


def _lanewise(name: str) -> Any:
    """One of LLVM's functions of one float, on every lane."""

    def typed(_: Any, value: Any) -> Typed:
        def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            kind = context.get_value_type(value)
            full_name = f"llvm.{name}.v{LANES}f{value.dtype.bitwidth}"
            declared = ir.FunctionType(kind, [kind])
            function = cgutils.get_or_insert_function(builder.module, declared, full_name)
            return builder.call(function, arguments)

        return value(value), build

    return intrinsic(typed)


nearest_integer = _lanewise("rint")


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    def result(left: Any, right: Any) -> Any:
        return next((each for each in (left, right) if isinstance(each, Vector)), None)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        # Products and sums may fuse, but are never reordered, so results repeat bit for bit.
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for each in operators:
        type_callable(each)(lambda _: result)
        for kinds in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(each, *kinds)(build)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


@intrinsic
def trailing_zeros(_: Any, value: Any) -> Typed:
    """The position of the lowest bit that is set."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), build
