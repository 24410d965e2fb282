"""How good a network's outputs are."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional
from torchmetrics import functional as metrics

from qtorch.training.trained import TrainedModel

Scores = dict[str, dict[str, float]]


def scores(outputs: Tensor, y: Tensor) -> dict[str, float]:
    """The loss with R², or for integer class indices `y` the loss with accuracy.

    Examples:
        >>> import torch
        >>> scores(torch.tensor([[0.0], [1.0]]), torch.tensor([[0.0], [2.0]]))
        {'loss': 0.5, 'r2': 0.5}
    """
    outputs = outputs.double()
    if not y.is_floating_point():
        accuracy = metrics.classification.multiclass_accuracy(
            outputs.argmax(-1), y, outputs.shape[-1], average="micro", validate_args=False
        )
        return {"loss": functional.cross_entropy(outputs, y).item(), "accuracy": accuracy.item()}
    y = y.double()
    r2 = metrics.r2_score(outputs, y).item() if len(y) > 1 else math.nan
    return {"loss": functional.mse_loss(outputs, y).item(), "r2": r2}


def scores_in_units(outputs: Tensor, y: Tensor, scales: Sequence[float]) -> dict[str, float]:
    """`scores`, with the errors of a regression in the user's units.

    Args:
        outputs: `(rows, targets)`, standardised, or `(rows, classes)` logits.
        y: The standardised targets or the class indices.
        scales: What each standardised target was divided by.
    """
    found = scores(outputs, y)
    loss = found.pop("loss")
    if not y.is_floating_point():
        return found | {"log_loss": loss}
    scale = outputs.double().new_tensor(list(scales))
    predicted, true = outputs.double() * scale, y.double() * scale
    mse = metrics.mean_squared_error(predicted, true).item()
    mae = metrics.mean_absolute_error(predicted, true).item()
    return found | {"rmse": math.sqrt(mse), "mae": mae, "mse": mse}


def model_scores(model: TrainedModel, outputs: Tensor, y: Tensor, name: str = "model") -> Scores:
    """One row of scores in the user's units, or one for each of several targets."""
    scales = np.atleast_1d(model.codec.target_scale).tolist()
    if len(model.targets) == 1:
        return {name: scores_in_units(outputs, y, scales)}
    return {
        f"{name}: {target}": scores_in_units(outputs[:, [k]], y[:, [k]], [scales[k]])
        for k, target in enumerate(model.targets)
    }
