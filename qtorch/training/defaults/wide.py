"""The default networks: one quantum core that reads many projections of each row."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import qtorch
from qtorch.layers.stacks import priced_first
from qtorch.training.defaults.warp import Warp

#: The first angles of each activation: a bump on a slope, which spans most of the range ±1.
_FIRST_ANGLES = (0.0, 0.5, 0.8)
#: The views' gains span this factor either way, so that the core has fine and coarse features.
_GAIN_RANGE = 2.0
_GAIN = 1.2
_BIAS = 0.7
#: The share of the rank in what the core reads. Ranks even out skewed columns.
_RANK_SHARE = 0.5


class WideNetwork(nn.Module):
    """A linear map of the core's outputs for several views, of each column, and of its curves.

    A view is one projection of the row onto the core's inputs. All views share the core's circuits,
    so more views cost nothing on hardware that interpolates the circuits from sample points.

    It maps `(*, features)` to `(*, outputs)`.

    Attributes:
        warp: Classical and fixed: ranks and squeezed values.
        scales: Classical and fixed: how much each column matters to the core.
        projection: Classical: a linear map onto the core's inputs, for every view.
        core: Quantum: a `QSPKAN` or a `FourierQNN`.
        curves: Quantum, or None: `QSPActivation`s of the ranks of the columns in `curved`.
        readout: Classical: a linear map of the core's outputs.
        shortcut: Classical: a linear skip connection from the columns and the curves.
    """

    scales: Tensor
    curved: Tensor

    def __init__(
        self,
        core: "qtorch.QSPKAN | qtorch.FourierQNN",
        features: int,
        outputs: int,
        views: int,
        dropout: float,
        classifies: bool,
        curved: Sequence[int] = (),
        curve_degree: int = 1,
    ) -> None:
        super().__init__()
        self.views, self.dropout, self.classifies = views, dropout, classifies
        self.warp = Warp(features)
        self.register_buffer("scales", torch.full((features,), 0.6 / features**0.5))
        self.projection = nn.Linear(features, views * core.in_features)
        self.core = core
        # A column needs a curve for each independent output, and has no more than its degree.
        independent_outputs = outputs - 1 if classifies else outputs
        each = max(1, min(independent_outputs, curve_degree))
        self.register_buffer("curved", torch.tensor(curved).long().repeat_interleave(each))
        self.curves = None
        if curved:
            self.curves = qtorch.QSPActivation(len(self.curved), curve_degree, squash="clamp")
        self.readout = nn.Linear(views * core.out_features, outputs)
        self.shortcut = nn.Linear(features + len(self.curved), outputs, bias=False)
        with torch.no_grad():
            gains = _GAIN * _GAIN_RANGE ** torch.linspace(-1, 1, self.projection.out_features)
            self.projection.weight.normal_().mul_(gains[:, None])
            self.projection.bias.normal_(0, _BIAS).mul_(gains.clamp_min(1))

    @property
    def repeated_layers(self) -> dict[nn.Module, int]:
        """For pricing a call: how many rows the core's layers get for each row of the input."""
        return dict.fromkeys(self.core.modules(), self.views)

    def columns(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of the skip connection, the curves and the core, each shaped like `x`."""
        x = self.warp.bounded(x)
        ranks, values = self.warp(x)
        # Regression extrapolates linear trends; classification uses values with outliers squeezed.
        skip_inputs = values if self.classifies else (x - self.warp.centre) / self.warp.spread
        return skip_inputs, ranks, torch.lerp(values, 3**0.5 * ranks, _RANK_SHARE)

    def hidden(self, core_inputs: Tensor) -> Tensor:
        """The core's outputs for all views, side by side."""
        inputs = self.projection(core_inputs * self.scales).unflatten(-1, (self.views, -1))
        if not isinstance(self.core, qtorch.QSPKAN):  # Naming FourierQNN would import PennyLane.
            # Within half a period, no two values give the same encoding.
            inputs = (inputs / 2).tanh() * (math.pi / 2)
        return self.core(inputs).flatten(-2)

    @priced_first
    def forward(self, x: Tensor) -> Tensor:
        skip_inputs, ranks, core_inputs = self.columns(x)
        if self.curves is not None:
            skip_inputs = torch.cat(
                [skip_inputs, self.curves(ranks.index_select(-1, self.curved))], -1
            )
        hidden = nn.functional.dropout(self.hidden(core_inputs), self.dropout, self.training)
        return self.readout(hidden) + self.shortcut(skip_inputs)


def wide_kan(hidden: Sequence[int], degree: int, mixing: str, **settings: Any) -> WideNetwork:
    """A `WideNetwork` around a `QSPKAN` of widths `hidden`."""
    core = qtorch.QSPKAN(hidden, degree, mixing=mixing)
    first = torch.tensor(_FIRST_ANGLES + (0.0,) * degree)[: degree + 1]
    with torch.no_grad():
        core.maps[0].weight.fill_(1)
        for layer, after in zip(core.layers, core.maps[1:], strict=True):
            layer.angles.copy_(layer.angles[:, 1:2].sign() * first)
            # Averaging `fan_in` activations shrinks their spread by its square root; undo that.
            after.weight.fill_(layer.fan_in**0.5)
            after.bias.zero_()
    return WideNetwork(core, **settings)


def wide_fourier(
    features: int,
    outputs: int,
    views: int,
    dropout: float,
    classifies: bool,
    angles: int,
    readouts: int,
    **circuit: Any,
) -> WideNetwork:
    """A `WideNetwork` around a `FourierQNN` of `angles` inputs."""
    core = qtorch.FourierQNN(angles, readouts, **circuit)
    return WideNetwork(core, features, outputs, views, dropout, classifies)
