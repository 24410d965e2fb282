"""Converting between a QSPKAN's angles and affine maps, and the solver's Chebyshev series."""

import numpy as np
import torch
from torch import Tensor

from qtorch.layers.qsp_kan import QSPKAN, AffineMap
from qtorch.maths.factorisation import Array
from qtorch.maths.phases import find_angles
from qtorch.solver.series_network import (
    Layer,
    Network,
    apply,
    centre_and_radius,
    chebyshev_points,
    interpolate,
    node_ranges,
)
from qtorch.solver.subnetworks import row_gains

#: Each node's series are scaled until the highest of them peaks here.
_PEAK = 0.95
#: How far past the training range, in half-widths, a series may be used before the clamp acts.
_MARGINS = np.geomspace(1e-4, 1, 64)
_INPUT_MARGIN = 0.25
#: A series is clamped where its error is estimated at this. The estimate errs on the low side.
_WORST_ERROR = 1e-4


def to_numpy(tensor: Tensor) -> Array:
    """A float64 array, from any device and dtype."""
    return tensor.detach().cpu().double().numpy()


@torch.no_grad()
def read_layers(model: QSPKAN) -> Network:
    """Each layer's own series and mixing, without the squash and the maps around it."""
    layers = []
    for layer in model.layers:
        series = layer.chebyshev_coefficients()
        mix = to_numpy(layer.mix(torch.eye(layer.slots).to(series))).T
        reads = np.arange(layer.slots) % layer.in_features
        layers.append(Layer(to_numpy(series), reads, mix, np.zeros(len(mix))))
    return layers


def read_network(
    model: QSPKAN, degree: int, x: Array, inputs: tuple[Array, Array], outputs: tuple[Array, Array]
) -> Network:
    """Series of `degree` that follow the model on `x`, in the solver's units.

    `inputs` and `outputs` hold the centre and the scale that turn those units into raw ones.
    """
    centre, radius = inputs
    layers = []
    for model_layer, (affine, layer) in zip(read_layers(model), model.stages(), strict=True):
        weight, bias = _weight_and_bias(affine)
        points = (centre * weight + bias)[:, None] + (radius * weight)[:, None] * chebyshev_points(
            degree + 1
        )
        points = np.tanh(points) if layer.squash == "tanh" else points.clip(-1, 1)
        series = interpolate(model_layer.values(points))
        if layer is not model.layers[-1]:
            x = apply(model_layer.with_series(series), x)
            centre, radius = node_ranges(x)
            gain, shift = 1 / radius, -centre / radius
            x = x * gain[:, None] + shift[:, None]
        else:
            weight, bias = _weight_and_bias(model.maps[-1])
            gain, shift = weight / outputs[1], (bias - outputs[0]) / outputs[1]
        layers.append(Layer(series, model_layer.reads, model_layer.mix * gain[:, None], shift))
    return layers


def _weight_and_bias(affine: AffineMap | None) -> tuple[Array, Array]:
    if affine is None:
        return np.ones(1), np.zeros(1)
    return to_numpy(affine.weight), to_numpy(affine.bias)


def write_network(
    model: QSPKAN,
    network: Network,
    x: Array,
    inputs: tuple[Array, Array],
    outputs: tuple[Array, Array],
    error: float,
    least_degrees: list[int],
) -> None:
    """Make the model compute `network`, with units as for `read_network`.

    Past the range that `x` gives a node, its series are followed as far as their `error` allows.
    """
    # QSP bounds a series by 1, so one that grows outside the rows must be scaled down. That costs
    # significant digits, which only an exact fit in float64 can spare.
    growth = 16 if error < 1e-4 and model.dtype == torch.float64 else 1.25
    # The value that the model hands to a layer, times `weight` plus `bias`, is the solver's node.
    weight = np.divide(1, inputs[1], out=np.zeros_like(inputs[1]), where=inputs[1] > 0)
    bias = -inputs[0] * weight
    maps, angles = [], []
    for position, (layer, model_layer) in enumerate(zip(network, read_layers(model), strict=True)):
        if model.coherent and position:
            centre, radius = bias, weight
        else:
            margin = 1 if position else _INPUT_MARGIN
            if model.coherent:
                margin = 0.02
            centre, radius = _domain(layer, x, error, growth, margin)
            maps.append((weight / radius, (bias - centre) / radius))
        x = apply(layer, x)
        series, weight, bias = _bounded(layer.on_domain(centre, radius), model_layer.mix)
        angles.append(find_angles(series))
    maps.append((weight * outputs[1], bias * outputs[1] + outputs[0]))

    stored = [torch.tensor(np.array(pair)).to(model.dtype) for pair in maps]
    if not all(pair.isfinite().all() for pair in stored):
        raise ValueError(
            f"The scale of the data is beyond what the model's {model.dtype} can hold. "
            "Use model.double(), or other units."
        )
    degrees = [max(t.shape[1] - 1, d) for t, d in zip(angles, least_degrees, strict=True)]
    model.resize(model.widths, degrees)
    model.squash = "clamp"
    with torch.no_grad():
        for target, t in zip(model.layers, angles, strict=True):
            target.angles.zero_()[:, : t.shape[1]].copy_(t)
        for affine, pair in zip(model.maps, stored, strict=True):
            affine.weight.copy_(pair[0])
            affine.bias.copy_(pair[1])


def _domain(
    layer: Layer, x: Array, error: float, growth: float, margin: float
) -> tuple[Array, Array]:
    """The centre and the half-width of the interval on which each input's series are kept."""
    centre, radius = node_ranges(x)
    middles, heights = centre_and_radius(
        layer.values(centre[:, None] + radius[:, None] * chebyshev_points(4 * layer.count))
    )
    effects = np.abs(layer.mix).max(0)
    limit = growth * (heights * effects).max()
    ends = []
    for side in (-1, 1):
        points = centre[:, None] + side * radius[:, None] * (1 + margin * _MARGINS)
        bounded = np.abs(layer.values(points) - middles[:, None]) * effects[:, None] <= limit
        steps = np.full(len(x), len(_MARGINS))
        np.minimum.at(steps, layer.reads, bounded.cumprod(1).sum(1))
        ends.append(centre + side * radius * (1 + margin * np.r_[0, _MARGINS][steps]))
    # Past ±1, a series magnifies its error as much as its last term grows.
    degrees = np.ones(len(x))
    np.maximum.at(
        degrees, layer.reads, np.where(layer.series != 0, np.arange(layer.count), 0).max(1)
    )
    magnified = max(100, _WORST_ERROR / max(error, 1e-14))
    trusted = np.maximum(np.cosh(np.log(magnified) / degrees), np.abs(centre) + radius)[:, None]
    return centre_and_radius(np.stack(ends, 1).clip(-trusted, trusted))


def _bounded(layer: Layer, mix: Array) -> tuple[Array, Array, Array]:
    """Series within ±1, and the weight and bias that turn their `mix` into the layer's outputs."""
    points = np.tile(chebyshev_points(16 * layer.count), (layer.reads.max() + 1, 1))
    middles, heights = centre_and_radius(layer.values(points))
    shared = np.count_nonzero(mix) > mix.shape[1]
    scales = np.full(len(mix), heights.max()) if shared else np.where(mix != 0, heights, 0).max(1)
    # A constant node would have its rounding errors scaled up to full height.
    scales = np.maximum(scales / _PEAK, 1e-9 * (1 + np.abs(middles).max()))
    series = layer.series.copy()
    series[:, 0] -= middles
    series /= scales[np.abs(mix).argmax(0), None]
    return series, row_gains(layer.mix, mix) * scales, layer.bias + layer.mix @ middles
