"""Memory for kernels: scratch space, and tiles: `LANES` rows of a matrix, one vector a column."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import (
    LANES,
    Pointer,
    SignatureAndCodegen,
    Vector,
    offset,
    pointer,
    store,
)

_calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
malloc = types.ExternalFunction("malloc", types.int64(types.int64))
free = types.ExternalFunction("free", types.void(types.int64))
_INDICES = ir.VectorType(ir.IntType(32), LANES)


def _function_attribute(attribute: str) -> Callable[[], None]:
    """A statement that gives LLVM an attribute for the function that holds it."""

    def codegen(_: object, builder: ir.IRBuilder, __: object, ___: object) -> None:
        builder.function.attributes.add(attribute)

    return intrinsic(lambda _: (types.void(), codegen))


#: Unrolling and vectorising these kernels' loops gains nothing, and doubles the time to compile.
optimize_for_size = _function_attribute("optsize")
#: For a short function in a hot loop, which a caller optimised for size would not inline.
always_inline = _function_attribute("alwaysinline")


@inner
def allocate(vectors: int, zero: float) -> tuple[int, Pointer]:
    """An address to `free`, and a pointer to that many zero vectors, aligned to a cache line."""
    address = _calloc(vectors + 2, LANES * _size_of(zero))
    if not address:
        raise MemoryError
    return address, pointer(address + 63 & -64, zero)


@inner
def clear(target: Pointer, size: int) -> None:
    """Zero the whole vectors that hold `target[:size]`."""
    for i in range(0, size, LANES):
        store(target, i, 0)


@intrinsic
def _size_of(_: object, number: types.Float) -> SignatureAndCodegen:
    return types.int64(number), lambda *_: ir.IntType(64)(number.bitwidth // 8)


@inner
def thread_range(total: int, part: int, parts: int) -> tuple[int, int]:
    """Where one of several nearly equal parts of `range(total)` starts and stops, in vectors."""
    size = (total + parts * LANES - 1) // (parts * LANES) * LANES
    return part * size, min(total, part * size + size)


def _masked(
    builder: ir.IRBuilder,
    action: str,
    count: ir.Value,
    leading: list[ir.Value],
    kind: ir.VectorType,
) -> ir.Value:
    """LLVM's masked load or store of the first `count` lanes, which touches no other memory."""
    number = builder.insert_element(
        _INDICES(None), builder.trunc(count, ir.IntType(32)), ir.IntType(32)(0)
    )
    counts = builder.shuffle_vector(number, number, _INDICES(None))
    mask = builder.icmp_signed("<", _INDICES(list(range(LANES))), counts)
    arguments, returns = [*leading, ir.IntType(32)(4), mask], ir.VoidType()
    if action == "load":
        arguments.append(kind(None))  # Zeros, for the lanes that are masked out.
        returns = kind
    declared = ir.FunctionType(returns, [each.type for each in arguments])
    name = f"llvm.masked.{action}.v{LANES}{kind.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)


@intrinsic
def masked_load(
    _: object, start: types.CPointer, index: types.Integer, stop: types.Integer
) -> SignatureAndCodegen:
    """`start[index : index + LANES]`, with zeros in place of `start[stop:]`."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        kind = context.get_value_type(signature.return_type)
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), kind.as_pointer())
        count, result = builder.sub(arguments[2], arguments[1]), cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as cases:
            with cases[0]:
                builder.store(builder.load(place, align=4), result)
            with cases[1]:
                builder.store(_masked(builder, "load", count, [place], kind), result)
        return builder.load(result)

    return Vector(start.dtype)(start, types.int64, types.int64), codegen


@intrinsic
def masked_store(
    _: object, start: types.CPointer, index: types.Integer, stop: types.Integer, value: Vector
) -> SignatureAndCodegen:
    """`start[index : index + LANES] = value`, leaving `start[stop:]` alone."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> None:
        lanes, count = arguments[3], builder.sub(arguments[2], arguments[1])
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), lanes.type.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as cases:
            with cases[0]:
                builder.store(lanes, place, align=4)
            with cases[1]:
                _masked(builder, "store", count, [lanes, place], lanes.type)

    return types.void(start, types.int64, types.int64, Vector(start.dtype)), codegen


@intrinsic
def _transpose(
    _: object,
    target: types.CPointer,
    target_stride: types.Integer,
    source: types.CPointer,
    source_stride: types.Integer,
) -> SignatureAndCodegen:
    """Copy a square of `LANES` by `LANES` numbers, transposed, writing the first row first."""

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> None:
        kind = context.get_value_type(Vector(source.dtype)).as_pointer()

        def places(start: ir.Value, stride: ir.Value) -> list[ir.Value]:
            steps = (builder.mul(stride, stride.type(row)) for row in range(LANES))
            return [builder.bitcast(builder.gep(start, [step]), kind) for step in steps]

        rows = [builder.load(place, align=4) for place in places(*arguments[2:])]
        # Each round swaps one bit of the row's number with that bit of the lane's.
        for bit in (LANES >> shift for shift in range(1, LANES.bit_length())):
            rows = [
                builder.shuffle_vector(
                    rows[row & ~bit],
                    rows[row | bit],
                    _INDICES(
                        [(LANES if i & bit else 0) + (i & ~bit | row & bit) for i in range(LANES)]
                    ),
                )
                for row in range(LANES)
            ]
        for row, place in zip(rows, places(*arguments[:2]), strict=True):
            builder.store(row, place, align=4)

    return types.void(target, types.int64, source, types.int64), codegen


@inner
def read_tile(tile: Pointer, matrix: Pointer, width: int, row: int, stop: int) -> None:
    """Copy column k of the `LANES` rows from `row` on to vector k, with zeros from `stop` on.

    Up to `LANES` vectors beyond the tile's `width` are overwritten.
    """
    optimize_for_size()
    rows = offset(matrix, row * width)
    # The last square of a tile reaches into the rows that follow, so there must be enough of them.
    if (stop - row - LANES) * width >= -width & LANES - 1:
        for column in range(0, width, LANES):
            _transpose(offset(tile, column * LANES), LANES, offset(rows, column), width)
        return
    for lane in range(LANES):
        for column in range(width):
            tile[column * LANES + lane] = rows[lane * width + column] if row + lane < stop else 0


@inner
def write_tile(tile: Pointer, matrix: Pointer, width: int, row: int, stop: int) -> None:
    """The reverse of `read_tile`. Later rows before `stop` get overwritten, so go in order."""
    optimize_for_size()
    rows = offset(matrix, row * width)
    if (stop - row - LANES) * width >= -width & LANES - 1:
        # The last square goes first, so that the others overwrite what it spills into their rows.
        for column in range(width - 1 & -LANES, -1, -LANES):
            _transpose(offset(rows, column), width, offset(tile, column * LANES), LANES)
        return
    for lane in range(min(LANES, stop - row)):
        for column in range(width):
            rows[lane * width + column] = tile[column * LANES + lane]
