"""A recipe followed in a bare loop."""

import copy

import torch

from qtorch.training.defaults import (
    build_network,
    initialise,
    lr_factor,
    make_optimizer,
    plan,
    training_loss,
)
from qtorch.training.model_options import ModelOptions


def prepared(x, y, **options):
    classes = None if y.is_floating_point() else int(y.max()) + 1
    recipe = plan(ModelOptions(**options), x, y, classes)
    network = build_network(recipe.network)
    initialise(network, x, y)
    return network, recipe


def trained(x, y, validation=None, **options):
    """The weights of the epoch with the lowest validation error, or else of the last."""
    network, recipe = prepared(x, y, **options)
    optimizer = make_optimizer(network, recipe)
    peaks = [group["lr"] for group in optimizer.param_groups]
    lowest, best = torch.inf, network
    for epoch in range(recipe.max_epochs):
        network.train()
        batches = torch.randperm(len(x)).split(recipe.batch_size)
        for step, rows in enumerate(batches):
            progress = (epoch + (step + 0.5) / len(batches)) / recipe.max_epochs
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * lr_factor(recipe, progress)
            optimizer.zero_grad()
            training_loss(network, x[rows], y[rows], recipe).backward()
            optimizer.step()
        if validation:
            error = (network.eval()(validation[0]) - validation[1]).square().mean().item()
            if error < lowest:
                lowest, best = error, copy.deepcopy(network)
    return best.eval().requires_grad_(False)
