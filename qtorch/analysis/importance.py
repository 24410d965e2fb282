"""How much each feature matters to a model."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes

from qtorch.analysis.drawing import axes, label, name_ticks, shortened
from qtorch.analysis.models import MAX_ROWS, ModelAndRows, ModelLike, RowsLike, exact_evaluation
from qtorch.checks import check_count

#: Each feature costs one pass of the model, so wide tables use fewer rows.
_VALUES_IN_ALL = 2**27
_MIN_ROWS = 64


def feature_importance(
    model: ModelLike,
    x: RowsLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    seed: int = 0,
) -> dict[str, float]:
    r"""Each feature's share of the variation in a model's outputs. The shares add up to 1.

    $$I_i \propto \mathrm{E}\,\lVert f(x) - f(x \text{ with another } x_i)\rVert^2$$

    For independent features this is Sobol's total effect, and for a sum of activations it is each
    one's share of the variance. It is estimated from up to 2,048 rows, needs no targets, and works
    for any model. The inputs that a checkpoint makes from one text column move together.

    Args:
        model: A layer, any torch model of `(rows, features)`, or a loaded checkpoint.
        x: Example inputs. By default a checkpoint's training rows, or uniform ones for a layer.
        feature_names: By default, the columns of `x` or of the checkpoint.
        seed: The seed of the shuffles.

    Examples:
        >>> model = torch.nn.Linear(2, 1)
        >>> model.weight.data = torch.tensor([[3.0, 0.0]])
        >>> feature_importance(model, torch.rand(100, 2), feature_names=["age", "noise"])
        {'age': 1.0, 'noise': 0.0}
    """
    data = ModelAndRows.of(model, x, feature_names)
    columns: dict[str, list[int]] = {}
    for index, column in enumerate(data.columns):
        columns.setdefault(column, []).append(index)
    changes = permutation_effects(data, list(columns.values()), seed)
    total = sum(changes) or 1.0
    return {column: change / total for column, change in zip(columns, changes, strict=True)}


@torch.no_grad()
def permutation_effects(data: ModelAndRows, groups: list[list[int]], seed: int) -> list[float]:
    """The mean squared change in the outputs when each group of inputs comes from another row."""
    table, shuffled = data.table(), np.random.default_rng(seed).permutation
    count = int(np.clip(_VALUES_IN_ALL // table.shape[1] // len(groups), _MIN_ROWS, MAX_ROWS))
    rows, donors = (table[shuffled(np.resize(shuffled(len(table)), count))] for _ in range(2))
    changes = []
    with exact_evaluation(data.network):
        before = data.network(rows.clone()).double()
        for indices in groups:
            mixed = rows.clone()
            mixed[:, indices] = donors[:, indices]
            changes.append(float((data.network(mixed) - before).square().mean()))
    return changes


def plot_importance(
    model: ModelLike,
    x: RowsLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    max_features: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw `feature_importance` as bars, the largest first.

    Args:
        model: A layer, any torch model of `(rows, features)`, or a loaded checkpoint.
        x: Example inputs, as for `feature_importance`.
        feature_names: By default, the columns of `x` or of the checkpoint.
        max_features: Further features share one grey bar.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> from qtorch import QSPKAN
        >>> ax = plot_importance(QSPKAN([2, 3, 1]), feature_names=["dose", "age"])
    """
    most = check_count("max_features", max_features)
    shares = feature_importance(model, x, feature_names=feature_names)
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    bars, rest = ranked[:most], ranked[most:]
    colours = ["C0"] * len(bars)
    if rest:
        bars.append((f"the other {len(rest):,}", sum(share for _, share in rest)))
        colours.append("0.7")
    names, sizes = zip(*bars, strict=True)
    ax = axes(ax, (4.5 + 0.075 * max(len(shortened(n)) for n in names), 1.1 + 0.24 * len(bars)))
    ax.barh(range(len(bars)), sizes, color=colours)
    name_ticks(ax.yaxis, names, len(bars))
    ax.set_ylim(len(bars) - 0.4, -0.6)
    return label(ax, "share of the output's variation", "")
