"""Keeping the kernels under `torch.vmap`, `torch.func.grad` and `jacrev`.

A transform cannot see into a kernel. But `vmap` of a function is one larger call of its kind, and
the gradients that a transform wants are those of an ordinary call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

import torch
from torch import Tensor

from qtorch._torch import (
    is_functional,
    is_only_vmap_and_grad,
    is_vmap_innermost,
    outside_innermost_vmap,
    uncompiled,
)
from qtorch.simulator.higher_derivatives import gradients_through


class Mappable(Protocol):
    """A function of tensors that `under_transforms` can run."""

    def __call__(self, *tensors: Tensor) -> Tensor:
        """The result. While `is_only_vmap_and_grad`, this calls `under_transforms`."""

    def reference(self, *tensors: Tensor) -> Tensor:
        """The same in plain torch, for any transform."""

    def mapped(self, size: int, is_mapped: Sequence[bool], *tensors: Tensor) -> Tensor:
        """The results of `size` calls, stacked. The marked tensors are stacks too."""


# Where the compiler has given up on a transform, it would still take up the calls outside of it.
@uncompiled
def under_transforms(function: Mappable, tensors: Sequence[Tensor]) -> Tensor:
    """The function's result, while `is_only_vmap_and_grad`."""
    if is_vmap_innermost():
        return outside_innermost_vmap(
            lambda size, dims, given: _mapped(function, size, dims, given), tensors
        )
    # Copies, since the caller may change its tensors before the backward pass.
    result: Tensor = _Result.apply(function, *(each.clone() for each in tensors))
    return result


def _mapped(
    function: Mappable, size: int, dims: Sequence[int | None], tensors: Sequence[Tensor]
) -> tuple[Tensor, int | None]:
    """A rule for `vmap`: the results, and the dimension along which they are stacked."""
    if all(dim is None for dim in dims):
        return function(*tensors), None
    pairs = zip(tensors, dims, strict=True)
    stacks = (each.movedim(dim, 0) if dim else each for each, dim in pairs)
    return function.mapped(size, [dim is not None for dim in dims], *stacks), 0


class _Result(torch.autograd.Function):
    @staticmethod
    def forward(function: Mappable, *tensors: Tensor) -> Tensor:
        return function(*tensors).clone()  # A view could not be changed in place.

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        if is_functional() and not is_only_vmap_and_grad():
            return None, *_pulled_back(ctx.function.reference, tensors, needed, grad)
        found = iter(_Gradients.apply((ctx.function, needed), grad, *tensors))
        return None, *(next(found) if need else None for need in needed)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], function: Mappable, *tensors: Tensor
    ) -> tuple[Tensor, int | None]:
        return _mapped(function, info.batch_size, dims[1:], tensors)


class _Gradients(torch.autograd.Function):
    """The gradients that are needed, from a task `(function, needed)`, `grad` and the tensors."""

    @staticmethod
    def forward(task: tuple[Any, ...], grad: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        function, needed = task
        return _needed_gradients(function, needed, grad, [each.detach() for each in tensors])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.task = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *directions: Tensor) -> tuple[Tensor | None, ...]:
        (function, needed), given = ctx.task, ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]

        def in_plain_torch(grad: Tensor, *tensors: Tensor) -> tuple[Tensor | None, ...]:
            return tuple(compress(_pulled_back(function.reference, tensors, needed, grad), needed))

        def on_kernels(grad: Tensor, *tensors: Tensor) -> list[Tensor]:
            # A gradient that is constant would be no part of the graph.
            nothing = sum(each[None][:0].sum() for each in (grad, *tensors))
            return [each + nothing for each in _needed_gradients(function, needed, grad, tensors)]

        if is_functional():
            return None, *_pulled_back(in_plain_torch, given, wanted, directions)
        return None, *gradients_through(on_kernels, given, wanted, directions)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], task: tuple[Any, ...], *given: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        (function, needed), size = task, info.batch_size
        is_mapped, stacks = [], []
        for each, dim, need in zip(given, dims[1:], (True, *needed), strict=True):
            is_mapped.append(need or dim is not None)
            if dim is not None:
                stacks.append(each.movedim(dim, 0))
            else:  # Each call has a gradient of its own, also for a tensor that all of them share.
                stacks.append(each.expand(size, *each.shape) if need else each)
        return _Gradients.apply((_Stacked(function, size, is_mapped[1:]), needed), *stacks), 0


@dataclass
class _Stacked:
    """Several calls of a function, as a function of their stacked tensors."""

    function: Mappable
    size: int
    is_mapped: Sequence[bool]

    def __call__(self, *tensors: Tensor) -> Tensor:
        return self.function.mapped(self.size, self.is_mapped, *tensors)

    def reference(self, *tensors: Tensor) -> Tensor:
        return mapped_reference(self.function, self.is_mapped, tensors)

    def mapped(self, size: int, is_mapped: Sequence[bool], *tensors: Tensor) -> Tensor:
        return torch.vmap(self, tuple(0 if each else None for each in is_mapped))(*tensors)


def mapped_reference(
    function: Mappable, is_mapped: Sequence[bool], tensors: Sequence[Tensor]
) -> Tensor:
    """`Mappable.mapped` in plain torch."""
    return torch.vmap(function.reference, tuple(0 if each else None for each in is_mapped))(
        *tensors
    )


def _needed_gradients(
    function: Mappable, needed: Sequence[bool], grad: Tensor, tensors: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    leaves = [
        each.detach().requires_grad_() if need and not each.requires_grad else each
        for each, need in zip(tensors, needed, strict=True)
    ]
    found = compress(
        zip(gradients_through(function, leaves, needed, grad), leaves, strict=True), needed
    )
    return tuple(torch.zeros_like(leaf) if each is None else each for each, leaf in found)


def _pulled_back(
    function: Callable[..., Any], tensors: Sequence[Tensor], needed: Sequence[bool], grad: Any
) -> Sequence[Tensor | None]:
    """`gradients_through`, in the form that works inside a transform."""
    found = torch.func.vjp(function, *tensors)[1](grad)
    return [each if need else None for each, need in zip(found, needed, strict=True)]
