"""The simple models that a network has to beat. They see the same encoded columns."""

import torch
from torch import Tensor
from torch.nn import functional

# A logistic model stops improving long before this many rows, and takes many passes over them.
_LOGISTIC_ROWS = 30_000
_CHUNK_ROWS = 16_384


def trivial_outputs(y: Tensor, rows: int, outputs: int) -> Tensor:
    """The training rows' mean, or the logarithm of each class's share, for `rows` new rows."""
    if y.is_floating_point():
        return y.double().mean(0).expand(rows, -1)
    counts = torch.bincount(y, minlength=outputs).double().clamp(min=0.5)
    return (counts / counts.sum()).log().expand(rows, -1)


def linear_outputs(x: Tensor, y: Tensor, new_x: Tensor, outputs: int) -> Tensor:
    """Least squares, or logistic regression with a unit L2 penalty, applied to `new_x`.

    Examples:
        >>> x = torch.tensor([[0.0], [1.0], [2.0]])
        >>> linear_outputs(x, 2 * x + 1, torch.tensor([[5.0]]), 1).round(decimals=6).item()
        11.0
    """
    weights = _least_squares(x, y) if y.is_floating_point() else _logistic(x, y, outputs)
    return torch.cat([_with_ones(chunk) @ weights for chunk in new_x.split(_CHUNK_ROWS)])


def _with_ones(x: Tensor) -> Tensor:
    return functional.pad(x.double(), (0, 1), value=1.0)


def _least_squares(x: Tensor, y: Tensor) -> Tensor:
    rows, features = x.shape
    if rows <= features:
        return torch.linalg.pinv(_with_ones(x), rtol=1e-6) @ y.double()
    gram = torch.zeros(features + 1, features + 1, dtype=torch.float64)
    moments = torch.zeros(features + 1, y.shape[1], dtype=torch.float64)
    for inputs, targets in zip(x.split(_CHUNK_ROWS), y.split(_CHUNK_ROWS), strict=True):
        design = _with_ones(inputs)
        gram += design.T @ design
        moments += design.T @ targets.double()
    # One-hot columns add up to the constant one, so the system is often singular.
    return torch.linalg.pinv(gram, rtol=1e-11, hermitian=True) @ moments


def _logistic(x: Tensor, y: Tensor, classes: int) -> Tensor:
    chosen = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:_LOGISTIC_ROWS]
    design, labels = _with_ones(x[chosen]), y[chosen]
    weights = design.new_zeros(design.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = weights[:-1].square().sum() / (2 * len(labels))
        loss = functional.cross_entropy(design @ weights, labels) + penalty
        loss.backward()
        return loss

    optimizer.step(objective)
    return weights.detach()
