"""Readout error, as one matrix on the probabilities of each bit."""

from collections.abc import Sequence

import torch
from torch import Tensor


def misreading_matrix(zero_as_one: float, one_as_zero: float) -> Tensor:
    """From a bit's true probabilities to those of what is read, given the chances of each error."""
    rows = [[1 - zero_as_one, one_as_zero], [zero_as_one, 1 - one_as_zero]]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


def on_each_bit(matrices: Sequence[Tensor], probabilities: Tensor) -> Tensor:
    """Apply one matrix to each of the highest bits of `(*, outcomes)`, from the highest down."""
    for bit, matrix in enumerate(matrices):
        zero, one = probabilities.unflatten(-1, (2**bit, 2, -1)).split(1, -2)
        probabilities = (matrix[:, :1] * zero + matrix[:, 1:] * one).flatten(-3)
    return probabilities
