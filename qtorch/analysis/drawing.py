"""What every plot shares: its axes, its colours, and labels that stay plain text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

#: A tensor on any device, an array, a table or a list.
Numbers: TypeAlias = torch.Tensor | ArrayLike

GREY = "0.45"
_MAX_FIGURE_WIDTH = 16
#: Without this, matplotlib reads whatever lies between two dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: A curve beside a column's name is easily taken for that column's effect.
INNER_CURVES_NOTE = (
    "Inner curves, not effects on the prediction:\nfor those, see plot_partial_dependence"
)


def axes(
    ax: Axes | None, size: tuple[float, float] = (5.5, 3.6), projection: str | None = None
) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained").add_subplot(projection=projection)


@contextmanager
def canvas(ax: Axes | None, width: float, height: float, min_font: float = 1) -> Iterator[Axes]:
    """Blank axes for a drawing laid out in inches. In less room, its lettering shrinks with it."""
    own = min(width, _MAX_FIGURE_WIDTH), height
    room = own if ax is None else tuple(np.divide(ax.bbox.size, ax.figure.dpi))
    ax = axes(ax, room)
    earlier = {*ax.texts, *ax.lines}
    yield ax
    zoom = min(1, room[0] / width, room[1] / height)
    for text in set(ax.texts) - earlier:
        text.set_fontsize(max(zoom * float(text.get_fontsize()), min_font))
    for line in set(ax.lines) - earlier:
        line.set(ms=zoom * line.get_markersize(), lw=zoom**0.5 * line.get_linewidth())
    ax.set_axis_off()


def whole_ticks(axis: Axis) -> None:
    """Tick only round, whole numbers."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def label(ax: Axes, x: str, y: str) -> Axes:
    """Name both axes."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    return ax


def name_ticks(axis: Axis, names: Sequence[object], most: int = 40, **style: Any) -> None:
    """Put `names` at 0, 1, 2, ..., skipping evenly where there are more than `most`."""
    places = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(list(places), [shortened(names[place]) for place in places], **LITERAL, **style)


def legend(
    ax: Axes, handles: Sequence[Artist], names: Iterable[object], beside: bool = False
) -> None:
    """A legend that shows every name as it is, even one that starts with an underscore."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    box = ax.legend(handles, ["-"] * len(handles), fontsize="small", framealpha=0.7, **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=shortened(name), **LITERAL)


def shortened(name: object, most: int = 48) -> str:
    """One line of at most `most` characters. Both ends stay, as either may tell names apart."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def largest(scores: np.ndarray, count: int) -> list[int]:
    """The indices of the `count` highest scores, in rising order of index."""
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def as_array(values: object) -> np.ndarray:
    """A tensor on any device, a column or a list, as a NumPy array."""
    if isinstance(values, torch.Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    if isinstance(values, list) and values and isinstance(values[0], torch.Tensor):
        return np.array([as_array(value) for value in values])
    return np.asarray(values)
