"""Interpolation points for any circuit whose inputs enter only through gate angles.

An expectation is a + b cos θ + c sin θ in each gate's angle θ. So where the angles with rows are
whole multiples of some variables, it is a Fourier series in each variable, whose highest frequency
is the sum of those multiples. A variable may be any function of the inputs and the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from qtorch.hardware.compiler.compilation import CompiledCircuit

#: With more variables, the grid would have more points than any batch has rows.
_MAX_VARIABLES = 20


@dataclass(frozen=True, eq=False)
class Series:
    """A circuit's columns as Fourier series, which is an `Interpolation` of the circuit's inputs.

    Attributes:
        circuit: The same gates, with the variables as their inputs.
        directions: `(variables, inputs)`: each variable as a sum of the first circuit's inputs.
        points: How many sample points each variable needs.
    """

    circuit: CompiledCircuit
    directions: np.ndarray
    points: tuple[int, ...]

    @property
    def size(self) -> int:
        """How many sample points the grid has."""
        return math.prod(self.points)

    def nodes(self) -> Tensor:
        """The variables' values, `(size, variables)`, with the last changing fastest."""
        steps = np.indices(self.points).reshape(len(self.points), self.size).T
        return torch.from_numpy(steps * math.tau / np.array(self.points))

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        """The series through `(size, 1, columns)`, at `(rows, 1, inputs)`."""
        variables = inputs[:, 0] @ torch.from_numpy(self.directions.T).to(inputs)
        # In two halves, so that a row holds about √size numbers and not one for each sample point.
        half = len(self.points) // 2
        first = _weights(variables[:, :half], self.points[:half])
        second = _weights(variables[:, half:], self.points[half:])
        partial = (first @ values.reshape(first.shape[1], -1)).unflatten(1, (second.shape[1], -1))
        return second[:, None] @ partial


@lru_cache(maxsize=64)
def fourier_series(circuit: CompiledCircuit) -> Series | None:
    """The circuit as a Fourier series with few sample points, or None if it is no such series."""
    if circuit.input_map[circuit.num_slots :].any():  # Amplitudes are not angles.
        return None
    directions: list[np.ndarray] = []
    multiples = np.zeros((len(circuit.offsets), _MAX_VARIABLES))
    lengths = np.linalg.norm(circuit.input_map, axis=1)
    for slot in sorted(np.flatnonzero(lengths), key=lengths.__getitem__):
        row = circuit.input_map[slot]
        for variable, direction in enumerate(directions):
            multiple = np.round(row @ direction / (direction @ direction))
            # For a larger multiple, a separate variable takes fewer sample points.
            is_near = abs(multiple) <= 2 * abs(multiples[:, variable]).sum() + 1
            if is_near and np.allclose(row, multiple * direction, 1e-14, 0):
                multiples[slot, variable] = multiple
                break
        else:
            if len(directions) == _MAX_VARIABLES:
                return None
            multiples[slot, len(directions)] = 1
            directions.append(row)
    multiples = multiples[:, : len(directions)]
    by_weights = circuit.passes_gradient[circuit.input_map.shape[1] :]
    passes = np.pad(by_weights, [(len(directions), 0), (0, 0)])  # Sample points are constants.
    return Series(
        replace(circuit, input_map=multiples, passes_gradient=passes),
        np.array(directions).reshape(len(directions), circuit.input_map.shape[1]),
        tuple(2 * int(total) + 1 for total in abs(multiples).sum(0)),
    )


def within_bounds(
    columns: Tensor, circuit: CompiledCircuit, probabilities: Sequence[range]
) -> Tensor:
    """Interpolated columns, clamped to the values that measuring the row itself could give.

    Between noisy sample points a series overshoots, and a negative probability would turn a
    logarithm into NaN. The gradients stay those of the series.
    """
    if circuit.num_slots < len(circuit.offsets):  # A state may have any norm.
        return columns
    low, high = (torch.from_numpy(end).to(columns) for end in circuit.statistics.bounds())
    held = normalised(columns.detach().clamp(low, high), probabilities)
    return held + (columns - columns.detach())


def normalised(columns: Tensor, probabilities: Sequence[range]) -> Tensor:
    """The columns with each of these ranges scaled to a sum of 1."""
    sums = torch.ones_like(columns)
    for each in probabilities:
        part = slice(each.start, each.stop)
        sums[..., part] = columns[..., part].sum(-1, keepdim=True)
    return columns / sums


def _weights(variables: Tensor, points: Sequence[int]) -> Tensor:
    """Each row's weight on each point of these variables' grid: products of Dirichlet kernels."""
    weights = variables.new_ones(len(variables), 1)
    for x, count in zip(variables.unbind(1), points, strict=True):
        phases = x[:, None] * torch.arange(count // 2 + 1, device=x.device)
        kernel = torch.fft.irfft(torch.complex(phases.cos(), -phases.sin()), count)
        weights = (weights[:, :, None] * kernel[:, None]).flatten(1)
    return weights
