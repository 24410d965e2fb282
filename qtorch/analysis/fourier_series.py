"""Exact Fourier coefficients of any circuit whose angles are linear in its features.

An output is a + b cos θ + c sin θ in a gate's angle θ, and has θ/2 too if the gate has controls. So
the angles' slopes fix the frequencies. The circuit is sampled with small whole slopes that keep the
same frequencies apart, an FFT gives each coefficient without aliasing, and the real slopes then say
which frequency it has.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.sizes import MAX_AMPLITUDES, MAX_COEFFICIENTS, check_size

#: Frequencies this close are merged, since rounding separates sums such as 0.1 + 0.2 and 0.3.
_SAME_FREQUENCY = 1e-9
_POINTS_AT_ONCE = 2**12


class Axis(NamedTuple):
    """One feature of a circuit.

    Attributes:
        slopes: The integer slope that replaces each encoding gate's real one during sampling.
        frequencies: For each whole frequency from -K to K under those slopes, the real frequency
            that it stands for, or NaN if the circuit cannot reach it.
    """

    slopes: np.ndarray
    frequencies: np.ndarray


def integer_axis(slopes: np.ndarray, steps: np.ndarray, power: int, what: str, advice: str) -> Axis:
    """Whole slopes for one feature, with as few sample points as either of two choices needs.

    Either each slope becomes its multiple of the smallest, or the gates with the same step of
    frequency share one digit of a mixed-radix number.

    Args:
        slopes: Each gate's real slope.
        steps: The steps of frequency that each gate can take either way: 2 with controls, else 1.
        power: The degree of the outputs in the means. A variance has 2.
        what: The job's name in an error.
        advice: What that error advises.
    """
    sizes, which = np.unique(abs(slopes) / steps, return_inverse=True)
    counts = [power * int(steps[which == k].sum()) if size else 0 for k, size in enumerate(sizes)]
    radices = [2 * count + 1 for count in counts]
    unit = min(filter(None, sizes), default=1.0)
    multiples = np.round(sizes / unit)
    highest = int(multiples @ counts)
    if np.allclose(multiples * unit, sizes, 1e-14, 0) and 2 * highest < math.prod(radices):
        check_size(what, highest, MAX_COEFFICIENTS, "samples", advice)
        return Axis(np.round(slopes / unit), unit * np.arange(-highest, highest + 1))
    check_size(what, math.prod(radices), MAX_COEFFICIENTS, "samples", advice)
    places = np.array([math.prod(radices[digit + 1 :]) for digit in which])
    digits = [size * np.arange(-n, n + 1) for size, n in zip(sizes, counts, strict=True)]
    return Axis(np.sign(slopes) * steps * places, reduce(np.add.outer, digits).ravel())


class SampleGrid:
    """The sample points of a circuit with these axes, and the way back to coefficients."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.shape = [len(axis.frequencies) for axis in axes]
        self.size = math.prod(self.shape)

    def check_size(self, what: str, circuits: int, outputs: int, qubits: int, advice: str) -> None:
        """Refuse to sample so many circuits, each with these outputs and qubits."""
        samples = self.size * circuits
        check_size(what, samples * outputs, MAX_COEFFICIENTS, "samples", advice)
        check_size(what, samples << qubits, MAX_AMPLITUDES, "simulated amplitudes", advice)

    def angles(self, points: range) -> Tensor:
        """`(points, gates)`: what the features add to each encoding gate's angle there."""
        features = np.transpose(np.unravel_index(points, self.shape)) * math.tau / self.shape
        return torch.from_numpy(features @ np.stack([axis.slopes for axis in self.axes]))

    def sample(self, run: Callable[[Tensor], Tensor], at_once: int = _POINTS_AT_ONCE) -> Tensor:
        """`(points, *)`, from a function of some points' `angles`."""
        starts = range(0, self.size, at_once)
        return torch.cat([run(self.angles(range(k, min(k + at_once, self.size)))) for k in starts])

    def transform(self, values: Tensor) -> Tensor:
        """From `(points, *)` to coefficients along each axis's `frequencies`, and then `*`."""
        series = values.unflatten(0, self.shape)
        for dim in range(len(self.axes)):  # MKL takes at most seven at once.
            series = torch.fft.fftshift(torch.fft.fft(series, dim=dim, norm="forward"), dim)
        return series

    def regrouped(self, series: Tensor, frequencies: np.ndarray) -> Tensor:
        """Coefficients along these sorted frequencies on every axis. Any others are dropped."""
        count = len(frequencies)
        for dim, axis in enumerate(self.axes):
            index = np.searchsorted((frequencies[1:] + frequencies[:-1]) / 2, axis.frequencies)
            is_listed = abs(frequencies[index] - axis.frequencies) < _SAME_FREQUENCY
            places = torch.from_numpy(np.where(is_listed, index, count))
            merged = series.new_zeros(*series.shape[:dim], count + 1, *series.shape[dim + 1 :])
            series = merged.index_add_(dim, places, series).narrow(dim, 0, count)
        return series


def distinct(frequencies: np.ndarray) -> np.ndarray:
    """Frequencies that come in pairs ±f, sorted and each once."""
    _, first = np.unique(frequencies.round(10), return_index=True)
    return (frequencies[first] - frequencies[first][::-1]) / 2
