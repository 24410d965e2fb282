"""Chebyshev polynomials: nodes, coefficients, bases and sums.

Coefficients lie on the last dimension, lowest order first. Nothing that autograd sees takes the
arccosine of an input, so derivatives are finite at ±1.
"""

import math

import torch
from torch import Tensor

from qtorch.maths.constants import constant


def node_angles(count: int) -> Tensor:
    """The angles π(k + 1/2) / count, whose cosines are the Chebyshev nodes, in float64."""
    return (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * (math.pi / count)


@constant
def fit_matrix(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The discrete cosine transform: `values_at_nodes @ fit_matrix` are the coefficients."""
    matrix = torch.cos(node_angles(count)[:, None] * torch.arange(count)) * (2 / count)
    matrix[:, 0] /= 2
    return matrix.to(device, dtype)


@constant
def derivative_matrix(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`coefficients @ derivative_matrix` are the derivative's coefficients, ending in a zero."""
    row, column = torch.arange(count)[:, None], torch.arange(count)
    contributes = (row > column) & ((row - column) % 2 == 1)
    matrix = torch.where(contributes, torch.where(column > 0, 2 * row, row), 0)
    return matrix.to(device, dtype)


def basis(x: Tensor, count: int) -> Tensor:
    """T_0(x) to T_(count-1)(x), on a new dimension after the first.

    >>> basis(torch.tensor([0.5]), 3)
    tensor([[ 1.0000,  0.5000, -0.5000]])
    """
    terms, twice = [torch.ones_like(x), x], 2 * x
    while len(terms) < count:
        terms.append(twice * terms[-1] - terms[-2])
    return torch.stack(terms[:count], 1)


def series(x: Tensor, coefficients: Tensor, trailing: int = 0) -> Tensor:
    """The sum of c_k T_k(x), elementwise, by Clenshaw's recurrence.

    Args:
        x: Points of any shape.
        coefficients: `(features, count)`, with `count` at least 2.
        trailing: How many dimensions of `x` follow the one that holds the features.

    >>> series(torch.tensor([0.5, 1.0]), torch.tensor([[1.0, 0.0, 2.0]]))
    tensor([0., 3.])
    """
    features, count = coefficients.shape
    columns = coefficients.t().contiguous().view(count, features, *[1] * trailing)
    first, *terms, total = columns.unbind()
    previous, twice = torch.zeros_like(total), 2 * x
    for term in reversed(terms):
        total, previous = torch.addcmul(term - previous, total, twice), total
    return torch.addcmul(first - previous, total, x)
