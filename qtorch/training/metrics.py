"""Regression and classification metrics of a network's outputs."""

import math
import statistics
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics.functional.classification import binary_auroc

from qtorch.training.tables.targets import Label
from qtorch.training.trained import TrainedModel

Scores = dict[str, dict[str, float]]
#: More targets than this, such as the pixels of an image, are scored together.
_LISTED_TARGETS = 10


def scores(outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> dict[str, float]:
    """The loss with R², or for integer class indices `y` the loss with accuracy.

    Examples:
        >>> scores(torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [2.0]]))
        {'loss': 0.5, 'r2': 0.5}
    """
    outputs = outputs.double()
    shares = outputs.new_ones(len(y)) if weights is None else weights.double()
    shares = shares / shares.sum()
    if not y.is_floating_point():
        loss = shares @ functional.cross_entropy(outputs, y, reduction="none")
        return {
            "loss": loss.item(),
            "accuracy": (shares @ (outputs.argmax(-1) == y).double()).item(),
        }
    y = y.double().reshape(outputs.shape)
    errors, variances = shares @ (outputs - y).square(), shares @ (y - shares @ y).square()
    r2 = (1 - errors / variances)[(y != y[0]).any(0)].mean()  # R² is undefined for a constant.
    return {"loss": errors.mean().item(), "r2": r2.item()}


def model_scores(model: TrainedModel, outputs: Tensor, y: Tensor, name: str = "model") -> Scores:
    """One row of scores in the user's units, or one for each of several targets."""
    if model.classes:
        return {name: _class_scores(outputs.double(), y, model.classes)}
    scale = torch.tensor(model.codec.target_scale)
    predicted, true = outputs.double() * scale, y.double() * scale
    if not 1 < len(scale) <= _LISTED_TARGETS:
        return {name: _errors(predicted, true)}
    return {
        f"{name}: {target}": _errors(predicted[:, [k]], true[:, [k]])
        for k, target in enumerate(model.targets)
    }


def mean_and_spread(runs: Sequence[Scores]) -> tuple[Scores, Scores]:
    """Each score's mean and standard deviation over the runs in which it is defined."""
    means: Scores = {}
    spreads: Scores = {}
    for name, row in runs[0].items():
        found = {s: [run[name][s] for run in runs if math.isfinite(run[name][s])] for s in row}
        means[name] = {s: statistics.mean(v) if v else math.nan for s, v in found.items()}
        spreads[name] = {s: statistics.stdev(v) if v[1:] else math.nan for s, v in found.items()}
    return means, spreads


def _errors(predicted: Tensor, true: Tensor) -> dict[str, float]:
    found, mae = scores(predicted, true), (predicted - true).abs().mean().item()
    return {"r2": found["r2"], "rmse": math.sqrt(found["loss"]), "mae": mae, "mse": found["loss"]}


def _class_scores(logits: Tensor, y: Tensor, classes: list[Label]) -> dict[str, float]:
    """Classification metrics. AUC is the one-vs-rest macro average over the classes present."""
    counts = torch.bincount(y, minlength=len(classes))
    recalls = torch.bincount(y[logits.argmax(-1) == y], minlength=len(classes)) / counts.double()
    probabilities = logits.softmax(-1)
    ranked = [k for k, count in enumerate(counts.tolist()) if 0 < count < len(y)]
    areas = [binary_auroc(probabilities[:, k], y == k, validate_args=False).item() for k in ranked]
    found = scores(logits, y)
    return {
        "auc": statistics.mean(areas) if areas else math.nan,
        "balanced_accuracy": recalls.nanmean().item(),
        "accuracy": found["accuracy"],
        "log_loss": found["loss"],
    } | {f"recall_{label}": r for label, r in zip(classes, recalls.tolist(), strict=True)}
