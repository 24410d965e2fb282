"""Pictures of a training run and of its predictions, from a loaded checkpoint or from arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from pandas import isna

from qtorch.analysis.drawing import GREY, as_array, axes, label, legend, name_ticks, whole_ticks
from qtorch.checks import check_choice

_PARTS = {"train": "training", "val": "validation"}
_METRIC_NAMES = {"r2": "R²", "rmse": "RMSE", "mae": "MAE"}
#: More points than this are drawn as a density, which takes the same time for any number.
_MAX_POINTS = 5000
_MAX_NUMBERED_CLASSES = 20
_MAX_CLASSES = 2000


def plot_learning_curves(
    history: Any, metric: str = "loss", *, kept: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a metric on the training and the validation rows, epoch by epoch.

    Args:
        history: A loaded checkpoint, or a table or mapping with columns such as `epoch`,
            `train_loss` and `val_loss`, as in a run's metrics.csv.
        metric: What follows `train_` or `val_` in the columns to draw.
        kept: The epoch to mark as kept. By default, the one whose weights a checkpoint holds.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> plot_learning_curves({"train_loss": [3, 2, 1], "val_loss": [3, 2, 2]}).get_ylabel()
        'loss'
    """
    table = getattr(history, "history", history)
    if not hasattr(table, "keys"):
        raise TypeError(
            f"history is a {type(history).__name__}, but must be a loaded checkpoint or a table. "
            "Pass qtorch.training.load(path), or {'train_loss': [...]}."
        )
    columns = [str(column).partition("_") for column in table]
    metrics = sorted({name for part, _, name in columns if part in _PARTS})
    if not metrics:
        raise ValueError("The history has no column such as train_loss or val_loss to draw.")
    check_choice("metric", metric, metrics)
    ax = axes(ax)
    lines, drawn = [], []
    for colour, (part, name) in enumerate(_PARTS.items()):
        if f"{part}_{metric}" in table:
            values = as_array(table[f"{part}_{metric}"]).astype(float)
            epochs = as_array(table["epoch"]) if "epoch" in table else np.arange(len(values)) + 1
            known = np.isfinite(values)
            style = f"C{colour}{'o' if known.sum() < 20 else ''}-"
            lines += ax.plot(epochs[known], values[known], style, label=name, markersize=4)
            drawn += values[known].tolist()
    if kept is None and hasattr(history, "network"):
        kept = history.epochs
    if kept is not None:
        lines.append(ax.axvline(kept, color=GREY, ls="--", lw=1, label=f"kept: epoch {kept:,}"))
    if metric not in ("r2", "accuracy") and drawn and 0 < 10 * min(drawn) < max(drawn):
        ax.set_yscale("log")
    whole_ticks(ax.xaxis)
    legend(ax, lines, [line.get_label() for line in lines])
    return label(ax, "epoch", _METRIC_NAMES.get(metric, metric))


