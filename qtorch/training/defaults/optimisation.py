"""The loss, the optimiser and its schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qtorch.training.defaults.hybrid import HybridNetwork
from qtorch.training.defaults.recipe import Recipe

#: The least noise variance that a standardised target is assumed to have.
_NOISE_FLOOR = 0.01
#: The weights' penalty grows by this factor times the share of the variance that is unexplained.
_NOISE_SURCHARGE = 1.5


def training_loss(
    network: nn.Module, x: Tensor, y: Tensor, recipe: Recipe, weights: Tensor | None = None
) -> Tensor:
    """The mean squared error or cross-entropy of one batch. Integer targets are class indices.

    The value is the plain loss, to be read beside the validation loss. For a `HybridNetwork` the
    gradient is that of the negative log-likelihood plus the weights' KL term. Each target's
    noise variance is its own mean squared error, so noisier targets are regularised more.
    `weights` has one entry for each row, and a mean of 1 over the training rows.
    """
    outputs = network(x)
    if y.is_floating_point():
        each = (outputs.reshape(y.shape) - y).square().reshape(len(y), -1)
    else:
        smoothing = recipe.label_smoothing
        each = functional.cross_entropy(outputs, y, reduction="none", label_smoothing=smoothing)
        each = each.reshape(len(y), -1)
    errors = (each if weights is None else each * weights[:, None]).mean(0)
    loss = errors.mean()
    if not isinstance(network, HybridNetwork):
        return loss
    negative_log_likelihood, cost = loss, network.divergence() * recipe.complexity_cost
    if y.is_floating_point():
        negative_log_likelihood = (errors + _NOISE_FLOOR).log().sum() / 2
        cost = cost * (1 + _NOISE_SURCHARGE * loss.detach())
    # KL warm-up: at full strength from the start, the penalty would zero weights still untrained.
    ramp = (network.steps.add_(1) / recipe.complexity_steps).clamp_max(1)
    objective = negative_log_likelihood + ramp * cost
    return loss.detach() + (objective - objective.detach())


def make_optimizer(network: nn.Module, recipe: Recipe, fused: bool = True) -> torch.optim.Optimizer:
    """AdamW, with each group of parameters at its peak learning rate."""
    groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = parameter.dim() > 1 and not name.endswith(("log_variance", "scales"))
        groups.setdefault((_rate_multiple(name, recipe), decays), []).append(parameter)
    settings = [
        {
            "params": parameters,
            "lr": recipe.learning_rate * multiple,
            "weight_decay": recipe.weight_decay if decays else 0.0,
        }
        for (multiple, decays), parameters in groups.items()
    ]
    real = all(parameter.is_floating_point() for parameter in network.parameters())
    return torch.optim.AdamW(settings, betas=(0.9, 0.95), fused=fused and real)


def lr_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak learning rate to use once `progress` of the run, 0 to 1, is done."""
    rising = progress / recipe.warm_up if progress < recipe.warm_up else 1.0
    return rising * (1 + math.cos(math.pi * progress)) / 2


def _wide_rate_multiple(name: str, spec: dict[str, Any]) -> float:
    """A parameter's learning-rate factor: small where many weights' updates add up in an output."""
    if name.startswith("projection"):
        return 1.0
    if name == "readout.weight":
        return 0.5 / spec["views"] if spec["architecture"] == "qsp-kan" else 0.03
    if name.startswith("core") and spec["architecture"] == "fourier-qnn":
        return 0.3
    return 0.03 if name.startswith("shortcut") else 0.05


def _rate_multiple(name: str, recipe: Recipe) -> float:
    if recipe.network["form"] == "wide":
        return _wide_rate_multiple(name, recipe.network)
    if recipe.network["form"] != "dressed":
        return 1.0
    if name.endswith("log_variance"):
        return 5.0
    # A step in every angle of a polynomial moves it much further than a step in a weight would.
    if name.endswith(".angles"):
        return 0.3 if name.startswith("curves") else 0.15
    return 1.0
