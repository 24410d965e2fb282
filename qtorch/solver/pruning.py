"""Removing the activations and nodes of a QSPKAN that do not affect its outputs."""

from bisect import bisect_left

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from qtorch.backends.simulator import Simulator
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.layers.quantum_layer import in_compute_dtype
from qtorch.maths import chebyshev, kan

#: Activations are ranked on as many rows as give about this many values.
_RANKED_VALUES = 1 << 20
_ROWS_AT_ONCE = 4096


@torch.no_grad()
def prune(model: QSPKAN, x: Tensor | ArrayLike, *, threshold: float = 1e-4) -> QSPKAN:
    """Remove the parts of a `QSPKAN` that do nothing on the rows `x`, in place.

    The activations that matter least become constants. A per-edge network that is not coherent
    then loses the hidden nodes that nothing reads, so make any optimiser anew. Other networks keep
    their widths, on which their mixing depends. The model's backend is not used.

    Args:
        model: The network.
        x: Inputs like those that the model will be given, `(*, in_features)`.
        threshold: The most that any output may change, as an RMS on `x` over its standard
            deviation, with all removals together.

    Returns:
        The same model.

    Examples:
        >>> model = QSPKAN([2, 3, 1], mixing="edge")
        >>> model.layers[1].angles.data[0] = 0
        >>> prune(model, torch.randn(100, 2)).widths
        [2, 2, 1]
    """
    if not isinstance(model, QSPKAN):
        raise TypeError(f"prune takes a qtorch.QSPKAN, but was given a {type(model).__name__}.")
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold={threshold!r} must be a share from 0 up to 1, such as 1e-3.")
    rows = torch.as_tensor(x).to(in_compute_dtype(model.layers[0].angles))
    if rows.shape[-1:] != (model.in_features,) or rows.numel() < 2 * model.in_features:
        raise ValueError(
            f"prune needs at least two rows of {model.in_features} inputs to see what varies, "
            f"but x has shape {tuple(rows.shape)}."
        )
    rows = rows.reshape(-1, model.in_features)
    reference = _outputs(model, rows)
    if not reference.isfinite().all():
        raise ValueError("The model's outputs on x are not all finite. Drop the rows with NaN.")
    # A constant activation can leave others unread or constant, which the next pass removes.
    for _ in model.layers:
        _make_constant(model, rows, reference, threshold)
    if model.mixing == "edge" and not model.coherent:
        for position in reversed(range(1, len(model.layers))):
            _drop_unread(model, position)
    return model


def _outputs(model: QSPKAN, rows: Tensor) -> Tensor:
    return torch.cat([model.run_on(Simulator(), part) for part in rows.split(_ROWS_AT_ONCE)])


def _make_constant(model: QSPKAN, rows: Tensor, reference: Tensor, threshold: float) -> None:
    """Replace as many activations by their means as the threshold allows, least effective first."""
    deviation = reference.std(0)
    effects, means = _effects(model, rows, deviation)
    ranks = effects.argsort(stable=True).argsort()
    slots = [layer.slots for layer in model.layers]
    originals = [layer.angles.clone() for layer in model.layers]

    def try_removing(count: int) -> bool:
        """Make the `count` least effective constant. True if the outputs change too much."""
        pieces = zip(model.layers, originals, ranks.split(slots), means.split(slots), strict=True)
        for layer, original, rank, mean in pieces:
            constant = nn.functional.pad(mean.clamp(-1, 1).asin()[:, None], (0, layer.degree))
            layer.angles.copy_(torch.where(rank[:, None] < count, constant, original))
        change = (_outputs(model, rows) - reference).square().mean(0).sqrt()
        return not (change <= threshold * deviation).all()

    count = 0
    try:
        count = bisect_left(range(1, len(ranks) + 1), True, key=try_removing)
    finally:
        try_removing(count)


@torch.enable_grad()
def _effects(model: QSPKAN, rows: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """For every activation, the first-order effect of replacing it by its mean, and that mean."""
    most = max(64, _RANKED_VALUES // sum(layer.slots for layer in model.layers))
    x = rows[:: 1 + len(rows) // most].clone().requires_grad_()
    activations = []
    for affine, layer in model.stages():
        x = x if affine is None else affine(x)
        inputs = kan.to_slots(kan.squashed(x, layer.squash), layer.slots, 1)
        activations.append(chebyshev.series(inputs, layer.chebyshev_coefficients()))
        x = layer.mix(activations[-1])
    y = model.maps[-1](x) / torch.where(deviation > 0, deviation, 1)
    # Random weights measure the effect on all outputs in one backward pass.
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
    slopes = torch.cat(torch.autograd.grad(y, activations, weights), 1)
    values = torch.cat(activations, 1).detach()
    return (slopes * (values - values.mean(0))).square().mean(0), values.mean(0)


def _drop_unread(model: QSPKAN, position: int) -> None:
    """Remove the nodes before layer `position` whose outgoing edges are all constants."""
    before, after = model.layers[position - 1], model.layers[position]
    incoming = before.angles.view(before.out_features, before.in_features, -1)
    outgoing = after.angles.view(after.out_features, after.in_features, -1)
    read = outgoing[:, :, 1:].any(2).any(0)
    if not read.any():
        read[0] = True  # A layer needs at least one node.
    if read.all():
        return
    node_map, following = model.maps[position], model.maps[position + 1]
    # The layer takes a mean, so the next map makes up for both the constants and the count.
    following.bias.add_(following.weight * outgoing[:, ~read, 0].sin().sum(1) / len(read))
    following.weight.mul_(read.sum()).div_(len(read))
    widths = model.widths
    widths[position] = int(read.sum())
    model.resize(widths, [layer.degree for layer in model.layers])
    before.angles.copy_(incoming[read].flatten(0, 1))
    after.angles.copy_(outgoing[:, read].flatten(0, 1))
    model.maps[position].weight.copy_(node_map.weight[read])
    model.maps[position].bias.copy_(node_map.bias[read])
