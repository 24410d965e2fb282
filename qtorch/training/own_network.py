"""A user's own network: building it, its plain recipe, and the shape of its outputs."""

import copy
import inspect
import math
import pkgutil
import random
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.checkpointing import keeping_random_state
from qtorch.training.defaults import Recipe
from qtorch.training.errors import UsageError
from qtorch.training.model_options import ModelOptions
from qtorch.training.options import TUNING

#: A module, a class or function that builds one, or the dotted name of such a builder.
NetworkLike = nn.Module | Callable[..., nn.Module] | str
#: The value of `recipe.network["form"]` for a user's network.
OWN = "own"
PLAIN_RECIPE = Recipe(
    network={"form": OWN},
    learning_rate=0.01,
    weight_decay=0.0,
    batch_size=64,
    max_epochs=100,
    patience=None,
    warm_up=0.05,
    complexity_cost=0.0,
    complexity_steps=1,
)
_STEPS = 2000
_LEAST_PROBABILITY = 1e-30
#: Prefixes of the `grad_fn` names of operations that only reshape, index or cast.
_RESHAPING = ("Squeeze", "Unsqueeze", "View", "Reshape", "Select", "Slice", "ToCopy")


def name_of(network: NetworkLike) -> str:
    """The dotted name by which messages and checkpoints refer to a network."""
    if isinstance(network, str):
        return network
    named = network if hasattr(network, "__qualname__") else type(network)
    return f"{named.__module__}.{named.__qualname__}"


def plan_own(
    network: NetworkLike, options: ModelOptions, x: Tensor, outputs: int, classes: bool, seed: int
) -> Recipe:
    """The recipe for a network about which nothing is known but its constructor's arguments."""
    for name, value in asdict(options).items():
        allowed = name in (*TUNING, "network", "network_args")
        if not allowed and value != getattr(ModelOptions, name):
            raise UsageError(
                f"`model.{name}` shapes the built-in networks. Leave it out, or give it to your "
                f"own as `model.network.{name}`."
            )
    arguments = dict(options.network_args or {})
    if not isinstance(network, nn.Module):
        taken = inspect.signature(_builder(network)).parameters
        sizes = {"in_features": x.shape[-1], "out_features": outputs}
        arguments = {name: size for name, size in sizes.items() if name in taken} | arguments
    spec = {"form": OWN, "architecture": name_of(network), "arguments": arguments}
    batch_size = options.batch_size or round(min(max(32, math.sqrt(len(x))), 512))
    epochs = math.ceil(_STEPS / math.ceil(len(x) / max(batch_size, 1)))
    return replace(
        PLAIN_RECIPE,
        network=spec | {"outputs": outputs, "classes": classes, "seed": seed},
        batch_size=batch_size,
        max_epochs=min(max(epochs, 10), 300),
    )


def build_own(network: NetworkLike | None, spec: dict[str, Any]) -> nn.Module:
    """A copy of a module, or a new one. `spec` gives arguments; its name is never imported."""
    if network is None:
        raise UsageError(
            f"This checkpoint holds the weights of {spec['architecture']!r}, and a checkpoint "
            "imports nothing. If you trust that class, name it again with `network`."
        )
    if isinstance(network, nn.Module):
        return copy.deepcopy(network)
    builder, name = _builder(network), name_of(network)
    try:
        inspect.signature(builder).bind(**spec["arguments"])
    except TypeError as error:
        raise UsageError(
            f"{name}{inspect.signature(builder)} cannot be built: {error}. Give each argument "
            "as `model.network.NAME`."
        ) from None
    # Seed the constructor, so that random values outside the state dict are the same on loading.
    with keeping_random_state():
        for start in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            start(spec["seed"])
        built = builder(**spec["arguments"])
    if not isinstance(built, nn.Module) or not list(built.parameters()):
        raise UsageError(f"`network={name}` must give an nn.Module that has parameters.")
    return built


def gives_probabilities(outputs: Tensor, classes: bool) -> bool:
    """Whether a classifier ends in a softmax or sigmoid. A bounded regressor is refused."""
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    last = "" if step is None else step.name().partition("Backward")[0].lower()
    if last in ("sigmoid", "softmax", "relu", "softplus", "tanh") and not classes:
        raise UsageError(
            f"The network ends in a {last}, but must return standardised targets, of any sign "
            "and size. Leave it out."
        )
    return last in ("sigmoid", "softmax")


def as_rows(
    outputs: object, rows: int, width: int | None, classes: bool, probabilities: bool = False
) -> Tensor:
    """A network's outputs as `(rows, width)`. One logit may stand for the second of two classes.

    Examples:
        >>> as_rows(torch.tensor([0.5, 2.0]), 2, 2, classes=True).tolist()
        [[0.0, 0.5], [0.0, 2.0]]
    """
    if isinstance(outputs, Tensor) and outputs.dim() and outputs.shape[0] == rows:
        flat = outputs.reshape(rows, -1)
    elif isinstance(outputs, Tensor) and rows == 1:  # The network squeezed its only row away.
        flat = outputs.reshape(1, -1)
    else:
        flat = None
    if flat is not None and classes and flat.shape[1] == 1:
        flat = torch.cat([1 - flat if probabilities else torch.zeros_like(flat), flat], 1)
    if flat is not None and probabilities:
        flat = flat.clamp_min(_LEAST_PROBABILITY).log()
    if flat is None or width not in (None, flat.shape[1]):
        got = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        each = "one logit for each class" if classes else "one value for each target"
        raise UsageError(
            f"For {rows} rows the network returned {got}. It must return a tensor of shape "
            f"({rows}, {width or 'classes'}): {each}."
        )
    return flat


def _builder(network: Callable[..., nn.Module] | str) -> Callable[..., nn.Module]:
    try:
        found = pkgutil.resolve_name(network) if isinstance(network, str) else network
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"`network={network}` cannot be imported: {error}. For the class Net in the file "
            "models.py of the current folder, give `network=models.Net`."
        ) from error
    if not callable(found):
        raise UsageError(f"`network={network}` is no class. Name one, such as {network}.Net.")
    return found
