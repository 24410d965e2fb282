"""A QSPKAN as Chebyshev series in NumPy: the form in which the solver optimises it.

Series are linear in their coefficients and need no bound, and a series of a shifted and scaled
variable is again a series, so hidden ranges can be refitted without changing the function.
Data is held as `(features, rows)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from numpy.typing import NDArray

from qtorch.maths import chebyshev
from qtorch.maths.factorisation import Array

_CPU = torch.device("cpu")
#: Long tables are evaluated in pieces whose bases hold about this many numbers.
_PIECE = 1 << 20
#: Rounding in an interpolation leaves coefficients this large, relative to the largest one.
_NOISE = 1e-14


def basis(x: Array, count: int) -> Array:
    """T_0 to T_(count-1) on a new first axis. Unlike the layers' basis, it extends past ±1."""
    return np.asarray(chebvander(x, count - 1), np.float64).transpose(-1, *range(x.ndim))


@cache
def chebyshev_points(count: int) -> Array:
    """The Chebyshev points of the first kind."""
    return chebyshev.node_angles(count).cos().numpy()


@cache
def _matrices(count: int) -> tuple[Array, Array]:
    fit = chebyshev.fit_matrix(count, torch.float64, _CPU)
    derivative = chebyshev.derivative_matrix(count, torch.float64, _CPU)
    return fit.numpy(), derivative.numpy()


def interpolate(values: Array) -> Array:
    """The series that take these `(slots, count)` values at the Chebyshev points."""
    return values @ _matrices(values.shape[1])[0]


def centre_and_radius(values: Array) -> tuple[Array, Array]:
    """The centre and the half-width of each row's range."""
    low, high = values.min(1) / 2, values.max(1) / 2
    return high + low, high - low


def box_probes(inputs: int, count: int) -> Array:
    """`(inputs, count)` fixed points in [-1, 1], many of them on its faces and at its corners."""
    return np.random.default_rng(0).uniform(-2, 2, (inputs, count)).clip(-1, 1)


def node_ranges(values: Array) -> tuple[Array, Array]:
    """As `centre_and_radius`, with a radius of 1 for a node that is constant up to rounding."""
    centre, radius = centre_and_radius(values)
    return centre, np.where(radius > 1e-9, radius, 1)


@dataclass(frozen=True, slots=True)
class Layer:
    """Output j is `bias[j]` plus the sum over slots s of `mix[j, s]` times s's series at its input.

    Attributes:
        series: `(slots, degree + 1)`.
        reads: `(slots,)`: the input of each slot. Every input has a slot.
        mix: `(outputs, slots)`.
        bias: `(outputs,)`.
    """

    series: Array
    reads: NDArray[np.intp]
    mix: Array
    bias: Array

    @property
    def count(self) -> int:
        """The number of coefficients in a series."""
        return self.series.shape[1]

    def with_series(self, series: Array) -> "Layer":
        """The same wiring with other series."""
        return Layer(series, self.reads, self.mix, self.bias)

    def with_degree(self, degree: int) -> "Layer":
        """The series cut off at `degree`, or with zeros appended up to it."""
        return self.with_series(np.pad(self.series, ((0, 0), (0, degree)))[:, : degree + 1])

    def outputs(self, terms: Array) -> Array:
        """`(outputs, rows)` from the `(count, inputs, rows)` basis of the inputs."""
        edges = (self.mix[:, None] * self.series.T) @ _identity(terms.shape[1])[self.reads]
        return (
            edges.reshape(len(edges), -1) @ terms.reshape(-1, terms.shape[2]) + self.bias[:, None]
        )

    def values(self, points: Array) -> Array:
        """Each slot's series at its input's `(inputs, points)`."""
        return np.einsum("sk,ksp->sp", self.series, basis(points, self.count)[:, self.reads])

    def rescaled(self, centre: Array, radius: Array) -> "Layer":
        """The layer whose outputs are `(y - centre) / radius`."""
        mix, bias = self.mix / radius[:, None], (self.bias - centre) / radius
        return Layer(self.series, self.reads, mix, bias)

    def on_domain(self, centre: Array, radius: Array) -> "Layer":
        """The same function of inputs that are given as `(x - centre) / radius`."""
        points = centre[:, None] + radius[:, None] * chebyshev_points(self.count)
        return self.with_series(interpolate(self.values(points)))


