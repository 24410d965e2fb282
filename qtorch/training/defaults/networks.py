"""The fixed table of networks that a checkpoint may name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import qtorch
from qtorch.checks import check_choice
from qtorch.training.defaults.hybrid import hybrid_fourier, hybrid_kan
from qtorch.training.defaults.start import solve_start
from qtorch.training.defaults.warp import Warp
from qtorch.training.defaults.wide import WideNetwork, wide_fourier, wide_kan


class PlainKAN(nn.Module):
    """A `QSPKAN` of exactly the given widths, on warped columns, with a scale for each output."""

    def __init__(self, widths: Sequence[int], degree: int, mixing: str, coherent: bool) -> None:
        super().__init__()
        self.warp = Warp(widths[0])
        self.core = qtorch.QSPKAN(widths, degree, mixing=mixing, coherent=coherent)
        # A coherent network averages values in [-1, 1], and has no affine map to rescale the mean.
        gain = 2 * self.core.layers[-1].fan_in ** 0.5 if coherent else 1.0
        self.gain = nn.Parameter(torch.full((widths[-1],), gain))
        self.bias = nn.Parameter(torch.zeros(widths[-1]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, self.core(self.warp(x)[1]), self.gain)


class BareFourier(nn.Module):
    """A `FourierQNN` times 2, so that targets of ±1 need expectation values of only ±0.5."""

    def __init__(self, features: int, outputs: int, **circuit: Any) -> None:
        super().__init__()
        self.core = qtorch.FourierQNN(features, outputs, **circuit)

    def forward(self, x: Tensor) -> Tensor:
        return 2 * self.core(x)


def _bare_kan(**settings: Any) -> nn.Module:
    return qtorch.QSPKAN(**settings, dtype=torch.float64)


# The keys are stored in checkpoints. "dressed", a `HybridNetwork`, occurs only in old ones.
_BUILDERS: dict[str, dict[str, Callable[..., nn.Module]]] = {
    "qsp-kan": {"wide": wide_kan, "dressed": hybrid_kan, "plain": PlainKAN, "bare": _bare_kan},
    "fourier-qnn": {"wide": wide_fourier, "dressed": hybrid_fourier, "bare": BareFourier},
}


def build_network(spec: dict[str, Any]) -> nn.Module:
    """An untrained network from `Recipe.network`, from `(rows, features)` to `(rows, outputs)`.

    Examples:
        >>> spec = {"architecture": "fourier-qnn", "form": "bare", "features": 1, "outputs": 1}
        >>> build_network(spec)(torch.zeros(5, 1)).shape
        torch.Size([5, 1])
    """
    settings = dict(spec)
    architecture, form = settings.pop("architecture"), settings.pop("form")
    check_choice("architecture", architecture, _BUILDERS)
    check_choice("form", form, _BUILDERS[architecture])
    return _BUILDERS[architecture][form](**settings)


def initialise(network: nn.Module, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
    """Data-dependent initialisation: fit the warp, then the closed-form start or class biases."""
    if isinstance(network, WideNetwork | PlainKAN):
        network.warp.fit(x)
    if isinstance(network, WideNetwork):
        solve_start(network, x, y, torch.ones(len(x)) if weights is None else weights)
    elif isinstance(network, PlainKAN) and not y.is_floating_point():
        log_counts = torch.bincount(y, weights, minlength=len(network.bias)).log1p()
        network.bias.detach().copy_(log_counts - log_counts.mean())