def plot_predictions(
    true: Any, predicted: Any = None, *, name: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a regression's predictions against the truth, with R² and the RMSE in the title.

    Args:
        true: The true values, or a loaded checkpoint.
        predicted: The predictions. After a checkpoint, a table or file that holds the target;
            by default the test rows of its run.
        name: The target's name. It chooses among the targets of a checkpoint.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> plot_predictions([1, 2, 3], [1, 2, 4], name="price").get_title()
        'R² = 0.500, RMSE = 0.577'
    """
    if hasattr(true, "network"):
        if true.classes:
            raise ValueError("This checkpoint is a classifier. Use plot_confusion.")
        name = true.targets[0] if name is None else name
        check_choice("name", name, true.targets)
        column = true.targets.index(name)
        true, predicted = (v.reshape(len(v), -1)[:, column] for v in _compare(true, predicted))
    name = _column_name(true, name, "value")
    truth, guess = (values.astype(float) for values in _paired(true, predicted))
    known = np.isfinite(truth) & np.isfinite(guess)
    if not known.any():
        raise ValueError("No row has both a finite true value and a finite prediction to draw.")
    truth, guess = truth[known], guess[known]
    low, high = min(truth.min(), guess.min()), max(truth.max(), guess.max())
    margin = 0.04 * (high - low or abs(high) or 1)
    span = (low - margin, high + margin)

    ax = axes(ax, (4.4, 4.2))
    if len(truth) > _MAX_POINTS:
        ax.hexbin(truth, guess, gridsize=60, extent=span * 2, bins="log", mincnt=1, linewidths=0.2)
    else:
        ax.scatter(truth, guess, s=14, alpha=0.7 if len(truth) < 500 else 0.3, linewidths=0)
    ax.plot(span, span, color=GREY, linewidth=1, linestyle="--")
    error, variance = np.mean((guess - truth) ** 2), truth.var()
    scores = [f"R² = {1 - error / variance:.3f}"] if variance else []
    scores.append(f"RMSE = {np.sqrt(error):.3g}")
    if not known.all():
        scores.append(f"{np.sum(~known):,} not finite")
    ax.set(xlim=span, ylim=span, aspect="equal")
    ax.set_title(", ".join(scores), fontsize="medium")
    return label(ax, f"true {name}", f"predicted {name}")


def plot_confusion(
    true: Any,
    predicted: Any = None,
    *,
    classes: Sequence[object] | None = None,
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often each class is taken for each other, with the accuracy in the title.

    Args:
        true: The true labels, or a loaded checkpoint.
        predicted: The predicted labels. After a checkpoint, a table or file that holds the target;
            by default the test rows of its run.
        classes: The labels in the order to show them. Whole numbers that are not among them are
            read as positions in this list.
        name: The target's name.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> plot_confusion(["cat", "dog", "dog"], ["cat", "dog", "cat"]).get_title()
        'accuracy 66.7%'
    """
    from sklearn.metrics import ConfusionMatrixDisplay

    if hasattr(true, "network"):
        if not true.classes:
            raise ValueError("This checkpoint is a regression. Use plot_predictions.")
        classes, name = true.classes if classes is None else classes, name or true.targets[0]
        true, predicted = _compare(true, predicted)
    name = _column_name(true, name, "class")
    labels, counts = _confusion(*_paired(true, predicted), classes)

    side = min(3.4 + 0.2 * len(labels), 9)
    ax = axes(ax, (side + 0.3, side))
    # Equal counts would span no colours, and leave white numbers on white.
    colours: dict[str, Any] = {"cmap": "Blues", "vmin": counts.min() if np.ptp(counts) else 0}
    if len(labels) > _MAX_NUMBERED_CLASSES:
        ax.imshow(counts, **colours)  # The display would make a tick for each of them.
    else:
        font = {"size": min(10, 400 / len(labels) / max(len(str(counts.max())), 3))}
        display = ConfusionMatrixDisplay(counts)
        display.plot(ax=ax, values_format="d", colorbar=False, im_kw=colours, text_kw=font)
    crowded = len(labels) * max(len(str(text)) for text in labels) > 30
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    name_ticks(ax.xaxis, labels, 30, **slant)
    name_ticks(ax.yaxis, labels, 30)
    ax.set_title(f"accuracy {counts.trace() / counts.sum():.1%}", fontsize="medium")
    return label(ax, f"predicted {name}", f"true {name}")


def _compare(model: Any, table: Any) -> tuple[np.ndarray, np.ndarray]:
    from qtorch.analysis.models import exact_evaluation  # Plots of arrays need no PennyLane.

    with exact_evaluation(model.network):
        true, predicted = model.compare(table)
    return as_array(true), as_array(predicted)


def _column_name(column: object, given: str | None, fallback: str) -> str:
    own = getattr(column, "name", None)
    if given is not None:
        return given
    return own if isinstance(own, str) else fallback


def _paired(true: object, predicted: object) -> tuple[np.ndarray, np.ndarray]:
    truth, guess = as_array(true), as_array(predicted)
    columns = all(values.ndim and values.size == len(values) for values in (truth, guess))
    if not columns or len(truth) != len(guess) or not len(truth):
        raise ValueError(
            f"true has shape {truth.shape} and predicted has shape {guess.shape}, but each must "
            "hold one value a row, for the same rows. Pass one target at a time, and labels "
            "rather than probabilities."
        )
    return truth.ravel(), guess.ravel()


def _confusion(
    truth: np.ndarray, guess: np.ndarray, classes: Sequence[object] | None
) -> tuple[list[object], np.ndarray]:
    """The labels and their counts. Unlike scikit-learn's, it takes labels of mixed types."""
    values = [*truth.tolist(), *guess.tolist()]
    seen, labels = set(values), [] if classes is None else list(classes)
    if any(map(isna, seen)):
        raise ValueError("Some labels are missing. Leave those rows out.")
    if not seen <= set(labels) and seen <= set(range(len(labels))):
        values = [labels[int(position)] for position in values]
    else:
        labels += sorted(seen - set(labels), key=lambda value: (isinstance(value, str), value))
    if len(labels) > _MAX_CLASSES:
        raise ValueError(
            f"There are {len(labels):,} different labels, and at most {_MAX_CLASSES:,} can be "
            "drawn. For a regression use plot_predictions."
        )
    position = {value: index for index, value in enumerate(labels)}
    rows, columns = np.array([position[value] for value in values]).reshape(2, -1)
    counts = np.bincount(rows * len(labels) + columns, minlength=len(labels) ** 2)
    return labels, counts.reshape(len(labels), -1)
