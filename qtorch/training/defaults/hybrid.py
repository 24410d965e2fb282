"""The network of stored checkpoints whose form is "dressed". No new run builds one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import qtorch
from qtorch.layers.stacks import priced_first
from qtorch.training.defaults.variational import (
    VariationalLinear,
    divergence,
    new_log_variance,
    perturbed,
)
from qtorch.training.defaults.warp import Warp

#: Turns a polynomial bounded by 1 into a change of up to this many standard deviations.
_CURVE_GAIN = 2.0
#: The variance of 2,500 shots, added in training so that the network relies on no finer precision.
_SHOT_VARIANCE = 1 / 2500
#: Squares enter this weakly, so that a wide table's many squares are not the first thing fitted.
_SQUARE_GAIN = 0.3


class ColumnCurves(nn.Module):
    """Adds to each of some columns a QSP polynomial of its rank. The polynomials start at zero.

    The angles have a prior as `VariationalLinear`'s weights do, one for each column and narrower
    for higher orders, so a curve is only as rough as the data show it to be.
    """

    columns: Tensor
    spectrum: Tensor

    def __init__(self, columns: Sequence[int], degree: int) -> None:
        super().__init__()
        self.activation = qtorch.QSPActivation(len(columns), degree, squash="clamp")
        nn.init.zeros_(self.activation.angles)
        self.log_variance = new_log_variance(self.activation.angles)
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("spectrum", torch.arange(degree + 1).clamp_min(1) ** -0.75)

    def forward(self, ranks: Tensor, values: Tensor) -> Tensor:
        curves = self.activation(ranks.index_select(-1, self.columns))
        if self.training:
            # A small angle is a Chebyshev coefficient, and each polynomial's mean square is 1/2.
            variance = self.log_variance.exp() @ self.spectrum.square() / 2
            curves = perturbed(curves, variance + _SHOT_VARIANCE)
        return values.index_add(-1, self.columns, curves, alpha=_CURVE_GAIN)

    def divergence(self) -> Tensor:
        """The KL divergence of the angles from their prior, in nats."""
        return divergence(self.activation.angles / self.spectrum, self.log_variance, 1)


class HalfPeriod(nn.Module):
    """Squeezes values into (-π/2, π/2), so that no two of them give the same encoding."""

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh() * (math.pi / 2)


class HybridNetwork(nn.Module):
    """`readout(core(projection(columns)))` plus a parabola in each column.

    It maps `(*, features)` to `(*, outputs)`.

    Attributes:
        warp: Classical and fixed: ranks and squeezed values.
        curves: Quantum, or None: a `QSPActivation` for each column that has a range of values.
        projection: Classical: a linear map onto the core's inputs.
        core: Quantum: a `QSPKAN` or a `FourierQNN`.
        readout: Classical: a linear map of the core's outputs.
        shortcut: Classical: a linear skip connection from the columns, which extrapolates trends.
        squares: Classical: a linear map of the squeezed columns' squares.
        steps: The number of training steps so far.
    """

    steps: Tensor

    def __init__(
        self,
        features: int,
        outputs: int,
        core: "qtorch.QSPKAN | qtorch.FourierQNN",
        curves: ColumnCurves | None,
        dropout: float,
    ) -> None:
        super().__init__()
        periodic = not isinstance(core, qtorch.QSPKAN)
        self.warp = Warp(features)
        self.curves = curves
        self.gate = nn.Parameter(torch.ones(features))
        gain = 0.3 if periodic else 0.5
        self.projection = VariationalLinear(features, core.in_features, gain, selective=True)
        self.squeeze = HalfPeriod() if periodic else nn.Identity()
        self.core = core
        self.dropout = dropout
        self.readout = VariationalLinear(core.out_features, outputs, 0.2)
        self.shortcut = VariationalLinear(features, outputs, 0.01)
        self.squares = VariationalLinear(features, outputs, 0.01)
        self.register_buffer("steps", torch.tensor(0))

    @priced_first
    def forward(self, x: Tensor) -> Tensor:
        x = self.warp.bounded(x)
        ranks, values = self.warp(x)
        parabolas = self.shortcut(x) + self.squares((values.square() - 1) * _SQUARE_GAIN)
        if self.curves is not None:
            values = self.curves(ranks, values)
        hidden = self.core(self.squeeze(self.projection(values * self.gate)))
        hidden = nn.functional.dropout(hidden, self.dropout, self.training)
        return self.readout(hidden) + parabolas

    def divergence(self) -> Tensor:
        """The KL divergence of the linear maps and the curves from their priors, in nats."""
        total = self.projection.divergence() + self.readout.divergence()
        total = total + self.shortcut.divergence() + self.squares.divergence()
        return total if self.curves is None else total + self.curves.divergence()


def hybrid_kan(
    features: int,
    outputs: int,
    curved: Sequence[int],
    curve_degree: int,
    dropout: float,
    hidden: Sequence[int],
    degree: int,
    mixing: str,
) -> HybridNetwork:
    """A `QSPKAN` of widths `hidden`, with a curve for each column in `curved`."""
    core = qtorch.QSPKAN(hidden, degree, mixing=mixing)
    curves = ColumnCurves(curved, curve_degree) if curved else None
    return HybridNetwork(features, outputs, core, curves, dropout)


def hybrid_fourier(
    features: int, outputs: int, dropout: float, angles: int, readouts: int, **circuit: Any
) -> HybridNetwork:
    """A `FourierQNN` that reads `angles` projections of the columns."""
    core = qtorch.FourierQNN(angles, readouts, **circuit)
    return HybridNetwork(features, outputs, core, None, dropout)
