"""The CPU's kernels as one registered operator, which `torch.compile` leaves in its graph whole.

An operator takes only tensors and plain values, so it knows a kernel's maker by a number.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import torch
from torch import Tensor

from qtorch._torch import is_batched_gradient, is_exporting, is_functional_or_forward
from qtorch.simulator.autograd import Kernel
from qtorch.simulator.higher_derivatives import gradients_through
from qtorch.simulator.kept_states import KEPT_STATES

#: Gives the kernel for some tensors, and for the shape and the dtype of their result.
KernelMaker: TypeAlias = Callable[[Sequence[Tensor], Sequence[int], torch.dtype], Kernel]

#: The compiler keeps its graphs for good, so these stay too.
_MAKERS: list[KernelMaker] = []
_LIBRARY = torch.library.Library("qtorch", "FRAGMENT")
_GIVEN = "Tensor[] tensors, int maker"
_LIBRARY.define(
    f"kernel({_GIVEN}, SymInt[] shape, ScalarType dtype, bool keep) -> (Tensor, Tensor)"
)
_LIBRARY.define(f"gradients({_GIVEN}, Tensor grad, Tensor ticket, bool[] needed) -> Tensor[]")


def takes_operators() -> bool:
    """Whether a graph is being compiled that may hold a kernel.

    An exported program must run without qtorch, and a transform cannot see into an operator.
    """
    return torch.compiler.is_compiling() and not (is_exporting() or is_functional_or_forward())


def number_of(maker: KernelMaker) -> int:
    """What `as_operator` knows this maker, or an equal one, by."""
    if maker not in _MAKERS:
        _MAKERS.append(maker)
    return _MAKERS.index(maker)


def as_operator(tensors: list[Tensor], maker: int, shape: list[int], dtype: torch.dtype) -> Tensor:
    """A kernel's result for tensors on the CPU."""
    keep = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    # Copies, since the caller may change its tensors before the backward pass.
    tensors = [each.clone() for each in tensors] if keep else tensors
    result: Tensor = torch.ops.qtorch.kernel(tensors, maker, shape, dtype, keep)[0]
    return result


def _forward(
    tensors: list[Tensor], maker: int, shape: list[int], dtype: torch.dtype, keep: bool
) -> tuple[Tensor, Tensor]:
    tensors = [each.contiguous() for each in tensors]
    result, *kept = _MAKERS[maker](tensors, shape, dtype).forward(tensors, keep)
    # The compiler must know the size of all that is saved, and a ticket's never changes.
    return result, KEPT_STATES.ticket_for(kept if keep else None)


def _backward(
    tensors: list[Tensor], maker: int, grad: Tensor, ticket: Tensor, needed: list[bool]
) -> list[Tensor]:
    tensors = [each.contiguous() for each in tensors]
    kernel, kept = _MAKERS[maker](tensors, grad.shape, grad.dtype), KEPT_STATES.redeem(int(ticket))
    if kept is None:
        kept = kernel.forward(tensors, True)[1:]
    grads = kernel.backward(grad.contiguous(), needed, [*tensors, *kept])
    return [each for each in compress(grads, needed) if each is not None]


def _fake_forward(
    tensors: list[Tensor], maker: int, shape: list[int], dtype: torch.dtype, keep: bool
) -> tuple[Tensor, Tensor]:
    return tensors[0].new_empty(shape, dtype=dtype), tensors[0].new_empty(1, dtype=torch.int64)


def _fake_backward(
    tensors: list[Tensor], maker: int, grad: Tensor, ticket: Tensor, needed: list[bool]
) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in compress(tensors, needed)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tensors, ctx.maker, *_ = inputs
    ctx.save_for_backward(*tensors, output[1])


def _gradients(ctx: Any, grad: Tensor, _: object) -> tuple[object, ...]:
    *tensors, ticket = ctx.saved_tensors
    needed = ctx.needs_input_grad[0]
    # Only some compilers allow a higher derivative, or a batch of gradients.
    if torch.is_grad_enabled() or (not torch.compiler.is_compiling() and is_batched_gradient(grad)):
        kernel = _MAKERS[ctx.maker](tensors, grad.shape, grad.dtype)
        return gradients_through(kernel, tensors, needed, grad), None, None, None, None
    found = iter(torch.ops.qtorch.gradients(tensors, ctx.maker, grad, ticket, needed))
    return [next(found) if need else None for need in needed], None, None, None, None


_LIBRARY.impl("kernel", _forward, "CPU")
_LIBRARY.impl("gradients", _backward, "CPU")
torch.library.register_fake("qtorch::kernel", _fake_forward, lib=_LIBRARY)
torch.library.register_fake("qtorch::gradients", _fake_backward, lib=_LIBRARY)
torch.library.register_autograd("qtorch::kernel", _gradients, setup_context=_save, lib=_LIBRARY)
