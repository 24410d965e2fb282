"""The Hadamard transform of Eq. 6 and the trainable orthogonal circuit that may follow it.

The circuit is a butterfly. Stage q turns every pair of slots that differ only in bit q by an angle
of its own, which is one multiplexed RY on an index qubit. Stages run from the lowest bit up, and
zero angles give the identity.
"""

import functools
import math

import torch
from torch import Tensor

from qtorch.maths.constants import constant
from qtorch.maths.parity import parity_signs
from qtorch.maths.precision import exact_matmul

#: How many bits of the slot index each matrix product takes.
_HADAMARD_BITS = 6
_BUTTERFLY_BITS = 4


def index_bits(count: int) -> int:
    """How many qubits it takes to tell `count` things apart."""
    return (count - 1).bit_length()


@constant
def hadamard_matrix(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The first `rows` rows of the matrix (-1)^popcount(i & j) / size."""
    return torch.from_numpy(parity_signs(range(rows), size)).to(device, dtype) / size


def hadamard(values: Tensor) -> Tensor:
    """Output j is the mean over i of (-1)^popcount(i & j) values_i, on the last dimension.

    Its length is a power of two. The matrix is applied in factors of at most 64 by 64.

    >>> hadamard(torch.tensor([1.0, 2.0, 3.0, 4.0]))
    tensor([ 2.5000, -0.5000, -1.0000,  0.0000])
    """
    shape = values.shape
    for low, bits in bit_groups(index_bits(shape[-1]), _HADAMARD_BITS):
        factor = hadamard_matrix(1 << bits, 1 << bits, values.dtype, values.device)
        if low:
            values = exact_matmul(factor, values.reshape(-1, 1 << bits, 1 << low))
        else:
            values = exact_matmul(values.reshape(-1, 1 << bits), factor)
    return values.reshape(shape)


def butterfly(values: Tensor, angles: Tensor) -> Tensor:
    """The orthogonal circuit on `(rows, N)` values, for `(log2 N, N / 2)` angles.

    Stage q maps each pair (u, v) to (u cos α - v sin α, u sin α + v cos α). Its angles are in the
    order of the pairs' slots.

    >>> butterfly(torch.tensor([[1.0, 0.0]]), torch.tensor([[math.pi / 6]]))
    tensor([[0.8660, 0.5000]])
    """
    rows, size = values.shape
    values = values.t()
    for low, bits in bit_groups(index_bits(size), _BUTTERFLY_BITS):
        index, offsets = _paths(size, low, bits, angles.dtype, angles.device)
        factors = (angles.reshape(-1).index_select(0, index).view_as(offsets) + offsets).cos()
        # One path leads from each input to each output, so an entry is one factor from each stage.
        # Autograd differentiates `prod` by division, which loses second derivatives near zeros.
        blocks = functools.reduce(torch.mul, factors.unbind())
        # Each pass takes the lowest bits of the index and leaves them as the highest.
        values = exact_matmul(blocks, values.reshape(size >> bits, 1 << bits, rows))
        values = values.transpose(0, 1).reshape(size, rows)
    return values.t()


def bit_groups(total: int, most: int) -> list[tuple[int, int]]:
    """`total` bits in nearly equal groups of at most `most`: each one's lowest bit and length."""
    count = -(-total // most)
    edges = [total * group // count for group in range(count)] + [total]
    return [(edges[group], edges[group + 1] - edges[group]) for group in range(count)]


@constant
def _paths(
    size: int, low: int, bits: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each path's angle index at each stage, and the phase offset that turns cos into ±sin."""
    stage = torch.arange(bits)[:, None, None, None]
    block = torch.arange(size >> bits)[:, None, None]
    target, source = torch.arange(1 << bits)[:, None], torch.arange(1 << bits)
    # The bits that earlier passes handled are the highest of the block's number.
    later = (size >> bits) >> low
    pair = (source >> (stage + 1) << stage) | (target & ((1 << stage) - 1))
    pair = ((block % later << (bits - 1) | pair) << low) | (block // later)
    index = ((low + stage) * (size // 2) + pair).to(device)
    quarters = ((source >> stage & 1) - (target >> stage & 1)).expand_as(index).double()
    offsets = (quarters * (math.pi / 2)).to(device, dtype)
    return index.flatten(), offsets
