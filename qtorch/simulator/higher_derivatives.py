"""A kernel's gradients as a node of the graph, for derivatives of any order.

The gradients of the number `(grad * f(x)).sum()` are f(x) and the usual backward pass. To
differentiate them along a direction v, take the gradients of the same number for the function
f'(x) v. So a kernel that can give its derivative as another kernel never needs its reference
implementation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, cast

import torch
from torch import Tensor, nn

from qtorch._torch import direct_apply, is_batched_gradient, is_transformed, is_wanted

_ORDINARY = (Tensor, nn.Parameter)


class Differentiable(ABC):
    """A function of contiguous tensors on the CPU, which works out its own gradients."""

    #: It is linear in each of this many last tensors.
    linear = 0

    @abstractmethod
    def reference(self, *tensors: Tensor) -> Tensor:
        """The same function in torch operations, which autograd differentiates."""

    @abstractmethod
    def value_and_gradients(
        self, wanted: Sequence[bool], grad: Tensor, *saved: Tensor
    ) -> Sequence[Tensor | None]:
        """The result and then each tensor's gradient, as far as they are wanted.

        Args:
            wanted: One answer for the result, and one for each tensor.
            grad: The result's gradient.
            saved: The tensors, then anything that a forward pass kept.
        """

    def can_derive(self, along: tuple[bool, ...]) -> bool:
        """Whether `derivative` can move these tensors."""
        return True

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> Differentiable:
        """The derivative along a direction: a function of one more tensor for each that moves."""
        raise NotImplementedError


def fits_kernel(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary tensors in this process's memory, which nothing is tracing."""
    if is_transformed():
        return False
    for tensor in tensors:
        if not tensor.is_cpu or type(tensor) not in _ORDINARY or tensor.is_neg():
            return False
    return True


def gradients_through(
    function: Callable[..., Tensor | Sequence[Tensor]],
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    grad: Tensor | Sequence[Tensor],
) -> list[Tensor | None]:
    """A backward pass that calls `function` again, and leaves the rest to autograd."""
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep the derivatives partial where one argument was computed from another.
        aliases = [tensor.view_as(tensor) for tensor in tensors]
        wanted = list(compress(aliases, needed))
        result = function(*aliases)
        grads = iter(
            torch.autograd.grad(result, wanted, grad, create_graph=again, allow_unused=True)
        )
    return [next(grads) if need else None for need in needed]


def directional(function: Callable[..., Tensor], along: Sequence[bool], *tensors: Tensor) -> Tensor:
    """`Differentiable.derivative` in torch. A gradient is linear in that of the result."""
    arguments, directions = tensors[: len(along)], tensors[len(along) :]
    with torch.enable_grad():
        grad = torch.zeros_like(function(*arguments), requires_grad=True)
        grads = compress(gradients_through(function, arguments, along, grad), along)
        pairs = zip(grads, directions, strict=True)
        total = sum((each * other).sum() for each, other in pairs if each is not None)
        return torch.autograd.grad(_tied(total, grad), grad, create_graph=True)[0]


def _tied(total: Tensor | int, *tensors: Tensor) -> Tensor:
    """`total`, with a gradient for each tensor even if that is zero."""
    return cast(Tensor, sum((tensor[None][:0].sum() for tensor in tensors), total))


def is_readable(grad: Tensor) -> bool:
    """Whether a kernel can read a gradient. Torch keeps some zeros in no memory at all."""
    if is_batched_gradient(grad) or not fits_kernel((grad,)):
        return False
    return grad.data_ptr() != 0 or not grad.numel()


def contiguous(saved: Sequence[Tensor]) -> Sequence[Tensor]:
    """Hooks on saved tensors may give them back with other strides."""
    return saved if all(map(Tensor.is_contiguous, saved)) else [t.contiguous() for t in saved]


def wanted_by(ctx: Any, count: int, inputs: int) -> list[bool]:
    """Which of a node's first `count` tensors this pass wants a gradient of.

    That of the tensor at `inputs` is cheap and nearly always wanted, and then asking is slow.
    """
    nodes = enumerate(ctx.next_functions[:count])
    return [node is not None and (k == inputs or is_wanted(node)) for k, (node, _) in nodes]


class _Gradients(torch.autograd.Function):
    """The wanted gradients of `(grad * kernel(*tensors)).sum()`, in `grad` and in each tensor.

    It takes `grad`, the tensors and what the kernel kept. Its own backward pass is a sum of such
    nodes, so derivatives of every order stay on kernels.
    """

    @staticmethod
    def forward(
        ctx: Any, task: tuple[Differentiable, Sequence[bool]], *given: Tensor
    ) -> tuple[Tensor | None, ...]:
        ctx.kernel, wanted = task
        ctx.save_for_backward(*given)
        ctx.set_materialize_grads(False)
        # Autograd would not let a caller change a view in place.
        found = ctx.kernel.value_and_gradients(wanted, *given)
        return tuple(None if each is None else each.detach() for each in found)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        kernel, given, count = ctx.kernel, contiguous(ctx.saved_tensors), len(directions)
        wanted, unused = wanted_by(ctx, count, inputs=1), [None] * (len(given) - count)
        moves = {k: each for k, each in enumerate(directions) if each is not None}
        along = tuple(k in moves and k < count - kernel.linear for k in range(1, count))
        if not (all(map(is_readable, moves.values())) and kernel.can_derive(along)):
            return None, *_through_reference(kernel, wanted, given[:count], moves), *unused
        totals: Sequence[Tensor | None] = [None] * count
        if any(along):
            new = [moves.pop(k).contiguous() for k in compress(range(1, count), along)]
            derived = kernel.derivative(along, given[1:])
            totals = gradients(derived, wanted + [False] * len(new), *given[:count], *new)
        # The number is linear in the others, so there a direction takes its tensor's place.
        for k, move in moves.items():
            others = [*wanted[:k], False, *wanted[k + 1 :]]
            term = gradients(kernel, others, *given[:k], move.contiguous(), *given[k + 1 :])
            totals = list(map(_plus, totals, term))
        return None, *totals[:count], *unused


def gradients(
    kernel: Differentiable, wanted: Sequence[bool], *given: Tensor
) -> Sequence[Tensor | None]:
    """`value_and_gradients`, as a node of the graph if one is being built."""
    if torch.is_grad_enabled():
        return _apply((kernel, wanted), *given)
    return kernel.value_and_gradients(wanted, *given)


def _plus(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second


def _through_reference(
    kernel: Differentiable,
    wanted: Sequence[bool],
    given: Sequence[Tensor],
    moves: dict[int, Tensor],
) -> list[Tensor | None]:
    """The backward pass of `_Gradients` in plain torch."""

    def reference(*given: Tensor) -> list[Tensor]:
        total = _tied((given[0] * kernel.reference(*given[1:])).sum(), *given)
        found = torch.autograd.grad(total, [given[k] for k in moves], create_graph=True)
        return [_tied(each, *given) for each in found]

    return gradients_through(reference, given, wanted, list(moves.values()))


_apply = direct_apply(_Gradients)
