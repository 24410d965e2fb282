"""The loss, the optimiser and its schedule."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from qtorch.training.defaults.recipe import Recipe


def training_loss(network: nn.Module, x: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
    """The loss of one batch. Integer targets are class indices."""
    if y.is_floating_point():
        return functional.mse_loss(network(x), y)
    return functional.cross_entropy(network(x), y)


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """The optimiser, with each group at its peak learning rate."""
    return torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )


def lr_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak learning rate to use once `progress` of the run, 0 to 1, is done."""
    return (1 + math.cos(math.pi * progress)) / 2
