"""The activations of QSP layers, as curves and as NumPy polynomials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from numpy.polynomial import Chebyshev

from qtorch.analysis.drawing import (
    INNER_CURVES_NOTE,
    Numbers,
    axes,
    label,
    largest,
    legend,
    shortened,
)
from qtorch.analysis.models import ModelAndRows, ModelLike, RowsLike, check_index
from qtorch.analysis.snapshots import LayerSnapshot, snapshots
from qtorch.checks import check_choice, check_count

_MAX_IN_LEGEND = 10


@dataclass(frozen=True, repr=False, eq=False)
class Activation:
    """One QSP circuit's function. Call it on values of its layer's input.

    Attributes:
        layer: Which of the model's QSP layers, from 0.
        index: Which of that layer's circuits: its feature, slot or edge.
        source: The layer's input that it reads.
        target: The layer's output that a per-edge activation adds to, and otherwise None.

    Examples:
        >>> from qtorch import QSPKANLayer
        >>> activations(QSPKANLayer(2, 3, mixing="edge"))[0][5]
        Activation(layer=0, index=5, of 'x1', target=2)
    """

    layer: int
    index: int
    source: int
    target: int | None
    _snapshot: LayerSnapshot

    @property
    def name(self) -> str:
        """The name of its input: a feature's, or `h2.0` for input 0 of layer 2."""
        return self._snapshot.names[self.source]

    @property
    def polynomial(self) -> Chebyshev:
        """The activation as a polynomial in the squashed input, on [-1, 1]."""
        return Chebyshev(self._snapshot.series[self.index])

    def __call__(self, inputs: Numbers) -> np.ndarray:
        return self.polynomial(self._snapshot.squashed(inputs).numpy())

    def curve(self, points: int = 201) -> tuple[np.ndarray, np.ndarray]:
        """`(x, y)` at `points` steps over the range of the rows, with x in the user's units."""
        return self._snapshot.curve(self.index, check_count("points", points, minimum=2))

    def __repr__(self) -> str:
        target = "" if self.target is None else f", target={self.target}"
        return f"Activation(layer={self.layer}, index={self.index}, of {self.name!r}{target})"


def _activation(layer: LayerSnapshot, index: int) -> Activation:
    row, source = divmod(index, len(layer.names))
    return Activation(layer.position, index, source, row if layer.per_edge else None, layer)


def activations(
    model: ModelLike, x: RowsLike | None = None, *, feature_names: Sequence[str] | None = None
) -> list[list[Activation]]:
    """Every activation of every QSP layer in a model: one list a layer, in the order they run.

    The results are a snapshot, in float64 and exact whatever the model's backend.

    Args:
        model: A QSP layer, a model that holds some, or a loaded checkpoint.
        x: Example inputs, which set each curve's range. By default a checkpoint's training rows;
            otherwise curves span the range in which their layer responds.
        feature_names: By default, the columns of `x` or of the checkpoint.

    Examples:
        >>> from qtorch import QSPActivation
        >>> cube = activations(QSPActivation.from_function(lambda x: x**3 / 2, 3))[0][0]
        >>> abs(cube.polynomial.convert(kind=np.polynomial.Polynomial).coef).round(4)
        array([0. , 0. , 0. , 0.5])
    """
    layers = snapshots(ModelAndRows.of(model, x, feature_names))[0]
    return [[_activation(layer, index) for index in range(len(layer.series))] for layer in layers]


def plot_activations(
    model: ModelLike,
    x: RowsLike | None = None,
    *,
    layer: int = 0,
    feature: int | str | None = None,
    feature_names: Sequence[str] | None = None,
    max_curves: int = 32,
    ax: Axes | None = None,
) -> Axes:
    """Draw one layer's activations together.

    They are inner curves: for a column's effect on the prediction use `plot_partial_dependence`.
    Features whose ranges differ widely are each drawn from their lowest to their highest value.

    Args:
        model: A QSP layer, a model that holds some, or a loaded checkpoint.
        x: Example inputs, as for `activations`.
        layer: Which of the model's QSP layers, from 0.
        feature: Only the activations of this input of the layer, by name or number.
        feature_names: By default, the columns of `x` or of the checkpoint.
        max_curves: Of more than this, those that vary most are drawn, and the title says so.
        ax: Where to draw. By default, on a new figure.

    Examples:
        >>> from qtorch import QSPKAN
        >>> ax = plot_activations(QSPKAN([2, 3, 1]), feature_names=["dose", "age"], feature="age")
    """
    data = ModelAndRows.of(model, x, feature_names)
    layers = snapshots(data)[0]
    snapshot = layers[check_index("layer", layer, len(layers))]
    indices, width = np.arange(len(snapshot.series)), len(snapshot.names)
    if isinstance(feature, str):
        check_choice("feature", feature, snapshot.names)
        feature = snapshot.names.index(feature)
    if feature is not None:
        indices = indices[check_index("feature", feature, width) :: width]
    variation = np.linalg.norm(snapshot.series[indices, 1:], axis=1)
    kept = indices[largest(variation, check_count("max_curves", max_curves))]
    chosen = [_activation(snapshot, index) for index in kept.tolist()]
    curves = [activation.curve() for activation in chosen]
    lows, highs = np.array([(steps[0], steps[-1]) for steps, _ in curves]).T
    similar_ranges = np.median(highs - lows) * 2 >= highs.max() - lows.min()

    few = len(chosen) <= _MAX_IN_LEGEND
    beside = ax is None and few and len(chosen) > 4
    ax, lines = axes(ax, (7.3 if beside else 5.5, 3.6)), []
    for steps, values in curves:
        steps = steps if similar_ranges else np.linspace(0, 1, len(steps))
        lines += ax.plot(steps, values, linewidth=1.5 if few else 0.8)
    if few and len(chosen) > 1:
        legend(ax, lines, (_caption(activation, snapshot) for activation in chosen), beside)
    titles = [] if model is data.network else [INNER_CURVES_NOTE]
    if len(kept) < len(indices):
        titles.append(f"the {len(kept)} of {len(indices):,} that vary most")
    if titles:
        ax.set_title("\n".join(titles), size="medium")
    if len({activation.name for activation in chosen}) == 1:
        return label(ax, chosen[0].name, "activation")
    return label(ax, "input" if similar_ranges else "share of each input's range", "activation")


def _caption(activation: Activation, layer: LayerSnapshot) -> str:
    suffix = f" → {activation.target}" if layer.per_edge else f" (slot {activation.index})"
    return shortened(activation.name, 30) + (suffix if len(layer.series) > len(layer.names) else "")
