"""The nodes, activations and weights that `plot_kan` shows of a model.

Whatever stands between two QSP layers, a mixing, an affine map or `nn.Linear`, is replaced by its
mean Jacobian over the rows, so one picture serves a `QSPKAN` and a user's own model alike.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.drawing import as_array, largest
from qtorch.analysis.importance import permutation_effects
from qtorch.analysis.models import ModelAndRows
from qtorch.analysis.snapshots import LayerSnapshot, snapshots
from qtorch.layers.qsp_kan_layer import QSPKANLayer
from qtorch.maths import chebyshev, kan

_INPUTS_AT_ONCE = 2**18
_VALUES_AT_ONCE = 2**22
_POINTS = 101


class GraphLayer(NamedTuple):
    """The part of one QSP layer that is shown."""

    nodes: list[int]  # Which nodes of the column before the layer.
    num_nodes: int  # How many that column has in all.
    curves: list[np.ndarray]  # Each activation's values at even steps.
    num_curves: int  # How many activations the layer has in all.
    strengths: np.ndarray  # How far each curve moves the outputs, relative to the strongest.
    incoming: np.ndarray  # Weights, `(curves, nodes)`.
    outgoing: np.ndarray  # Weights, `(curves, nodes of the next column)`.


class _Column(NamedTuple):
    values: Tensor  # `(rows, nodes)`
    shown: list[int]


@torch.inference_mode(False)
@torch.enable_grad()
def kan_graph(data: ModelAndRows, max_nodes: int) -> tuple[list[GraphLayer], list[int], int, bool]:
    """The layers, the outputs shown, how many outputs there are, and if any skips the last layer.

    Parts are chosen from the outputs backwards, so that every shown part leads to one.
    """
    table = data.table()
    x = table[: max(128, _INPUTS_AT_ONCE // table.shape[1])].clone().requires_grad_()
    unscaled = None if data.unscaled is None else data.unscaled[: len(x)]
    layers, y = snapshots(replace(data, x=x, unscaled=unscaled), gradients=True)
    y = y[:, None] if y.dim() == 1 else y
    layers = _chain([layer for layer in layers if layer.tensors])
    # A default network calls its one core layer on (rows, views, features).
    has_views = hasattr(data.network, "views")
    given = [] if has_views else [layer.tensors[0] for layer in layers]
    if not layers or any(t.dim() != 2 for t in [y, *given]):
        raise ValueError(
            "A diagram needs QSP layers that are called on (rows, features), in a model that "
            "returns (rows, outputs). Use plot_activations for this one."
        )
    outputs = after = _Column(y, largest(as_array(y).std(0), max_nodes))
    shown = []
    for layer in reversed(layers):
        if len(layers) > 1 and layer.origins is not None and _is_skipped(layer, x, after):
            shown.append(_feature_responses(data, after.shown, max_nodes))
        else:
            shown.append(_strongest_activations(layer, x, after, outputs, max_nodes))
        after = _Column(layer.tensors[0], shown[-1].nodes)
    if all(layer.per_edge for layer in layers):
        for later, earlier in pairwise(shown):
            _make_curves_rise(later, earlier)
    return shown[::-1], outputs.shown, y.shape[1], _is_skipped(layers[-1], x, outputs)


def _chain(layers: list[LayerSnapshot]) -> list[LayerSnapshot]:
    """The last layer and those that lead to it, without any that run beside them."""
    chain = layers[-1:]
    for layer in reversed(layers[:-1]):
        given, produced = chain[0].tensors[0], layer.tensors[1]
        if given.requires_grad and produced.requires_grad:
            (slope,) = torch.autograd.grad(
                given.sum(), produced, retain_graph=True, allow_unused=True
            )
            if slope is None:
                continue
        chain.insert(0, layer)
    return [replace(layer, position=position) for position, layer in enumerate(chain)]


def _strongest_activations(
    layer: LayerSnapshot, x: Tensor, after: _Column, outputs: _Column, max_nodes: int
) -> GraphLayer:
    (inputs, produced), count = layer.tensors, len(layer.series)
    if inputs.dim() == 3:  # The first view stands for all, which share the activations.
        first = layer.inputs[:: inputs.shape[1]]
        layer = replace(layer, inputs=first, abscissas=first)
        inputs = inputs[:, 0]
    node_of = np.arange(count) % inputs.shape[1]
    node_of = node_of if layer.origins is None else layer.origins[node_of]
    deviations = _deviations(layer)
    strengths, node_scores = np.zeros(count), np.zeros(node_of.max() + 1)
    for output in outputs.shown:
        # To first order, what the output would lose if an activation were held at its mean.
        slopes = _gradient(outputs.values, output, produced)[: len(deviations)]
        effects = deviations * _through_mixing(layer, slopes)
        strengths += np.mean(effects**2, 0)
        node_scores += np.mean([np.bincount(node_of, row) ** 2 for row in effects], 0)
    means = [_gradient(after.values, node, produced).mean(0) for node in after.shown]
    outgoing = _through_mixing(layer, torch.stack(means)).T
    strengths = np.sqrt(np.nan_to_num(strengths)) * (outgoing != 0).any(1)

    if layer.position or layer.origins is not None:
        read = np.unique(node_of)
        nodes = read[largest(node_scores[read], max_nodes)].tolist()
        chosen = _chosen(strengths, node_of, nodes, outgoing if layer.per_edge else None, max_nodes)
        incoming = np.equal.outer(node_of[chosen], nodes).astype(float)
    else:  # The features are mixed before they reach the first layer.
        chosen = largest(strengths, max_nodes)
        slopes = torch.stack([_gradient(inputs, node_of[index], x).mean(0) for index in chosen])
        incoming = as_array(slopes) * as_array(x).std(0)
        nodes = largest(strengths[chosen] @ abs(incoming), max_nodes)
        incoming = incoming[:, nodes]
    curves = [layer.curve(index, _POINTS)[1] for index in chosen]
    relative = strengths[chosen] / (strengths.max() or 1)
    outgoing = outgoing[chosen] * deviations[:, chosen].std(0)[:, None]
    width = inputs.shape[1] if layer.position else x.shape[1]
    return GraphLayer(nodes, width, curves, count, relative, incoming, outgoing)


def _feature_responses(data: ModelAndRows, next_nodes: list[int], max_nodes: int) -> GraphLayer:
    """For a first layer with a skip connection: each feature's whole effect on the next layer.

    Such a layer's own curves are mere corrections, and would hide a feature that acts linearly.
    """
    x = data.table()
    width = x.shape[1]
    sizes = np.sqrt(np.nan_to_num(permutation_effects(data, [[i] for i in range(width)], 0)))
    nodes, curves, outgoing = largest(sizes, max_nodes), [], []
    for feature in nodes:
        levels = x[:, feature].unique()
        rows = x.median(0).values.repeat(len(levels), 1)
        rows[:, feature] = levels
        second = snapshots(replace(data, x=rows, unscaled=None))[0][1]
        response = np.nan_to_num(second.inputs[:, next_nodes])
        # The response's first principal component is one curve times a weight for each next node.
        left, singular, right = np.linalg.svd(response - response.mean(0), full_matrices=False)
        sign = 1 if left[-1, 0] >= left[0, 0] else -1
        steps = np.linspace(float(levels[0]), float(levels[-1]), _POINTS)
        curves.append(np.interp(steps, as_array(levels), sign * left[:, 0]))
        outgoing.append(sign * right[0] * singular[0] / np.sqrt(len(levels)))
    relative = sizes[nodes] / (sizes.max() or 1)
    return GraphLayer(nodes, width, curves, width, relative, np.eye(len(nodes)), np.array(outgoing))


def _make_curves_rise(later: GraphLayer, earlier: GraphLayer) -> None:
    """A hidden node's sign is arbitrary. Choose the one with which the curves that read it rise."""
    rises = np.array([curve[-1] - curve[0] for curve in later.curves]) * later.outgoing.sum(1)
    for node in np.flatnonzero(rises @ later.incoming < 0):
        earlier.outgoing[:, node] *= -1
        for index in np.flatnonzero(later.incoming[:, node]):
            later.curves[index] = later.curves[index][::-1]


