"""The QSP layers of any model, each with the values that pass through it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.drawing import as_array
from qtorch.analysis.models import Subject, exactly
from qtorch.layers.qsp_activation import QSPActivation
from qtorch.layers.qsp_base import QSPLayer
from qtorch.maths import qsp

#: Without rows, a curve spans what the squash lets through.
_DOMAINS = {"clamp": 1.0, "tanh": 3.0}


@dataclass(frozen=True, eq=False)
class Stage:
    """One QSP layer of a model.

    Attributes:
        series: Each circuit's Chebyshev coefficients, in float64.
        inputs: `(rows, width)`, what the layer was given.
        origins: If each input depends on one of the model's features alone, which one.
        along: `(rows, width)`: those features in the user's units, or else the inputs.
        names: A name for each input.
        given: The layer's input and output tensors, if the model was run.
    """

    position: int
    layer: QSPLayer
    squash: str
    series: np.ndarray
    inputs: np.ndarray
    origins: np.ndarray | None
    along: np.ndarray
    names: list[str]
    given: tuple[Tensor, ...]

    @property
    def count(self) -> int:
        """How many activations there are. Number i reads input i mod the width."""
        return max(len(self.series), len(self.names))

    @property
    def per_edge(self) -> bool:
        """Whether each activation adds to one output alone."""
        return getattr(self.layer, "mixing", None) == "edge"

    def sweep(self, source: int, points: int) -> tuple[np.ndarray, np.ndarray]:
        """Even steps along one input or the feature behind it, and the input's value at each."""
        inputs, along = self.inputs[:, source], self.along[:, source]
        steps, order = np.linspace(along.min(), along.max(), points), np.argsort(along)
        return steps, np.interp(steps, along[order], inputs[order])


def stages(subject: Subject, gradients: bool = False) -> tuple[list[Stage], Any]:
    """The QSP layers in the order that they run, and the network's output if it has rows."""
    layers = [part for part in subject.network.modules() if isinstance(part, QSPLayer)]
    if not layers:
        raise TypeError(
            f"This needs QSP layers, and {type(subject.network).__name__} holds none. "
            "For a FourierQNN use spectrum."
        )
    seen: dict[Any, tuple[Tensor, ...]] = {}

    def record(layer: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        seen.setdefault(layer, ([*args, *kwargs.values()][0], output))
        return output.clone()  # What follows may work in place.

    output = None
    if subject.x is not None:
        hooks = [layer.register_forward_hook(record, with_kwargs=True) for layer in layers]
        try:
            with exactly(subject.network), torch.set_grad_enabled(gradients):
                output = subject.network(subject.x.clone())
        finally:
            for hook in hooks:
                hook.remove()
    ordered = [*seen, *(layer for layer in layers if layer not in seen)]
    return [
        _stage(k, layer, seen.get(layer, ()), subject) for k, layer in enumerate(ordered)
    ], output


def _stage(position: int, layer: QSPLayer, given: tuple[Tensor, ...], subject: Subject) -> Stage:
    series = qsp.coefficients(layer.angles.detach().cpu().double(), layer.signal, layer.readout)
    if isinstance(layer, QSPActivation):
        series = series * float(layer.scale)
    if given:
        inputs = as_array(given[0].detach().movedim(layer.dim, -1))
        inputs = np.array(inputs.reshape(-1, inputs.shape[-1]))
    else:
        inputs = np.outer([-1, 1], np.full(layer.in_features, _DOMAINS[layer.squash]))
    origins, along, features = None, inputs, subject.shown
    if given and not position and features is not None:
        origins = _origins(inputs, features)
    if origins is not None and features is not None:
        along, names = features[:, origins], [subject.features[origin] for origin in origins]
    else:
        stem = "x" if layer is subject.network else f"h{position}."
        names = [f"{stem}{index}" for index in range(inputs.shape[1])]
    return Stage(
        position, layer, layer.squash, series.numpy(), inputs, origins, along, names, given
    )


def _origins(inputs: np.ndarray, features: np.ndarray) -> np.ndarray | None:
    """For each input the feature with which it only rises or only falls, if all have one."""
    if len(features) != len(inputs):
        return None
    in_turn = np.arange(inputs.shape[1]) % features.shape[1]
    if _monotonic(inputs, features[:, in_turn]):
        return in_turn
    from scipy.stats import rankdata

    own, theirs = (rankdata(v, axis=0) - (len(v) + 1) / 2 for v in (inputs, features))
    nearest = (abs(own.T @ theirs) / np.linalg.norm(theirs, axis=0).clip(1e-9)).argmax(1)
    return nearest if _monotonic(inputs, features[:, nearest]) else None


def _monotonic(inputs: np.ndarray, features: np.ndarray) -> bool:
    order = features.argsort(0)
    steps, runs = (np.diff(np.take_along_axis(v, order, 0), axis=0) for v in (inputs, features))
    slack = 1e-5 * abs(inputs).max(0)
    one_way = (steps >= -slack).all(0) | (steps <= slack).all(0)
    return bool(one_way.all() and ((runs > 0) | (abs(steps) <= slack)).all())
