"""The plot that a run leaves in its folder."""

import warnings
from pathlib import Path

from torch import Tensor

import qtorch
from qtorch.training.tables import atomic_path
from qtorch.training.trained import TrainedModel

_MOST_TARGETS = 3


def draw_run(path: Path, model: TrainedModel, outputs: Tensor, y: Tensor) -> None:
    """Draw the learning curves, and beside them the test rows' predictions against the truth."""
    from matplotlib.figure import Figure

    targets = model.targets[:_MOST_TARGETS]
    figure = Figure(figsize=(4.8 * (1 + len(targets)), 4.2), layout="constrained")
    curves, *panels = figure.subplots(1, 1 + len(targets))
    if model.figures:
        qtorch.analysis.plot_learning_curves(model.history, ax=curves)
    true, predicted = model.in_units(y), model.in_units(outputs)
    for k, (name, ax) in enumerate(zip(targets, panels, strict=True)):
        if model.classes:
            qtorch.analysis.plot_confusion(true, predicted, classes=model.classes, name=name, ax=ax)
        else:
            qtorch.analysis.plot_predictions(true[:, k], predicted[:, k], name=name, ax=ax)
    with atomic_path(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(temporary, format="png", dpi=100)
