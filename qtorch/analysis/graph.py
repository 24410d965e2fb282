"""A model with QSP layers as columns of nodes and curves, cut down to what matters most.

Whatever stands between two QSP layers, a mixing, an affine map or `nn.Linear`, is summed up by its
mean slope over the rows, so one picture serves a `QSPKAN` and a user's own model alike.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.curves import Activation, activation_of
from qtorch.analysis.drawing import as_array
from qtorch.analysis.models import Subject
from qtorch.analysis.stages import Stage, stages
from qtorch.layers.qsp_kan_layer import QSPKANLayer
from qtorch.maths import chebyshev, kan

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Band:
    """One QSP layer, between the column of nodes before it and the column after it.

    Attributes:
        sources: The nodes before it that are shown.
        width: How many nodes there are before it.
        curves: The activations that are shown.
        total: How many activations there are.
        strengths: How far each shown one moves the outputs, as a share of the layer's strongest.
        reads: `(curves, sources)` signed weights.
        feeds: `(curves, shown nodes after it)` signed weights.
    """

    sources: list[int]
    width: int
    curves: list[Activation]
    total: int
    strengths: np.ndarray
    reads: np.ndarray
    feeds: np.ndarray


@torch.inference_mode(False)
@torch.enable_grad()
def bands(subject: Subject, max_nodes: int) -> tuple[list[Band], list[int], int]:
    """Each layer's band, then the outputs that are shown and how many there are."""
    x = subject.table().clone().requires_grad_()
    found, y = stages(replace(subject, x=x), gradients=True)
    found = [stage for stage in found if stage.given]
    if not found or any(t.dim() != 2 for t in [y, *(stage.given[0] for stage in found)]):
        raise ValueError(
            "A diagram needs QSP layers that are called on (rows, features), in a model that "
            "returns (rows, outputs). Use plot_activations for this one."
        )
    outputs = _strongest(as_array(y.detach()).std(0), max_nodes)
    result, after, shown = [], y, outputs
    for stage in reversed(found):
        inputs, produced = stage.given
        first = stage is found[0]
        spreads = _spreads(stage)
        effects = (_through_mixing(stage, _slope(y, k, produced)) for k in outputs)
        strengths = spreads * np.sqrt(sum(np.mean(effect**2, 0) for effect in effects))
        means = [_slope(after, node, produced).mean(0, keepdim=True) for node in shown]
        feeds = _through_mixing(stage, torch.cat(means)).T
        strengths = np.nan_to_num(strengths) * (feeds != 0).any(1)

        direct = not first or stage.features is not None
        width = x.shape[1] if first else len(stage.names)
        if direct:
            origin = np.arange(stage.count) % width
            sources = _strongest(np.bincount(origin, strengths**2, width), max_nodes)
            chosen = _chosen(
                strengths, origin, sources, feeds if stage.per_edge else None, max_nodes
            )
            reads = np.equal.outer(origin[chosen], sources).astype(float)
        else:
            chosen = _strongest(strengths, max_nodes)
            slopes = torch.stack([_slope(inputs, c % inputs.shape[1], x).mean(0) for c in chosen])
            reads = as_array(slopes) * as_array(x.detach()).std(0)
            sources = _strongest(strengths[chosen] @ abs(reads), max_nodes)
            reads = reads[:, sources]
        curves = [activation_of(stage, index) for index in chosen]
        relative = strengths[chosen] / (strengths.max() or 1)
        weights = feeds[chosen] * spreads[chosen, None]
        result.append(Band(sources, width, curves, stage.count, relative, reads, weights))
        after, shown = inputs, sources
    return result[::-1], outputs, y.shape[1]


def _slope(values: Tensor, column: int, of: Tensor) -> Tensor:
    """Row by row, how one column of `values` changes with `of`: zero where it does not."""
    if not (values.requires_grad and of.requires_grad):
        return torch.zeros_like(of)
    total = values[:, column].sum()
    return torch.autograd.grad(total, of, retain_graph=True, materialize_grads=True)[0]


def _rows(stage: Stage) -> int:
    return max(16, _VALUES_AT_ONCE // stage.count)


def _through_mixing(stage: Stage, slopes: Tensor) -> np.ndarray:
    """From slopes by the layer's outputs to slopes by its activations."""
    slopes = slopes[: _rows(stage)]
    if isinstance(stage.layer, QSPKANLayer):
        values = slopes.new_zeros(len(slopes), stage.count, requires_grad=True)
        slopes = torch.autograd.grad(stage.layer.mix(values), values, slopes)[0]
    return as_array(slopes)


def _spreads(stage: Stage) -> np.ndarray:
    """Each activation's standard deviation over the rows."""
    signals = kan.squashed(torch.from_numpy(stage.inputs[: _rows(stage)]), stage.squash)[0]
    series = torch.from_numpy(stage.series).expand(stage.count, -1)
    return chebyshev.series(kan.spread(signals, stage.count, 1), series).std(0).numpy()


def _strongest(scores: np.ndarray, count: int) -> list[int]:
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def _chosen(
    strengths: np.ndarray,
    origin: np.ndarray,
    sources: list[int],
    edges: np.ndarray | None,
    max_nodes: int,
) -> list[int]:
    """Up to two activations a node: the best of every node on either side, then the strongest."""
    ranked = np.argsort(-strengths, kind="stable")
    ranked = ranked[np.isin(origin[ranked], sources)]
    best = [ranked[origin[ranked] == source][0] for source in sources]
    if edges is not None:
        best += [ranked[reaches.argmax()] for reaches in (edges[ranked] != 0).T]
    # Mixed activations have a line to every node, so of many it takes fewer to fill the picture.
    most = max_nodes * (1 if edges is None and len(strengths) > 2 * max_nodes else 2)
    useful = ranked[strengths[ranked] > 0][:most]
    kept = list(dict.fromkeys(map(int, [*best, *useful])))[:most]
    return sorted(kept, key=lambda index: (origin[index], index))