Network = Sequence[Layer]


@cache
def _identity(size: int) -> Array:
    return np.eye(size)


@dataclass(frozen=True, slots=True)
class ForwardPass:
    """A network with its outputs on some rows, and the basis of each layer's inputs there."""

    network: Network
    bases: list[Array]
    outputs: Array

    @classmethod
    def of(cls, network: Network, first_basis: Array) -> "ForwardPass":
        """Run the network on the inputs whose basis is given."""
        bases = [first_basis]
        for layer, following in pairwise(network):
            bases.append(basis(layer.outputs(bases[-1]), following.count))
        return cls(network, bases, network[-1].outputs(bases[-1]))

    def jacobian(self, start: int = 0) -> list[Array]:
        """For each layer from `start` on, the `(coefficients, outputs × rows)` derivatives."""
        outputs, rows = self.outputs.shape
        sensitivity = _identity(outputs)[:, :, None]
        blocks = []
        for position in reversed(range(start, len(self.network))):
            layer, terms = self.network[position], self.bases[position]
            by_slot = terms.transpose(1, 0, 2)[layer.reads]
            adjoint = layer.mix.T @ sensitivity
            block = by_slot[:, :, None] * adjoint.transpose(1, 0, 2)[:, None]
            blocks.append(block.reshape(-1, outputs * rows))
            if position > start:
                slopes = (layer.series @ _matrices(layer.count)[1])[:, None] @ by_slot
                sensitivity = _identity(terms.shape[1])[layer.reads].T @ (adjoint * slopes[:, 0])
        return blocks[::-1]


def size(network: Network) -> int:
    """The number of coefficients."""
    return sum(layer.series.size for layer in network)


def truncated(network: Network, negligible: float) -> Network:
    """The network without the highest orders of each layer, as far as they are all negligible."""
    layers = []
    for layer in network:
        sizes = (np.abs(layer.mix) @ np.abs(layer.series)).max(0)
        count = 1 + np.flatnonzero(sizes > max(negligible, _NOISE * sizes.max())).max(initial=1)
        layers.append(layer.with_series(layer.series[:, :count]))
    return layers


def refitted(layer: Layer, old: Array, new: Array, degree: int) -> Layer:
    """The least-squares layer of `degree` that gives at inputs `new` what `layer` does at `old`."""
    terms = basis(new, degree + 1)
    slots = zip(layer.reads, layer.values(old), strict=True)
    return layer.with_series(np.array([np.linalg.lstsq(terms[:, n].T, v)[0] for n, v in slots]))


def apply(layer: Layer, x: Array) -> Array:
    """One layer's outputs, in bounded memory."""
    step = max(1, _PIECE // (layer.count * len(x)))
    pieces = [x[:, start : start + step] for start in range(0, x.shape[1], step)]
    return np.concatenate([layer.outputs(basis(piece, layer.count)) for piece in pieces], 1)


def node_values(network: Network, x: Array) -> list[Array]:
    """`x`, and then the outputs of each layer."""
    return list(accumulate(network, lambda values, layer: apply(layer, values), initial=x))


def extreme_rows(values: Array, count: int) -> NDArray[np.intp]:
    """The rows that give any node one of its `count` lowest or highest values."""
    order = np.argpartition(values, [count, -count], axis=1)
    return np.unique(np.c_[order[:, :count], order[:, -count:]])


def refit_ranges(network: Network, x: Array, *, keep_function: bool = True) -> list[Layer]:
    """The network whose hidden nodes each span [-1, 1] on `x`."""
    layers = list(network)
    for position in range(len(layers) - 1):
        layer = layers[position]
        x = apply(layer, x)
        centre, radius = node_ranges(x)
        x = (x - centre[:, None]) / radius[:, None]
        layers[position] = layer.rescaled(centre, radius)
        if keep_function:
            layers[position + 1] = layers[position + 1].on_domain(centre, radius)
    return layers
