"""The Chebyshev series of QSP circuits, from the kernels for their chains of rotations."""

# Subclasses give names to the `*tensors` of `Kernel`, which mypy reports as a bad override.
# mypy: disable-error-code="override"

from collections.abc import Sequence

import torch
from torch import Tensor

from qtorch.maths import qsp
from qtorch.maths.chebyshev import fit_matrix
from qtorch.simulator.qsp.qsp_launch import CheckedKernel, launch, thread_count


class Polynomials(CheckedKernel):
    """From `(circuits, d + 1)` angles to each circuit's readout as a series.

    Besides being a kernel itself, this lets a layer's kernel start from the angles, by calling
    `series_of` and `angle_gradients` directly.
    """

    def __init__(self, signal: str = "half-angle", readout: str = "real") -> None:
        self.signal, self.readout = signal, readout

    def reference(self, angles: Tensor) -> Tensor:
        return qsp.coefficients(angles, self.signal, self.readout)

    def launch_sizes(self, angles: Tensor) -> tuple[int, ...]:
        if angles.dim() != 2:
            return ()
        circuits, length = angles.shape
        count = qsp.polynomial_degree(length - 1, self.readout) + 1
        return thread_count(circuits * count * count), circuits, length, count

    def series_of(self, angles: Tensor) -> Tensor:
        """The series, once `sizes` is set."""
        series = angles.new_empty(self.sizes[1], self.sizes[3])
        self._launch("forward", angles, series.data_ptr())
        return series

    def angle_gradients(self, angles: Tensor, grad: Tensor) -> Tensor:
        """The angles' gradient, from that of the series."""
        result = torch.empty_like(angles)
        self._launch("backward", angles, grad.data_ptr(), result.data_ptr())
        return result

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        return (self.series_of(tensors[0]),)

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor]:
        return [self.angle_gradients(saved[0], grad)]

    def _launch(self, function: str, angles: Tensor, *addresses: int) -> None:
        dtype, sizes = angles.dtype, self.sizes
        if self.signal == "half-angle" and self.readout == "real":
            return launch("qsp_chain", function, dtype, *sizes[:3], angles.data_ptr(), *addresses)
        length, count = sizes[2:]
        waves = qsp.node_waves(length, length - 1, count, self.signal, dtype, angles.device)
        fit = fit_matrix(count, dtype, angles.device)
        kind = self.signal == "direct", qsp.READOUTS.index(self.readout)
        given = waves.data_ptr(), fit.data_ptr(), angles.data_ptr()
        return launch("qsp_readouts", function, dtype, *sizes, *kind, *given, *addresses)
