"""Exact interpolation of a Fourier series from equally spaced samples."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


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
        """How many nodes there are."""
        return self.points**self.variables

    def nodes(self) -> Tensor:
        """`(size, variables)`, with the last variable changing fastest."""
        axis = torch.arange(self.points, dtype=torch.float64) * (math.tau / self.points)
        return torch.cartesian_prod(*[axis] * self.variables).reshape(self.size, self.variables)

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        """The series through `values` `(size, copies, outputs)` at `(rows, copies, variables)`."""
        kernels = self._cardinal_functions(inputs.double()).to(values.dtype).unbind(2)
        grid = values.movedim(0, 1).reshape(values.shape[1], self.points, -1)
        result = torch.einsum("rcp,cpq->rcq", kernels[0], grid)
        for kernel in kernels[1:]:
            result = torch.einsum("rcp,rcpq->rcq", kernel, result.unflatten(-1, (self.points, -1)))
        return result

    def _cardinal_functions(self, x: Tensor) -> Tensor:
        """For each node, the series that is 1 there and 0 at the others."""
        waves = x[..., None] * torch.arange(self.max_frequency + 1, device=x.device)
        if not waves.numel():
            return x[..., None].expand(*x.shape, self.points)
        return torch.fft.irfft(torch.complex(waves.cos(), -waves.sin()), self.points)