def _is_skipped(layer: LayerSnapshot, x: Tensor, column: _Column) -> bool:
    """Whether gradients still reach `x` from the column when those through the layer are zeroed."""
    produced = layer.tensors[1]
    if not produced.requires_grad:
        return False
    with produced.register_hook(torch.zeros_like):
        return any(_gradient(column.values, node, x).nan_to_num().any() for node in column.shown)


def _gradient(values: Tensor, column: int, leaf: Tensor) -> Tensor:
    """Row by row, the gradient of one column of `values`: zero if it does not depend on `leaf`."""
    if not (values.requires_grad and leaf.requires_grad):
        return torch.zeros_like(leaf)
    total = values[:, column].sum()
    return torch.autograd.grad(total, leaf, retain_graph=True, materialize_grads=True)[0]


def _through_mixing(layer: LayerSnapshot, gradients: Tensor) -> np.ndarray:
    """Backpropagate from the layer's outputs to its activations."""
    if gradients.dim() == 3:
        gradients = gradients[:, 0]
    if isinstance(layer.layer, QSPKANLayer):
        values = gradients.new_zeros(len(gradients), len(layer.series), requires_grad=True)
        gradients = torch.autograd.grad(layer.layer.mix(values), values, gradients)[0]
    return as_array(gradients)


def _deviations(layer: LayerSnapshot) -> np.ndarray:
    """`(rows, activations)`: each activation's value less its mean, on as many rows as fit."""
    count = len(layer.series)
    signals = layer.squashed(layer.inputs[: max(16, _VALUES_AT_ONCE // count)])
    values = chebyshev.series(kan.to_slots(signals, count, 1), torch.from_numpy(layer.series))
    return (values - values.mean(0)).numpy()


def _chosen(
    strengths: np.ndarray,
    node_of: np.ndarray,
    nodes: list[int],
    edges: np.ndarray | None,
    max_nodes: int,
) -> list[int]:
    """The best activation of each node, and of each next node in `edges`; then the strongest."""
    ranked = np.argsort(-strengths, kind="stable")
    ranked = ranked[np.isin(node_of[ranked], nodes)]
    best = [ranked[node_of[ranked] == node][0] for node in nodes]
    if edges is not None:
        best += [ranked[reaches.argmax()] for reaches in (edges[ranked] != 0).T]
    # A mixed activation has a line to every next node, so a wide layer has room for fewer of them.
    limit = max_nodes * (1 if edges is None and len(strengths) > 2 * max_nodes else 2)
    useful = ranked[strengths[ranked] > 0][:limit]
    kept = list(dict.fromkeys(map(int, [*best, *useful])))[:limit]
    return sorted(kept, key=lambda index: (node_of[index], index))
