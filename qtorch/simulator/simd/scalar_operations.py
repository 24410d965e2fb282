"""The table of operations as two functions of floats, which kernels call lane by lane.

Numba cannot loop over a table of functions, so the table is written out as the source of a chain
of `if`s. For SIN, the branch of `scalar_slopes` reads:

    if op == 12:
        v4 = 1.0 * _cos(a)
        return v4, 0.0
"""

from collections.abc import Callable, Iterator
from types import FunctionType

from qtorch.ir.derivatives import slopes
from qtorch.ir.expressions import ZERO, Graph
from qtorch.ir.operations import CONSTANT, OPERATIONS, Operation
from qtorch.simulator.simd.jit import inner

_OPCODES = {operation: number for number, operation in enumerate(OPERATIONS.values())}


def opcode(operation: Operation) -> int:
    """The number by which bytecode knows an operation."""
    return _OPCODES[operation]


def _call(operation: Operation, arguments: list[str]) -> str:
    # The factor makes a float of a bool, which numba's `float` refuses.
    return f"1.0 * _{operation.name}({', '.join(arguments[: operation.arity])})"


def _value_lines(operation: Operation) -> Iterator[str]:
    yield f"return {_call(operation, ['a', 'b'])}"


def _slope_lines(operation: Operation) -> Iterator[str]:
    graph = Graph()
    a, b = graph.entry(0, 0), graph.entry(0, 1)
    result = graph.apply(operation, a, b if operation.arity == 2 else a)
    first, second, *_ = *slopes(graph, result), ZERO
    names = {a: "a", b: "b", result: "y"}
    for position, node in enumerate(graph.nodes):
        if node.operation is CONSTANT:
            names[position] = repr(node.value)
        elif position not in names:
            names[position] = f"v{position}"
            yield f"v{position} = {_call(node.operation, [names[node.a], names[node.b]])}"
    yield f"return {names[first]}, {names[second]}"


def _if_chain(header: str, lines: Callable[[Operation], Iterator[str]], otherwise: str) -> str:
    source = [f"def {header}:"]
    for operation, number in _OPCODES.items():
        if operation.arity:
            source.append(f"    if op == {number}:")
            source += [f"        {line}" for line in lines(operation)]
    return "\n".join([*source, f"    return {otherwise}", ""])


def _compiled_if_chains() -> tuple[Callable[..., float], Callable[..., tuple[float, float]]]:
    namespace: dict[str, Callable] = {}
    for name, operation in OPERATIONS.items():
        function = operation.on_floats
        namespace[f"_{name}"] = inner(function) if isinstance(function, FunctionType) else function
    exec(_if_chain("value(op, a, b)", _value_lines, "0.0"), namespace)
    exec(_if_chain("slopes(op, a, b, y)", _slope_lines, "0.0, 0.0"), namespace)
    return inner(namespace["value"]), inner(namespace["slopes"])


#: `scalar_value(op, a, b)`, and `scalar_slopes(op, a, b, result)` in both arguments.
scalar_value, scalar_slopes = _compiled_if_chains()
