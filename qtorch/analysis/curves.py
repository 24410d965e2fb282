"""The activations of QSP layers, as curves and as NumPy polynomials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev

from qtorch.analysis.drawing import PLAIN, as_array, axes, label, legend, shortened
from qtorch.analysis.models import Subject, check_index
from qtorch.analysis.stages import Stage, stages
from qtorch.checks import check_choice, check_count
from qtorch.maths.kan import squashed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_IN_LEGEND = 10


@dataclass(frozen=True, repr=False, eq=False)
class Activation:
    """One QSP circuit's function. Call it on values of its layer's input.

    Attributes:
        layer: Which of the model's QSP layers, from 0.
        index: Which of that layer's circuits: its feature, slot or edge.
        source: The layer's input that it reads.
        target: The layer's output that a per-edge activation adds to, and otherwise None.
    """

    layer: int
    index: int
    source: int
    target: int | None
    _stage: Stage

    @property
    def name(self) -> str:
        """What lies along the curve: a feature's name, or `h2.0` for input 0 of layer 2."""
        return self._stage.names[self.source]

    @property
    def polynomial(self) -> Chebyshev:
        """The activation as a polynomial in the squashed input, on [-1, 1].

        For powers of the input use `.convert(kind=numpy.polynomial.Polynomial)`.
        """
        return Chebyshev(self._stage.series[self.index % len(self._stage.series)])

    def __call__(self, inputs: Any) -> np.ndarray:
        values = torch.from_numpy(np.array(as_array(inputs), dtype=float))
        return self.polynomial(squashed(values, self._stage.squash)[0].numpy())

    def curve(self, points: int = 201) -> tuple[np.ndarray, np.ndarray]:
        """`(x, y)` over the range that the rows reach, with a feature's x in the user's units."""
        along, inputs = self._stage.sweep(self.source, check_count("points", points, minimum=2))
        return along, self(inputs)

    def __repr__(self) -> str:
        target = "" if self.target is None else f", target={self.target}"
        return f"Activation(layer={self.layer}, index={self.index}, of {self.name!r}{target})"


def activation_of(stage: Stage, index: int) -> Activation:
    """One circuit of a stage."""
    target, source = divmod(index, len(stage.names))
    return Activation(stage.position, index, source, target if stage.per_edge else None, stage)


def activations(
    model: Any, x: Any = None, *, feature_names: Sequence[str] | None = None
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
    found = stages(Subject.of(model, x, feature_names))[0]
    return [[activation_of(stage, index) for index in range(stage.count)] for stage in found]


def plot_activations(
    model: Any,
    x: Any = None,
    *,
    layer: int = 0,
    feature: int | str | None = None,
    feature_names: Sequence[str] | None = None,
    max_curves: int = 32,
    ax: Axes | None = None,
) -> Axes:
    """Draw one layer's activations together.

    Features whose ranges differ widely are each drawn from their lowest to their highest value.

    Args:
        model: A QSP layer, a model that holds some, or a loaded checkpoint.
        x: Example inputs, as for `activations`.
        layer: Which of the model's QSP layers, from 0.
        feature: Only the activations of this input of the layer, by name or number.
        feature_names: By default, the columns of `x` or of the checkpoint.
        max_curves: Of more than this, those that vary most are drawn, and the title says so.
        ax: Where to draw. By default, on a new figure.
    """
    found = stages(Subject.of(model, x, feature_names))[0]
    stage = found[check_index("layer", layer, len(found))]
    indices = np.arange(stage.count)
    if isinstance(feature, str):
        check_choice("feature", feature, stage.names)
        feature = stage.names.index(feature)
    if feature is not None:
        indices = indices[check_index("feature", feature, len(stage.names)) :: len(stage.names)]
    spread = np.linalg.norm(stage.series[:, 1:], axis=1)[indices % len(stage.series)]
    kept = np.sort(
        indices[np.argsort(-spread, kind="stable")[: check_count("max_curves", max_curves)]]
    )
    chosen = [activation_of(stage, int(index)) for index in kept]
    curves = [activation.curve() for activation in chosen]
    lows, highs = np.array([(along[0], along[-1]) for along, _ in curves]).T
    together = np.median(highs - lows) * 2 >= highs.max() - lows.min()

    beside = ax is None and 4 < len(chosen) <= _MOST_IN_LEGEND
    ax = axes(ax, (5.5 + 1.8 * beside, 3.6))
    lines = []
    for along, values in curves:
        along = along if together else np.linspace(0, 1, len(along))
        lines += ax.plot(along, values, linewidth=1.5 if len(chosen) <= _MOST_IN_LEGEND else 0.8)
    if 1 < len(chosen) <= _MOST_IN_LEGEND:
        legend(ax, lines, (_caption(activation, stage) for activation in chosen), beside)
    if len(kept) < len(indices):
        ax.set_title(f"the {len(kept)} of {len(indices):,} that vary most", size="medium", **PLAIN)
    sources = {activation.name for activation in chosen}
    along_name = (
        sources.pop()
        if len(sources) == 1
        else "input"
        if together
        else "share of each input's range"
    )
    return label(ax, along_name, "activation")


def _caption(activation: Activation, stage: Stage) -> str:
    name = shortened(activation.name, 30)
    if activation.target is not None and stage.count > len(stage.names):
        return f"{name} → {activation.target}"
    return f"{name} (slot {activation.index})" if stage.count > len(stage.names) else name
