"""The rules that choose how a network is trained on a table."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from qtorch.training.defaults.shapes import choose_network
from qtorch.training.errors import UsageError
from qtorch.training.model_options import ModelOptions

_LARGEST_BATCH = 1024
_FULL_RATE = 0.03
_NEW_ROWS_STEPS, _NEW_ROWS_RATE = 400, 0.1
_FINE_TUNING_SHARE = 0.1


@dataclass(frozen=True)
class Recipe:
    """Everything that was chosen for a run, as plain data.

    Attributes:
        network: What `build_network` takes.
        learning_rate: The schedule's peak. Groups of parameters take fixed multiples of it.
        weight_decay: AdamW's decay of matrices and angles.
        batch_size: The rows in each step.
        max_epochs: The length of the schedule.
        patience: Epochs without a lower validation loss after which to stop, or None.
        warm_up: The share of the run over which the learning rate rises.
        complexity_cost: What one nat of a `HybridNetwork`'s divergence adds to the loss of a row.
        complexity_steps: The steps over which that cost rises from zero.
        label_smoothing: The share of each label that is spread over all classes.
    """

    network: dict[str, Any]
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_epochs: int
    patience: int | None
    warm_up: float
    complexity_cost: float = 0.0
    complexity_steps: int = 1
    label_smoothing: float = 0.0


def plan(options: ModelOptions, x: Tensor, y: Tensor, classes: int | None) -> Recipe:
    """Choose whatever `options` leaves open, from the encoded training rows alone.

    Args:
        options: What the user chose.
        x: `(rows, features)`.
        y: `(rows, targets)` standardised targets, or `(rows,)` class indices.
        classes: How many classes there are, or None for regression.

    Examples:
        >>> import torch
        >>> recipe = plan(ModelOptions(), torch.randn(1500, 8), torch.randn(1500, 1), None)
        >>> recipe.network["hidden"], recipe.batch_size
        ([64, 64], 250)
    """
    _check_ranges(options)
    if classes and options.solver == "lm":
        raise UsageError(
            "`solver=lm` fits numbers by least squares, but the target holds classes. "
            "Leave the option out, or pass `task=regression` if they are numbers."
        )
    rows = len(x)
    network = choose_network(options, x, classes or y.shape[1], bool(classes))
    warm_up, decay, smoothing = 0.0, 0.0, 0.0
    if options.bare:
        batch_size, steps, rate = min(rows, _LARGEST_BATCH), 400, 0.1
    elif network["form"] == "wide":
        # The closed-form start is nearly optimal, so small tables get few steps and a low rate.
        batch_size, steps, warm_up = _batch_size(rows, 256), _refining_steps(rows), 0.15
        rate = round(min(max(rows / 150_000, 0.01 if classes else 0.003), _FULL_RATE), 4)
    else:
        batch_size, steps, warm_up = _batch_size(rows, 128), _steps(rows), 0.05
        rate = round(min(max(0.0005 * math.sqrt(rows), 0.008), 0.02), 4) if classes else 0.012
        decay = min(0.3, 50 / rows) if network["form"] == "plain" else 0.0
        # On few rows a network grows overconfident, and its mistakes then dominate the log loss.
        smoothing = min(0.1, 20 / rows) if classes else 0.0
    batch_size = min(options.batch_size or batch_size, rows)
    return Recipe(
        network=network,
        learning_rate=options.learning_rate or rate,
        weight_decay=decay if options.weight_decay is None else options.weight_decay,
        batch_size=batch_size,
        max_epochs=math.ceil(steps / math.ceil(rows / batch_size)),
        patience=options.patience,
        warm_up=warm_up,
        label_smoothing=smoothing,
    )


def for_fine_tuning(recipe: Recipe) -> Recipe:
    """The recipe with a lower learning rate, since the weights are already trained."""
    return replace(recipe, learning_rate=recipe.learning_rate * _FINE_TUNING_SHARE)


def for_new_rows(recipe: Recipe, rows: int, excess_loss: float) -> Recipe:
    """The recipe for fine-tuning on other rows, with a rate that suits what is left to learn.

    Adam's steps are as large as the rate, however small the errors. The outputs have to move by
    about the square root of `excess_loss`: the loss on these rows minus the earlier run's loss.
    """
    full_rate, epochs = recipe.learning_rate, recipe.max_epochs
    if recipe.network["form"] == "wide":  # This form's schedule only refines a closed-form start.
        steps = max(_refining_steps(rows), _NEW_ROWS_STEPS)
        full_rate, epochs = _NEW_ROWS_RATE, math.ceil(steps / math.ceil(rows / recipe.batch_size))
    needed = full_rate * math.sqrt(min(max(0.0, excess_loss), 1))
    rate = max(float(f"{needed:.2g}"), for_fine_tuning(recipe).learning_rate)
    return replace(recipe, learning_rate=rate, max_epochs=epochs)


def _batch_size(rows: int, usual: int) -> int:
    """About `usual` rows, more on large tables, and such that the last batch is not a small one."""
    largest = min(max(usual, 2.5 * math.sqrt(rows)), _LARGEST_BATCH)
    return math.ceil(rows / math.ceil(rows / largest))


def _refining_steps(rows: int) -> int:
    return round(min(max(rows**0.75 / 2, 30), 2000))


def _steps(rows: int) -> int:
    """The number of steps: a cube root of the rows, so that a large table takes few epochs."""
    return round(min(max(170 * rows ** (1 / 3), 800), 6000))


def _check_ranges(options: ModelOptions) -> None:
    for name in ("degree", "repeats", "depth", "groups", "views", "batch_size", "learning_rate"):
        value = getattr(options, name)
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"`{name}={value}` must be above 0. Leave it out to be chosen.")
    for name, limit in [("dropout", 1), ("weight_decay", math.inf), ("patience", math.inf)]:
        value = getattr(options, name)
        if value is not None and not 0 <= value < limit:
            bounds = "at least 0" + (f" and below {limit}" if limit < math.inf else "")
            raise UsageError(f"`{name}={value}` must be {bounds}. Leave it out to be chosen.")
