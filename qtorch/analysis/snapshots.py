"""The QSP layers of any model, each with the values that pass through it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from scipy.stats import rankdata
from torch import Tensor

from qtorch.analysis.drawing import as_array
from qtorch.analysis.models import ModelAndRows, exact_evaluation
from qtorch.layers.qsp_activation import QSPActivation
from qtorch.layers.signal_layer import QSPLayer
from qtorch.layers.switching import use_backend, warn_of_unused_noise
from qtorch.maths import kan, qsp

#: Without rows, a curve spans what the squash lets through.
_DOMAINS = {"clamp": 1.0, "tanh": 3.0}


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    """A QSP layer's polynomials, and what it was given in one call of the model.

    Attributes:
        series: `(activations, coefficients)`, Chebyshev series in float64.
        inputs: `(rows, width)`, the layer's input.
        origins: If each input depends on one of the model's features alone, which one.
        abscissas: `(rows, width)`: those features in the user's units, or else the inputs.
        names: A name for each input. Activation i reads input i mod the width.
        tensors: The layer's input and output, or nothing if the layer was not called.
    """

    position: int
    layer: QSPLayer
    squash: str
    series: np.ndarray
    inputs: np.ndarray
    origins: np.ndarray | None
    abscissas: np.ndarray
    names: list[str]
    tensors: tuple[Tensor, ...]

    @property
    def per_edge(self) -> bool:
        """Whether each activation adds to one output alone."""
        return getattr(self.layer, "mixing", None) == "edge"

    def squashed(self, inputs: object) -> Tensor:
        """Inputs of the layer as the polynomials take them."""
        values = torch.from_numpy(np.array(as_array(inputs), dtype=float))
        return kan.squashed(values, self.squash)

    def curve(self, index: int, points: int) -> tuple[np.ndarray, np.ndarray]:
        """`(x, y)` of one activation, at even steps of its abscissa."""
        x, inputs = (values[:, index % len(self.names)] for values in (self.abscissas, self.inputs))
        steps, order = np.linspace(x.min(), x.max(), points), np.argsort(x)
        signal = self.squashed(np.interp(steps, x[order], inputs[order]))
        return steps, Chebyshev(self.series[index])(signal.numpy())


def snapshots(data: ModelAndRows, gradients: bool = False) -> tuple[list[LayerSnapshot], Any]:
    """The QSP layers in the order that they run, and the network's output if there are rows."""
    layers = [part for part in data.network.modules() if isinstance(part, QSPLayer)]
    if not layers:
        raise TypeError(
            f"This needs QSP layers, and {type(data.network).__name__} holds none. "
            "For a FourierQNN use spectrum."
        )
    calls: dict[QSPLayer, tuple[Tensor, ...]] = {}

    # Only hooks can follow the layers through a model of the user's own.
    def record(
        layer: QSPLayer, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor
    ) -> Tensor:
        calls.setdefault(layer, ([*args, *kwargs.values()][0], output))
        return output.clone()  # The next module may work in place.

    warn_of_unused_noise(data.network, "This analysis describes")
    with exact_evaluation(data.network), torch.set_grad_enabled(gradients), ExitStack() as hooks:
        hooks.enter_context(use_backend(data.network, "simulator"))
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        output = None if data.x is None else data.network(data.x.clone())
    calls |= {layer: () for layer in layers if layer not in calls}
    return [_snapshot(k, layer, calls[layer], data) for k, layer in enumerate(calls)], output


def _snapshot(
    position: int, layer: QSPLayer, tensors: tuple[Tensor, ...], data: ModelAndRows
) -> LayerSnapshot:
    if tensors:
        inputs = as_array(tensors[0].detach().movedim(layer.dim, -1))
        inputs = np.array(inputs.reshape(-1, inputs.shape[-1]))
    else:
        inputs = np.outer([-1, 1], np.full(layer.in_features, _DOMAINS[layer.squash]))
    series = qsp.coefficients(layer.angles.detach().cpu().double(), layer.signal, layer.readout)
    if isinstance(layer, QSPActivation):
        series = float(layer.scale) * series.expand(inputs.shape[1], -1)
    stem = "x" if layer is data.network else f"h{position}."
    origins, abscissas, names = None, inputs, [f"{stem}{k}" for k in range(inputs.shape[1])]
    if tensors and position == 0 and data.unscaled is not None:
        origins = _origins(inputs, data.unscaled)
        if origins is not None:
            abscissas, names = data.unscaled[:, origins], [data.features[k] for k in origins]
    return LayerSnapshot(
        position, layer, layer.squash, series.numpy(), inputs, origins, abscissas, names, tensors
    )


def _origins(inputs: np.ndarray, features: np.ndarray) -> np.ndarray | None:
    """For each input, the feature of which it is a monotonic function, if all have one."""
    if len(features) != len(inputs):
        return None
    in_turn = np.arange(inputs.shape[1]) % features.shape[1]
    if _monotonic(inputs, features[:, in_turn]):
        return in_turn
    # The feature of the highest rank correlation is the only candidate.
    own, theirs = (rankdata(v, axis=0) - (len(v) + 1) / 2 for v in (inputs, features))
    nearest = (abs(own.T @ theirs) / np.linalg.norm(theirs, axis=0).clip(1e-9)).argmax(1)
    return nearest if _monotonic(inputs, features[:, nearest]) else None


def _monotonic(inputs: np.ndarray, features: np.ndarray) -> bool:
    order = features.argsort(0)
    steps, runs = (np.diff(np.take_along_axis(v, order, 0), axis=0) for v in (inputs, features))
    slack = 1e-5 * abs(inputs).max(0)
    one_way = (steps >= -slack).all(0) | (steps <= slack).all(0)
    return bool(one_way.all() and ((runs > 0) | (abs(steps) <= slack)).all())
