"""What the QSP layers' kernels share, and their derivatives along directions of the input."""

# Each kernel names the tensors that `Kernel` takes in any number.
# mypy: disable-error-code="override"

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qtorch.maths import kan
from qtorch.simulator.higher_derivatives import Differentiable, directional
from qtorch.simulator.qsp.polynomials import Polynomials
from qtorch.simulator.qsp.qsp_launch import CheckedKernel, outline


class SeriesKernel(CheckedKernel):
    """A function of an input, of the circuits' parameters and of at most one more tensor.

    Args:
        squash: `"tanh"` or `"clamp"`.
        polynomials: What makes series of the parameters if they are angles. With None they are
            Chebyshev coefficients already. Either way there is one row for each circuit.
        size: What the subclass needs to know of the output.
    """

    has_derivatives = True

    def __init__(self, squash: str, polynomials: Polynomials | None, size: int) -> None:
        self.squash, self.polynomials, self.size = squash, polynomials, size

    @abstractmethod
    def sizes_for(self, x: Tensor, circuits: int, count: int, *others: Tensor) -> tuple[int, ...]:
        """`measure`, for series of `count` coefficients."""

    @abstractmethod
    def reference_from_signals(self, signals: Tensor, series: Tensor, *others: Tensor) -> Tensor:
        """The result in plain torch, from the squashed input."""

    @abstractmethod
    def evaluate(self, x: Tensor, series: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """The result from the kernel, and anything more that `gradients` takes after `others`."""

    @abstractmethod
    def gradients(
        self, grad: Tensor, needed: Sequence[bool], x: Tensor, series: Tensor, *others: Tensor
    ) -> list[Tensor | None]:
        """The gradients of the arguments of `evaluate`."""

    @abstractmethod
    def derived(
        self, order: int, needed: Sequence[bool], grad: Tensor, direction: Tensor, *tensors: Tensor
    ) -> list[Tensor | None]:
        """For a derivative in `x`, as far as they are needed: the gradient of its `direction`, its
        value, and the gradients of the arguments of `evaluate`.
        """

    def can_derive(self, along: tuple[bool, ...]) -> bool:
        return not any(along[1:])

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> SeriesDerivative:
        return SeriesDerivative(self, saved[-1], self.reference, along, 1)

    def reference(self, x: Tensor, parameters: Tensor, *others: Tensor) -> Tensor:
        series = self.polynomials.reference(parameters) if self.polynomials else parameters
        return self.reference_from_signals(kan.squashed(x, self.squash), series, *others)

    def measure(self, x: Tensor, parameters: Tensor, *others: Tensor) -> tuple[int, ...]:
        circuits, count = parameters.shape
        if count < 2:
            return ()
        if self.polynomials:
            self.polynomials.sizes = *_, count = self.polynomials.measure(parameters)
        return self.sizes_for(x, circuits, count, *others)

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        x, parameters, *others = tensors
        series = self.polynomials.run(parameters) if self.polynomials else parameters
        result, *kept = self.evaluate(x, series, *others)
        if keep:
            self.saved = outline((*tensors, *kept, series))
        return result, *kept, series

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor | None]:
        self.check_unchanged(saved)
        x, parameters, *others, series = saved
        grads = self.gradients(grad, needed, x, series, *others)
        if self.polynomials and grads[1] is not None:
            grads[1] = self.polynomials.undo(parameters, grads[1]) if needed[1] else None
        return grads


class SeriesDerivative(Differentiable):
    """A function of a layer's tensors, and then of `order` directions.

    Each polynomial reads one feature, so only the directions' product matters.

    Args:
        layer: The kernel of the forward pass.
        series: Its polynomials.
        lower: The reference implementation of the derivative before this one.
        along: Which of that one's tensors move: the input alone.
        order: Which derivative this is.
    """

    def __init__(
        self,
        layer: SeriesKernel,
        series: Tensor,
        lower: Callable[..., Tensor],
        along: Sequence[bool],
        order: int,
    ) -> None:
        self.layer, self.series, self.linear = layer, series, order
        self._lower, self._along = lower, along

    def reference(self, *tensors: Tensor) -> Tensor:
        return directional(self._lower, self._along, *tensors)

    def can_derive(self, along: tuple[bool, ...]) -> bool:
        return self.layer.can_derive(along)

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> Differentiable:
        return SeriesDerivative(self.layer, self.series, self.reference, along, self.linear + 1)

    def value_and_gradients(
        self, wanted: Sequence[bool], grad: Tensor, *saved: Tensor
    ) -> Sequence[Tensor | None]:
        layer, order = self.layer, self.linear
        tensors, directions, moving = saved[:-order], saved[-order:], wanted[-order:]
        layer.check_unchanged(tensors)
        x, parameters, *others = tensors
        product = functools.reduce(torch.mul, directions)
        needed = any(moving), *wanted[:-order]
        by_product, *found = layer.derived(order, needed, grad, product, x, self.series, *others)
        if layer.polynomials and found[2] is not None:
            found[2] = layer.polynomials.undo(parameters, found[2])
        for k, is_moving in enumerate(moving):
            factors = by_product, *directions[:k], *directions[k + 1 :]
            found.append(functools.reduce(torch.mul, factors) if is_moving else None)  # type: ignore[arg-type]
        return found
