"""How a model's mean prediction changes with one column, in the user's units."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from torch import Tensor, nn

from qtorch.analysis.drawing import (
    as_array,
    axes,
    label,
    largest,
    legend,
    name_ticks,
    shortened,
    whole_ticks,
)
from qtorch.analysis.models import (
    ModelAndRows,
    RowsLike,
    checked_names,
    exact_evaluation,
    is_checkpoint,
)
from qtorch.checks import check_choice, check_count

_MAX_CLASSES = 10


def partial_dependence(
    model: Any,
    column: str,
    x: RowsLike | None = None,
    *,
    values: Sequence[Any] | None = None,
    points: int = 50,
    feature_names: Sequence[str] | None = None,
) -> pd.DataFrame:
    r"""The mean prediction when every row is given the same value in one column.

    $$\bar f(v) = \frac1n \sum_i f(x_i \text{ with } v \text{ in the column})$$

    The mean is over up to 2,048 rows, on the exact simulator. It describes the model, not a cause:
    where columns are correlated, it includes rows unlike any that the model was trained on.

    Args:
        model: A trained model or loaded checkpoint, or any torch model of `(rows, features)`.
        column: The name of a column of numbers, dates or categories.
        x: The rows. By default a checkpoint's training rows, or uniform ones for a layer.
        values: The values to try, written as in the table. By default every category, or values
            from the rows, without the outermost 1% at each end.
        points: The most numbers or dates to take from the rows.
        feature_names: For a torch model. By default, the columns of `x`.

    Returns:
        One row for each value. A trained model gives the columns of `predict` that hold numbers:
        predictions in the table's units, or the probability of each class.

    Examples:
        >>> model = torch.nn.Linear(2, 1, bias=False)
        >>> model.weight.data = torch.tensor([[3.0, 1.0]])
        >>> rows = pd.DataFrame({"dose": [0, 1], "age": [20, 40]})
        >>> partial_dependence(model, "dose", rows)["y"].to_dict()
        {0.0: 30.0, 1.0: 33.0}
    """
    trained = is_checkpoint(model)
    if trained and isinstance(x, np.ndarray):
        x = model.encode(x)
    data = ModelAndRows.of(model, x, None if trained else feature_names)
    rows = data.table()
    check_choice("column", column, list(dict.fromkeys(data.columns)))
    own = [index for index, name in enumerate(data.columns) if name == column]
    # A model of arrays has no encoder for each of its features.
    encoder = {each.name: each for each in model.codec.encoders}.get(column) if trained else None
    if values is None and encoder and encoder.kind == "category":
        grid = pd.Index(encoder.labels)
    elif values is None:
        feature = model.codec.features[own[0]] if trained else None
        grid = _grid(data, own[0], feature, check_count("points", points, minimum=2))
    elif np.ndim(values) == 1 and len(values):
        grid = pd.Index(values)
    else:
        raise ValueError(f"values={values!r} must be a list of the column's values to try.")
    if encoder:
        settings = _encoded(model, column, grid)[:, own]
    elif trained:
        arrays = np.outer(grid, np.ones(rows.shape[1])).reshape(-1, *model.codec.shape)
        settings = model.encode(arrays)[:, own]
    else:
        settings = torch.tensor(grid.to_numpy(float))
    means = []
    with exact_evaluation(data.network), torch.no_grad():
        for setting in settings.to(rows):
            changed = rows.clone()
            changed[:, own] = setting
            means.append(_mean_prediction(model, changed))
    return pd.DataFrame(means, index=grid.rename(column))


def _grid(data: ModelAndRows, index: int, feature: Any, points: int) -> pd.Index:
    """A grid of values that occur in the rows, so that whole numbers stay whole."""
    assert data.unscaled is not None
    cells = data.unscaled[:, index]
    if feature and (feature.center, feature.scale) != (0, 1):
        # Scaling back from float32 leaves noise in the seventh digit.
        cells = cells.round(5 - int(np.floor(np.log10(feature.scale)))) + 0.0
    levels = np.unique(cells)
    trimmed = len(levels) // 100
    places = np.linspace(trimmed, len(levels) - 1 - trimmed, min(points, len(levels)))
    grid = np.unique(levels[places.round().astype(int)])
    if feature and feature.kind == "date":
        return pd.Index((grid * 86400).round().astype("datetime64[s]"))
    return pd.Index(grid)


def _encoded(model: Any, column: str, grid: pd.Index) -> Tensor:
    """The network's inputs for rows that have these values and are otherwise empty."""
    empty = {encoder.name: np.nan for encoder in model.codec.encoders}
    with warnings.catch_warnings():
        # An unseen category or a value out of range is still reported.
        warnings.filterwarnings("ignore", "Imputed ")
        return model.encode(pd.DataFrame(empty | {column: grid}))


