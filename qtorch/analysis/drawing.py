"""What every plot shares: its axes, its colours, and labels that stay plain text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

GUIDE = "0.45"
_WIDEST_FIGURE = 16
#: Without this, matplotlib reads whatever lies between two dollar signs as a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(
    ax: Axes | None, size: tuple[float, float] = (5.5, 3.6), projection: str | None = None
) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained").add_subplot(projection=projection)


@contextmanager
def sheet(ax: Axes | None, width: float, height: float, least_font: float = 1) -> Iterator[Axes]:
    """Blank axes for a drawing laid out in inches. In less room, its lettering shrinks with it."""
    room = (min(width, _WIDEST_FIGURE), height)
    if ax is not None:
        room = (ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi)
    ax = axes(ax, room)
    earlier = {*ax.texts, *ax.lines}
    yield ax
    zoom = min(1, room[0] / width, room[1] / height)
    for text in set(ax.texts) - earlier:
        text.set_fontsize(max(zoom * float(text.get_fontsize()), least_font))
    for line in set(ax.lines) - earlier:
        line.set(
            markersize=zoom * line.get_markersize(), linewidth=zoom**0.5 * line.get_linewidth()
        )
    ax.set_axis_off()


def whole_ticks(axis: Axis) -> None:
    """Tick only round, whole numbers."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def label(ax: Axes, x: str, y: str) -> Axes:
    """Name both axes."""
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    return ax


def name_ticks(axis: Axis, names: Sequence[object], most: int = 40, **style: Any) -> None:
    """Put `names` at 0, 1, 2, ..., skipping evenly where there are more than `most`."""
    places = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(list(places), [shortened(names[place]) for place in places], **PLAIN, **style)


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], beside: bool = False) -> None:
    """A legend that shows every name as it is, even one that starts with an underscore."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    box = ax.legend(handles, ["-"] * len(handles), fontsize="small", framealpha=0.7, **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=shortened(name), **PLAIN)


def shortened(name: object, most: int = 48) -> str:
    """One line of at most `most` characters. Both ends stay, as either may tell names apart."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def as_array(values: Any) -> np.ndarray:
    """A tensor on any device, a column or a list, as a NumPy array."""
    if isinstance(values, torch.Tensor):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    if isinstance(values, list) and values and isinstance(values[0], torch.Tensor):
        return np.array([as_array(value) for value in values])
    return np.asarray(values)
