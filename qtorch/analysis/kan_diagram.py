"""A KAN drawn as a network, with each activation's curve on it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from qtorch.analysis.drawing import GREY, INNER_CURVES_NOTE, LITERAL, canvas, shortened
from qtorch.analysis.kan_graph import GraphLayer, kan_graph
from qtorch.analysis.models import ModelAndRows, ModelLike, RowsLike, checked_names
from qtorch.checks import check_count

_ADDS, _SUBTRACTS = "#2166ac", "#d6604d"
#: Sizes in inches on a figure of our own, which are also the units of the axes.
_LAYER, _BOX_WIDTH, _BOX_HEIGHT, _PITCH, _LETTER = 2.9, 0.8, 0.46, 0.54, 0.075


def plot_kan(
    model: ModelLike,
    x: RowsLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    max_nodes: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw a model with QSP layers from left to right, with each activation in a box.

    A box shows its curve over the range that the rows reach, stretched to fill it. Nodes add up
    their lines: blue ones add and red ones subtract. Faint curves and lines matter little. In a
    per-edge network, hidden nodes are drawn with the sign that makes their curves rise. Of a
    wide layer the parts that move the outputs most are shown, with their count below.

    The curves are the network's inner workings. Later layers and paths around them may bend, flip
    or cancel each one, so for a column's effect on the prediction use `plot_partial_dependence`.
    Where features also pass around the first QSP layer, its boxes show what each passes on to the
    second, up to a sign. Other paths around a layer are not drawn.

    Args:
        model: A QSP layer, a model that holds some, or a loaded checkpoint.
        x: Example inputs. By default a checkpoint's training rows, or uniform ones for a bare KAN.
        feature_names: By default, the columns of `x` or of the checkpoint.
        output_names: By default, the checkpoint's targets or classes.
        max_nodes: The most nodes in a column. A layer shows up to twice as many curves.
        ax: Where to draw. By default, on a new figure that grows with the network.

    Examples:
        >>> from qtorch import QSPKAN
        >>> ax = plot_kan(QSPKAN([2, 3, 1], mixing="edge"), feature_names=["dose", "age"])
    """
    data = ModelAndRows.of(model, x, feature_names)
    layers, outputs, count, skipped = kan_graph(data, check_count("max_nodes", max_nodes))
    given = data.outputs if output_names is None else output_names
    named = checked_names("output_names", given, count, "y")
    left = [shortened(data.features[node], 28) for node in layers[0].nodes]
    right = [shortened(named[output], 28) for output in outputs]

    columns = [len(layer.nodes) for layer in layers] + [len(outputs)]
    height = _PITCH * max(2, *columns, *(len(layer.curves) for layer in layers))
    start, end = (0.25 + _LETTER * max(map(len, side)) for side in (left, right))
    width = _LAYER * len(layers)
    with canvas(ax, start + width + end, height + 0.6, min_font=7) as ax:
        heights = [_spaced(nodes, height) for nodes in columns]
        for k, layer in enumerate(layers):
            _draw_layer(ax, layer, _LAYER * k, heights[k], heights[k + 1], height)
            _note_cut(ax, _LAYER * (k + 0.5), len(layer.curves), layer.num_curves, "curves")
            _note_cut(ax, _LAYER * k, len(layer.nodes), layer.num_nodes, "nodes" if k else "inputs")
        _note_cut(ax, width, len(outputs), count, "outputs")
        if skipped:
            note = "Other paths to the outputs are not drawn."
            ax.text(width / 2, -0.4, note, ha="center", color=GREY, size=8)
        if skipped or model is not data.network:
            ax.set_title(INNER_CURVES_NOTE, size="medium")
        for k, column in enumerate(heights):
            ax.scatter([_LAYER * k] * len(column), column, s=45, color="0.15", zorder=4)
        for name, level in zip(left, heights[0], strict=True):
            ax.text(-0.12, level, name, ha="right", va="center", size=10, **LITERAL)
        for name, level in zip(right, heights[-1], strict=True):
            ax.text(width + 0.12, level, name, va="center", size=10, **LITERAL)
        ax.set(xlim=(-start, width + end), ylim=(-0.45, height))
    return ax


def _spaced(count: int, height: float) -> np.ndarray:
    """Heights from the top down."""
    return height * (1 - (np.arange(count) + 0.5) / count)


def _note_cut(ax: Axes, place: float, shown: int, total: int, noun: str) -> None:
    """Below a column that is not shown in full, say how much of it is."""
    if shown < total:
        ax.text(place, -0.18, f"{shown} of {total:,} {noun}", ha="center", color=GREY, size=8)


def _draw_layer(
    ax: Axes, layer: GraphLayer, left: float, before: np.ndarray, after: np.ndarray, height: float
) -> None:
    edge = left + (_LAYER - _BOX_WIDTH) / 2
    incoming, outgoing = (w / (abs(w).max() or 1) for w in (layer.incoming, layer.outgoing))
    # The more lines there are, the fainter each is drawn, so that the curves stand out.
    fade = min(1, np.sqrt(20 / max(abs(outgoing).sum(), 1)))
    for k, level in enumerate(_spaced(len(layer.curves), height)):
        values, onward = layer.curves[k], outgoing[k]
        if np.count_nonzero(onward) == 1 and onward.sum() < 0:
            # A curve with one outgoing line takes its sign, so that a formula can be read off.
            values, onward = -values, -onward
        strength = float(np.sqrt(layer.strengths[k]))
        for weight, start in zip(incoming[k], before, strict=True):
            _line(ax, (left, edge), (start, level), weight * max(strength, 0.1) ** 2)
        for weight, end in zip(onward, after, strict=True):
            _line(ax, (edge + _BOX_WIDTH, left + _LAYER), (level, end), fade * weight)
        corner = (edge, level - _BOX_HEIGHT / 2)
        ax.add_patch(Rectangle(corner, _BOX_WIDTH, _BOX_HEIGHT, fc="white", ec="0.6", zorder=2))
        shape = (values - (values.max() + values.min()) / 2) / max(np.ptp(values), 1e-9)
        along = edge + _BOX_WIDTH * np.linspace(0.06, 0.94, len(values))
        ax.plot(along, level + 0.8 * _BOX_HEIGHT * shape, "k", lw=1.4, alpha=0.2 + 0.8 * strength)


def _line(ax: Axes, xs: tuple[float, float], ys: tuple[float, float], weight: float) -> None:
    if weight and np.isfinite(weight):
        size, colour = min(abs(weight), 1), _ADDS if weight > 0 else _SUBTRACTS
        ax.plot(xs, ys, color=colour, lw=0.5 + 1.1 * size, alpha=0.12 + 0.7 * size, zorder=1)