def _mean_prediction(model: Any, rows: Tensor) -> pd.Series:
    if isinstance(model, nn.Module):
        means = as_array(model(rows)).reshape(len(rows), -1).mean(0)
        return pd.Series(means, checked_names("outputs", None, len(means), "y"))
    predictions = model.codec.decode(as_array(model.outputs(rows)))
    if model.classes:  # The first column holds the predicted label, and the rest probabilities.
        predictions = predictions.iloc[:, 1:]
    return predictions.mean(skipna=False)


def plot_partial_dependence(
    model: Any,
    column: str,
    x: RowsLike | None = None,
    *,
    name: object = None,
    values: Sequence[Any] | None = None,
    points: int = 50,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `partial_dependence`. Its dots lie closer together where the rows do.

    Args:
        model: A trained model or loaded checkpoint, or any torch model of `(rows, features)`.
        column: The name of a column of numbers, dates or categories.
        x: The rows, as for `partial_dependence`.
        name: The target or class to draw. By default the first target, the second of two classes,
            or the ten classes that vary most.
        values: The values to try.
        points: The most numbers or dates to take from the rows.
        feature_names: For a torch model. By default, the columns of `x`.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> from qtorch import QSPKAN
        >>> ax = plot_partial_dependence(QSPKAN([2, 3, 1]), "age", feature_names=["dose", "age"])
    """
    means = partial_dependence(
        model, column, x, values=values, points=points, feature_names=feature_names
    )
    trained = not isinstance(model, nn.Module)
    classes = model.classes if trained else None
    names = [str(each) for each in ((classes or model.targets) if trained else means.columns)]
    if name is not None:
        check_choice("name", str(name), names)
        shown = [names.index(str(name))]
    elif classes:
        shown = [1] if len(names) == 2 else largest(means.std().to_numpy(), _MAX_CLASSES)
    else:
        shown = [0]

    continuous = means.index.dtype.kind in "iufM"
    beside = ax is None and len(shown) > 3
    width = 5.5 if continuous else max(5.5, 0.17 * len(means))
    ax = axes(ax, (width + 1.5 if beside else width, 3.6))
    if continuous:
        means = means.sort_index()
        lines = ax.plot(means.index, means.to_numpy()[:, shown], ".-", markersize=5)
    else:
        lines = ax.plot(means.to_numpy()[:, shown], "o")
    _tick(ax, means.index, continuous)
    ax.ticklabel_format(axis="y", useOffset=False)
    if len(shown) > 1:
        legend(ax, lines, [names[index] for index in shown], beside)
        if len(shown) < len(names):
            ax.set_title(
                f"the {len(shown)} of {len(names):,} classes that vary most", size="medium"
            )
        return label(ax, shortened(column), "mean probability")
    measure = "probability of" if classes else "predicted"
    return label(ax, shortened(column), f"mean {measure} {shortened(names[shown[0]], 24)}")


def _tick(ax: Axes, grid: pd.Index, continuous: bool) -> None:
    if not continuous:
        crowded = len(grid) * max(len(str(value)) for value in grid) > 30
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        name_ticks(ax.xaxis, list(grid), 64, **slant)
        ax.set_xlim(-0.5, len(grid) - 0.5)
        ax.grid(axis="x", color="0.9")
    elif grid.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif (grid.dropna() % 1 == 0).all():
        whole_ticks(ax.xaxis)
