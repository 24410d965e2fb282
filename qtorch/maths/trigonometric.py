"""Exact interpolation of a Fourier series from equally spaced samples."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class TrigonometricGrid:
    """The (2K+1)^d points that fix a series in d variables with whole frequencies up to K."""

    variables: int
    max_frequency: int

    @property
    def points(self) -> int:
        """Samples along one variable."""
        return 2 * self.max_frequency + 1

    @property
    def size(self) -> int:
        """The number of sample points."""
        return self.points**self.variables

    def nodes(self) -> Tensor:
        """`(size, variables)`, with the last variable changing fastest."""
        axis = torch.arange(self.points, dtype=torch.float64) * (math.tau / self.points)
        return torch.cartesian_prod(*[axis] * self.variables).reshape(self.size, self.variables)

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        """The series through `values` `(size, copies, outputs)` at `(rows, copies, variables)`."""
        rows, copies, _ = inputs.shape
        if not rows:
            return values[:0] + inputs.sum().to(values.dtype)
        first, *others = inputs.double().unbind(2)
        result = self._series(values.movedim(0, 1).reshape(copies, self.points, -1), first)
        for x in others:
            # The Dirichlet kernel: for each sample point, the series that is 1 there, 0 at others.
            kernel = torch.fft.irfft(_waves(-x, self.max_frequency + 1, values.dtype), self.points)
            result = torch.einsum("rcp,rcpq->rcq", kernel, result.unflatten(-1, (self.points, -1)))
        return result

    def _series(self, samples: Tensor, x: Tensor) -> Tensor:
        """`(rows, copies, series)` from `(copies, points, series)` samples of one variable.

        Frequency k is written as a * stride + b, so that a row needs 2√K waves rather than K.
        """
        count = self.max_frequency + 1
        stride = math.isqrt(count - 1) + 1
        coefficients = torch.fft.rfft(samples, dim=1, norm="forward")
        table = pad(coefficients, (0, 0, 0, -count % stride)).unflatten(1, (-1, stride))
        fine = torch.einsum("rcb,cabq->rcaq", _waves(x, stride, samples.dtype), table)
        coarse = _waves(stride * x, table.shape[1], samples.dtype)
        return 2 * (coarse.unsqueeze(3) * fine).sum(2).real - coefficients[:, 0].real


def _waves(x: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """exp(ikx) for k below `count`, on a new last dimension, from float64 `x`."""
    turns = x.unsqueeze(-1) / math.tau * torch.arange(count, device=x.device)
    phases = math.tau * turns.frac().to(dtype)
    return torch.complex(phases.cos(), phases.sin())
