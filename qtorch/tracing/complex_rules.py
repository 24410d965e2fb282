"""The tracer's rules for complex tensors: enough to build a Hermitian or a unitary matrix.

Each gives the real and the imaginary part of its result.
"""

from collections.abc import Callable
from typing import TypeAlias

import torch

from qtorch.ir.operations import ADD, MUL, SUB, Operation
from qtorch.tracing.symbolic import Symbolic, Untraceable
from qtorch.tracing.torch_rules import Rule, by_name, matmul

Parts: TypeAlias = tuple[Symbolic, Symbolic]


def _both(a: Symbolic | complex, b: Symbolic | complex) -> tuple[Parts, Parts]:
    graph = next(each.graph for each in (a, b) if isinstance(each, Symbolic))
    first, second = (
        each if isinstance(each, Symbolic) else Symbolic.constants(graph, each, torch.complex128)
        for each in (a, b)
    )
    return first.parts(), second.parts()


def _linear(operation: Operation) -> Callable[..., Parts]:
    return lambda a, b: tuple(map(operation, *_both(a, b)))  # type: ignore[return-value]


def _bilinear(times: Rule) -> Callable[..., Parts]:
    def product(left: Symbolic | complex, right: Symbolic | complex) -> Parts:
        (a, b), (c, d) = _both(left, right)
        return times(a, c) - times(b, d), times(a, d) + times(b, c)

    return product


def _divided(z: Symbolic | complex, divisor: Symbolic | complex) -> Parts:
    (a, b), (c, d) = _both(z, divisor)
    if d.nodes.any():
        raise Untraceable("it divides by a complex number")
    return a / c, b / c


def _of_parts(rule: Callable[[Symbolic, Symbolic], Parts]) -> Callable[..., Parts]:
    return lambda z: rule(*z.parts())


def _adjoint(z: Symbolic) -> Parts:
    a, b = z.with_codes(z.codes.swapaxes(-1, -2)).parts()
    return a, -b


#: Where the result is real, the second part is not read.
COMPLEX_RULES: dict[str, Callable[..., Parts]] = by_name(
    {
        "add __add__ __radd__": _linear(ADD),
        "sub __sub__": _linear(SUB),
        "mul __mul__ __rmul__": _bilinear(MUL),
        "matmul __matmul__ mm": _bilinear(matmul),
        "div __truediv__": _divided,
        "complex": lambda a, b: (a, b),
        "real": Symbolic.parts,
        "imag": _of_parts(lambda a, b: (b, a)),
        "neg": _of_parts(lambda a, b: (-a, -b)),
        "conj": _of_parts(lambda a, b: (a, -b)),
        "H mH adjoint": _adjoint,
    }
)
