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
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, nn

from qtorch._torch import direct_apply, is_batched_gradient, is_transformed, is_wanted, uncompiled

_ORDINARY = (Tensor, nn.Parameter)


class Differentiable(ABC):
    """A function of contiguous tensors on the CPU, which works out its own gradients."""

    #: The function is linear in each of its last `linear_arguments` tensors.
    linear_arguments = 0

    @abstractmethod
    def reference(self, *tensors: Tensor) -> Tensor:
        """The same function in torch operations, which autograd differentiates."""

    @abstractmethod
    def value_and_gradients(
        self, wanted: Sequence[bool], grad: Tensor, *saved: Tensor
    ) -> Sequence[Tensor | None]:
        """The result and then each tensor's gradient, as far as they are wanted.

        Args:
            wanted: One flag for the result, and one for each tensor.
            grad: The result's gradient.
            saved: The tensors, then anything that a forward pass kept.
        """

    def has_derivative_along(self, along: tuple[bool, ...]) -> bool:
        """Whether `derivative` supports a direction in the tensors that `along` marks."""
        return True

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> Differentiable:
        """The Jacobian-vector product, which also takes a direction for each marked tensor."""
        raise NotImplementedError


class NotDifferentiable(torch.autograd.Function):
    """Marks a derivative that autograd would otherwise take for a constant of some arguments."""

    @staticmethod
    def forward(ctx: Any, message: str, derivative: Tensor, *arguments: Tensor) -> Tensor:
        ctx.message = message
        return derivative.view_as(derivative)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise RuntimeError(ctx.message)


def fits_kernel(tensors: Sequence[Tensor]) -> bool:
    """Whether these are ordinary tensors in this process's memory, which nothing is tracing."""
    if is_transformed():
        return False
    for tensor in tensors:
        if not tensor.is_cpu or type(tensor) not in _ORDINARY or tensor.is_neg():
            return False
    return True


@uncompiled  # A compiled part would lose the aliases, and with them the gradients.
def gradients_through(
    function: Callable[..., Tensor | Sequence[Tensor]],
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    grad: Tensor | Sequence[Tensor],
) -> list[Tensor | None]:
    """A backward pass that calls `function` again, and leaves the rest to autograd."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep the derivatives partial where one argument was computed from another.
        aliases = [tensor.view_as(tensor) for tensor in tensors]
        wanted = list(compress(aliases, needed))
        result = function(*aliases)
        grads = iter(
            torch.autograd.grad(result, wanted, grad, create_graph=create_graph, allow_unused=True)
        )
    return [next(grads) if need else None for need in needed]


def directional_derivative(
    function: Callable[..., Tensor], along: Sequence[bool], *tensors: Tensor
) -> Tensor:
    """`Differentiable.derivative` in torch, by the double-backward trick.

    A vector-Jacobian product is linear in its vector, so differentiating it in that vector gives
    the Jacobian-vector product.
    """
    arguments, directions = tensors[: len(along)], tensors[len(along) :]
    with torch.enable_grad():
        grad = torch.zeros_like(function(*arguments), requires_grad=True)
        grads = compress(gradients_through(function, arguments, along, grad), along)
        pairs = zip(grads, directions, strict=True)
        total = sum((each * other).sum() for each, other in pairs if each is not None)
        return torch.autograd.grad(_connected(total, grad), grad, create_graph=True)[0]


def _connected(total: Tensor | int, *tensors: Tensor) -> Tensor:
    """`total` plus an empty sum of each tensor, so that each gets a gradient, if only of zeros."""
    return cast(Tensor, sum((tensor[None][:0].sum() for tensor in tensors), total))


def is_readable(grad: Tensor) -> bool:
    """Whether a kernel can read a gradient. Torch's zero tensors have no storage."""
    if is_batched_gradient(grad) or not fits_kernel((grad,)):
        return False
    return grad.data_ptr() != 0 or not grad.numel()


def contiguous(saved: Sequence[Tensor]) -> Sequence[Tensor]:
    """The saved tensors made contiguous, since saved-tensor hooks may change their strides."""
    return saved if all(map(Tensor.is_contiguous, saved)) else [t.contiguous() for t in saved]


def wanted_gradients(ctx: Any, count: int, inputs: int) -> list[bool]:
    """Which of a node's first `count` tensors this pass wants a gradient of.

    The tensor at position `inputs` counts as wanted whenever it requires a gradient. Its gradient
    is cheap and nearly always wanted, and asking the autograd engine is slow in just that case.
    """
    nodes = enumerate(ctx.next_functions[:count])
    return [node is not None and (k == inputs or is_wanted(node)) for k, (node, _) in nodes]


class _GradientsFunction(torch.autograd.Function):
    """The wanted gradients of `(grad * kernel(*tensors)).sum()`, in `grad` and in each tensor.

    The inputs are `grad`, the tensors and what the kernel kept. The backward pass is a sum of such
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
        wanted, unused = wanted_gradients(ctx, count, inputs=1), [None] * (len(given) - count)
        given_directions = {k: each for k, each in enumerate(directions) if each is not None}
        along = tuple(
            k in given_directions and k < count - kernel.linear_arguments for k in range(1, count)
        )
        if not (
            all(map(is_readable, given_directions.values())) and kernel.has_derivative_along(along)
        ):
            return (
                None,
                *_through_reference(kernel, wanted, given[:count], given_directions),
                *unused,
            )
        totals: Sequence[Tensor | None] = [None] * count
        if any(along):
            new = [given_directions.pop(k).contiguous() for k in compress(range(1, count), along)]
            derived = kernel.derivative(along, given[1:])
            totals = gradients(derived, wanted + [False] * len(new), *given[:count], *new)
        # The sum is linear in the remaining tensors, so each direction simply replaces its tensor.
        for k, direction in given_directions.items():
            others = [*wanted[:k], False, *wanted[k + 1 :]]
            term = gradients(kernel, others, *given[:k], direction.contiguous(), *given[k + 1 :])
            totals = list(map(_add_optional, totals, term))
        return None, *totals[:count], *unused


def gradients(
    kernel: Differentiable, wanted: Sequence[bool], *given: Tensor
) -> Sequence[Tensor | None]:
    """`value_and_gradients`, as a node of the graph if one is being built."""
    if torch.is_grad_enabled():
        return _apply((kernel, wanted), *given)
    return kernel.value_and_gradients(wanted, *given)


def _add_optional(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second


def _through_reference(
    kernel: Differentiable,
    wanted: Sequence[bool],
    given: Sequence[Tensor],
    given_directions: dict[int, Tensor],
) -> list[Tensor | None]:
    """The backward pass of `_GradientsFunction` in plain torch."""

    def reference(*given: Tensor) -> list[Tensor]:
        total = _connected((given[0] * kernel.reference(*given[1:])).sum(), *given)
        found = torch.autograd.grad(total, [given[k] for k in given_directions], create_graph=True)
        return [_connected(each, *given) for each in found]

    return gradients_through(reference, given, wanted, list(given_directions.values()))


_apply = direct_apply(_GradientsFunction)
