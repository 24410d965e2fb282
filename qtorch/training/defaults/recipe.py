"""The rules that choose a network and its training from a table."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from qtorch.training.model_options import ModelOptions


@dataclass(frozen=True)
class Recipe:
    """Everything that was chosen for a run, as plain data."""

    network: dict[str, Any]
    learning_rate: float
    weight_decay: float
    batch_size: int
    max_epochs: int
    patience: int | None


def plan(options: ModelOptions, x: Tensor, y: Tensor, classes: int | None) -> Recipe:
    """Choose whatever `options` leaves open, from the encoded training rows."""
    rows, features = x.shape
    outputs = classes or y.shape[1]
    network: dict[str, Any] = {"architecture": options.architecture}
    if options.architecture == "qsp-kan":
        hidden = 64 if options.solver == "adam" else 2 * features + 1
        network |= {
            "widths": list(options.widths or [features, hidden, outputs]),
            "degree": options.degree or 5,
            "mixing": options.mixing or ("hadamard" if options.solver == "adam" else "edge"),
        }
        if options.solver == "lm":
            network["architecture"] = "bare-qsp-kan"
    else:
        network |= {"features": features, "outputs": outputs}
    batch_size = options.batch_size or min(rows, 256)
    epochs = math.ceil(1500 / math.ceil(rows / batch_size))
    return Recipe(network, options.learning_rate or 0.01, 0.0, batch_size, epochs, options.patience)
