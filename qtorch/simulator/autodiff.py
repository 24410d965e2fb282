"""Support for hand-written backward passes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad


def plain_autograd() -> bool:
    """Whether no compiler, tracer, `torch.func` transform or forward mode is watching."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


def pull_back(output: Tensor, arguments: Sequence[Tensor], grad: Tensor) -> list[Tensor | None]:
    """Gradients for those arguments that require one; differentiable if grad mode is on."""
    wanted = [argument for argument in arguments if argument.requires_grad]
    if not output.requires_grad:
        return [None] * len(arguments)
    found = iter(
        torch.autograd.grad(
            output, wanted, grad, True, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(found) if argument.requires_grad else None for argument in arguments]


def recomputed_gradients(
    function: Callable[..., Tensor], arguments: Sequence[Tensor], grad: Tensor
) -> list[Tensor | None]:
    """A backward pass by autograd through `function`, for where a faster one cannot serve."""
    with torch.enable_grad():
        # Views keep the derivatives partial where one argument was computed from another.
        views = [argument.view_as(argument) for argument in arguments]
        output = function(*views)
    return pull_back(output, views, grad)
