"""The fixed table of networks that a checkpoint may name."""

from typing import Any

import torch
from torch import Tensor, nn

import qtorch


def build_network(spec: dict[str, Any]) -> nn.Module:
    """An untrained network from `Recipe.network`."""
    settings = dict(spec)
    kind = settings.pop("architecture")
    if kind == "fourier-qnn":
        features = settings["features"]
        return nn.Sequential(
            nn.Tanh(),
            qtorch.FourierQNN(features, features, groups=features),
            nn.Linear(features, settings["outputs"]),
        )
    return qtorch.QSPKAN(**settings, dtype=torch.float64 if kind == "bare-qsp-kan" else None)


def initialise(network: nn.Module, x: Tensor, y: Tensor) -> None:
    """Fit a new network's classical parts to the training rows."""
