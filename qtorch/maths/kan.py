"""Sums of Chebyshev series over features, as KAN layers need them.

No function holds a tensor of rows × inputs × outputs.
"""

import torch
from torch import Tensor

from qtorch.maths import chebyshev
from qtorch.maths.mixing import butterfly, hadamard, hadamard_matrix
from qtorch.maths.precision import exact_matmul

SQUASHES = ("tanh", "clamp")
#: Up to this many slots, the mixing is one matrix, whose cost is the same for any batch.
_DENSE_SLOTS = 64


def squashed(x: Tensor, squash: str) -> Tensor:
    """`x` brought into [-1, 1]. Clamping passes gradients at ±1 themselves."""
    # In newer versions of torch, `clamp` alone does not.
    return x.tanh() if squash == "tanh" else torch.where(x.abs() <= 1, x, x.clamp(-1, 1))


def edge_means(signals: Tensor, series: Tensor, outputs: int) -> Tensor:
    """For each output, the mean over features of a polynomial on every edge.

    Args:
        signals: `(rows, features)`, within [-1, 1].
        series: `(outputs * features, count)`, output by output.
        outputs: How many outputs there are.
    """
    basis = chebyshev.basis(signals.t().contiguous(), series.shape[1]).flatten(0, 1)
    return exact_matmul(basis.t(), (series / signals.shape[1]).reshape(outputs, -1).t())


def mixed_slots(values: Tensor, outputs: int, mixing_angles: Tensor | None = None) -> Tensor:
    """Eq. 6 on `(rows, slots)` readouts, and then the learned circuit, if it has angles."""
    slots = values.shape[1]
    if slots <= _DENSE_SLOTS:
        matrix = hadamard_matrix(slots, slots, values.dtype, values.device)
        matrix = matrix if mixing_angles is None else butterfly(matrix, mixing_angles)
        # `narrow`, because `torch.compile` cannot trace a slice whose size is symbolic.
        return exact_matmul(values, matrix.narrow(1, 0, outputs))
    mixed = hadamard(values)
    mixed = mixed if mixing_angles is None else butterfly(mixed, mixing_angles)
    return mixed[:, :outputs].contiguous()


def slots_as_edges(
    series: Tensor, features: int, outputs: int, mixing_angles: Tensor | None = None
) -> Tensor:
    """The equivalent per-edge series: the mixing applied to each feature's slots' coefficients.

    Returns:
        `(outputs, features, count)`: an output is the sum over features of these series.
    """
    reads = to_slots(torch.eye(features, dtype=series.dtype, device=series.device), len(series), 1)
    mixed = mixed_slots((reads.unsqueeze(1) * series.t()).flatten(0, 1), outputs, mixing_angles)
    return mixed.t().contiguous().view(outputs, features, -1)


def to_slots(features: Tensor, slots: int, dim: int) -> Tensor:
    """Give slot i feature i mod the number of features, along `dim`."""
    count = features.shape[dim]
    if count == slots:
        return features
    return features.index_select(dim, torch.arange(slots, device=features.device) % count)
