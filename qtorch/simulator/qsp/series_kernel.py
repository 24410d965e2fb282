"""What the QSP layers' kernels share, and their derivatives along directions of the input."""

# Subclasses give names to the `*tensors` of `Kernel`, which mypy reports as a bad override.
# mypy: disable-error-code="override"

from __future__ import annotations

import functools
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from qtorch._torch import mark_constant_result
from qtorch.maths import kan
from qtorch.simulator.higher_derivatives import Differentiable, directional_derivative
from qtorch.simulator.operators import as_operator, number_of, takes_operators
from qtorch.simulator.qsp.polynomials import Polynomials
from qtorch.simulator.qsp.qsp_launch import CheckedKernel


class SeriesKernel(CheckedKernel):
    """A function of an input, of the circuits' parameters and of at most one more tensor.

    Args:
        squash: `"tanh"` or `"clamp"`.
        polynomials: Converts the parameters to series if they are angles. With None they are
            Chebyshev coefficients already. Either way there is one row for each circuit.
        size: The number of outputs or, for `Activations`, of dimensions after the features.
    """

    has_derivatives = True

    def __init__(self, squash: str, polynomials: Polynomials | None, size: int) -> None:
        self.squash, self.polynomials, self.size = squash, polynomials, size

    @abstractmethod
    def suits(self, x: Tensor, circuits: int, *others: Tensor) -> bool:
        """Whether the kernel takes tensors of these shapes."""

    @abstractmethod
    def result_shape(self, x: Tensor) -> list[int]:
        """The shape of the result."""

    def quickest(self, x: Tensor, parameters: Tensor) -> SeriesKernel:
        """This kernel, or one for the same function that is quicker at these sizes."""
        return self

    def transformed(self, x: Tensor, parameters: Tensor, *others: Tensor) -> Tensor:
        circuits, count = parameters.shape
        if not (takes_operators() and count > 1 and self.suits(x, circuits, *others)):
            return super().transformed(x, parameters, *others)
        form = (self.polynomials.signal, self.polynomials.readout) if self.polynomials else None
        maker = _maker_number(type(self), self.squash, form, operator.index(self.size))
        on_cpu = [each.cpu() for each in (x, parameters, *others)]
        return as_operator(on_cpu, maker, self.result_shape(x), x.dtype).to(x.device)

    @abstractmethod
    def sizes_for(self, x: Tensor, circuits: int, count: int, *others: Tensor) -> tuple[int, ...]:
        """`launch_sizes`, for series of `count` coefficients."""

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
    def derivative_gradients(
        self, order: int, needed: Sequence[bool], grad: Tensor, direction: Tensor, *tensors: Tensor
    ) -> list[Tensor | None]:
        """Evaluate and backpropagate the derivative of this `order` in `x`, along `direction`.

        Returns:
            The gradient of `direction`, the derivative's value, and the gradients of the arguments
            of `evaluate`. `needed` has a flag for each.
        """

    def has_derivative_along(self, along: tuple[bool, ...]) -> bool:
        return not any(along[1:])

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> SeriesDerivative:
        return SeriesDerivative(self, saved[-1], self.reference, along, 1)

    def reference(self, x: Tensor, parameters: Tensor, *others: Tensor) -> Tensor:
        series = self.polynomials.reference(parameters) if self.polynomials else parameters
        return self.reference_from_signals(kan.squashed(x, self.squash), series, *others)

    def launch_sizes(self, x: Tensor, parameters: Tensor, *others: Tensor) -> tuple[int, ...]:
        circuits, count = parameters.shape
        if count < 2 or not self.suits(x, circuits, *others):
            return ()
        if self.polynomials:
            self.polynomials.sizes = *_, count = self.polynomials.launch_sizes(parameters)
        return self.sizes_for(x, circuits, count, *others)

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        x, parameters, *others = tensors
        series = self.polynomials.series_of(parameters) if self.polynomials else parameters
        result, *kept = self.evaluate(x, series, *others)
        return result, *kept, series

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor | None]:
        x, parameters, *others, series = saved
        grads = self.gradients(grad, needed, x, series, *others)
        if self.polynomials and grads[1] is not None:
            grads[1] = self.polynomials.angle_gradients(parameters, grads[1]) if needed[1] else None
        return grads


@dataclass
class _SeriesMaker:
    """A `KernelMaker`. `form` holds the arguments of the kernel's `Polynomials`, if it has any."""

    kind: type[SeriesKernel]
    squash: str
    form: tuple[str, str] | None
    size: int

    def __call__(self, tensors: Sequence[Tensor], *_: object) -> SeriesKernel:
        polynomials = Polynomials(*self.form) if self.form else None
        kernel = self.kind(self.squash, polynomials, self.size).quickest(*tensors[:2])
        kernel.sizes = kernel.launch_sizes(*tensors)
        return kernel


def _maker_number(
    kind: type[SeriesKernel], squash: str, form: tuple[str, str] | None, size: int
) -> int:
    return number_of(_SeriesMaker(kind, squash, form, size))


mark_constant_result(_maker_number)


class SeriesDerivative(Differentiable):
    """A layer's derivative in its input: a function of the layer's tensors and `order` directions.

    Each polynomial reads one feature, so only the directions' product matters.

    Args:
        layer: The kernel of the forward pass.
        series: The layer's Chebyshev coefficients.
        lower: The reference implementation of the derivative before this one.
        along: Which tensors of `lower` are differentiated. Only the input can be.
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
        self.layer, self.series, self.linear_arguments = layer, series, order
        self._lower, self._along = lower, along

    def reference(self, *tensors: Tensor) -> Tensor:
        return directional_derivative(self._lower, self._along, *tensors)

    def has_derivative_along(self, along: tuple[bool, ...]) -> bool:
        return self.layer.has_derivative_along(along)

    def derivative(self, along: tuple[bool, ...], saved: Sequence[Tensor]) -> Differentiable:
        return SeriesDerivative(
            self.layer, self.series, self.reference, along, self.linear_arguments + 1
        )

    def value_and_gradients(
        self, wanted: Sequence[bool], grad: Tensor, *saved: Tensor
    ) -> Sequence[Tensor | None]:
        layer, order = self.layer, self.linear_arguments
        tensors, directions, wants_directions = saved[:-order], saved[-order:], wanted[-order:]
        x, parameters, *others = tensors
        product = functools.reduce(torch.mul, directions)
        needed = any(wants_directions), *wanted[:-order]
        product_grad, *found = layer.derivative_gradients(
            order, needed, grad, product, x, self.series, *others
        )
        if layer.polynomials and found[2] is not None:
            found[2] = layer.polynomials.angle_gradients(parameters, found[2])
        for k, is_wanted in enumerate(wants_directions):
            factors = product_grad, *directions[:k], *directions[k + 1 :]
            found.append(functools.reduce(torch.mul, factors) if is_wanted else None)  # type: ignore[arg-type]
        return found
