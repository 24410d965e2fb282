"""A compiled kernel as one node of torch's autograd graph.

On small tensors a step costs what its torch calls and autograd nodes cost, so a kernel does all
the work in one node. Kernels give values and derivatives on the CPU. What cannot be brought to
them, such as forward mode and export, takes their reference implementation in plain torch.
"""

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.graph import Node

from qtorch._torch import direct_apply, is_batched_gradient
from qtorch.simulator.higher_derivatives import (
    Differentiable,
    contiguous,
    fits_kernel,
    gradients,
    gradients_through,
    is_readable,
    wanted_gradients,
)

_requires_grad = operator.attrgetter("requires_grad")
#: All that a kernel assumes about a tensor, except that it is contiguous.
TensorType: TypeAlias = tuple[torch.Size, torch.dtype, torch.device, type]
tensor_type: Callable[[Tensor], TensorType] = operator.attrgetter(
    "shape", "dtype", "device", "__class__"
)


class Kernel(Differentiable):
    """A function of tensors. `forward` and `backward` read and write them by their addresses."""

    #: Whether `backward` also takes a gradient that is one number expanded, as that of a sum is.
    takes_expanded_gradient = False
    #: Whether `derivative` is implemented. If not, higher derivatives use `reference`.
    has_derivatives = False

    @abstractmethod
    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        """The result, which must not be a view, and with `keep` the tensors that `backward` needs.

        The tensors are contiguous and on the CPU.
        """

    @abstractmethod
    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """The gradient of each tensor that needs one.

        Args:
            grad: The result's gradient, contiguous.
            needed: Which tensors need one.
            saved: The tensors, then what `forward` kept.
        """

    def value_and_gradients(
        self, wanted: Sequence[bool], grad: Tensor, *saved: Tensor
    ) -> Sequence[Tensor | None]:
        value = None
        if wanted[0]:
            value, *kept = self.forward(saved, True)
            saved += tuple(kept)
        return value, *self.backward(grad, wanted[1:], saved)

    def can_read(self, grad: Tensor) -> bool:
        """Whether `backward` takes this gradient, once it is contiguous."""
        return is_readable(grad)

    def __call__(self, *tensors: Tensor) -> Tensor:
        if not fits_kernel(tensors):
            return self.reference(*tensors)
        return self.launch(*[tensor.contiguous() for tensor in tensors])

    def launch(self, *tensors: Tensor) -> Tensor:
        """The result for contiguous tensors that are known to fit a kernel."""
        if torch.is_grad_enabled() and any(map(_requires_grad, tensors)):
            return _apply(self, *[each if each.is_leaf else each.clone() for each in tensors])
        return self.forward(tensors, False)[0]


def is_first_order(grad: Tensor) -> bool:
    """Whether a backward pass wants one plain gradient, which nothing will differentiate."""
    return not (torch.is_grad_enabled() or is_batched_gradient(grad))


class _KernelFunction(torch.autograd.Function):
    """Saves copies of its tensors, so that the gradients belong to the forward pass that was run.

    Autograd would notice neither a refilled NumPy array nor an edit through `.data`, and would
    refuse `h += layer(h)`. A copy that autograd records costs a node, so leaves are copied here,
    and only tied to the graph if a higher derivative needs that. `launch` has copied the others.
    """

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, *tensors: Tensor) -> Tensor:
        result, *kept = kernel.forward(tensors, True)
        ctx.kernel = kernel
        copies = [each.clone() if each.is_leaf else each for each in tensors]
        # No tensor is stored on `ctx` directly, so that `torch.utils.checkpoint` can free them all.
        ctx.save_for_backward(*copies, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        kernel, saved, needed = ctx.kernel, ctx.saved_tensors, ctx.needs_input_grad[1:]
        create_graph = torch.is_grad_enabled()
        readable = kernel.can_read(grad)
        if readable and not create_graph:
            if not (kernel.takes_expanded_gradient and not any(grad.stride())):
                grad = grad.contiguous()
            return None, *kernel.backward(grad, needed, contiguous(saved))
        nodes = [node for node, _ in ctx.next_functions]
        tensors, kept = list(map(_tied_to_graph, saved, nodes)), saved[len(needed) :]
        if not (readable and kernel.has_derivatives):
            return None, *gradients_through(kernel.reference, tensors, needed, grad)
        wanted = False, *wanted_gradients(ctx, len(needed), inputs=0)
        return tuple(gradients(kernel, wanted, grad.contiguous(), *contiguous([*tensors, *kept])))


def _tied_to_graph(copy: Tensor, node: Node | None) -> Tensor:
    """A tensor with the values of a saved copy, whose gradient goes to the original's node."""
    leaf = getattr(node, "variable", None)
    if leaf is None:
        return copy
    with torch.enable_grad():
        tied: Tensor = leaf.clone()
    tied.data = copy
    return tied


_apply = direct_apply(_KernelFunction)
