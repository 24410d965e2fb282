"""The Pauli matrices, and Pauli transfer matrices.

Entry (P, Q) of the transfer matrix of a channel E on n wires is tr(P E(Q)) / 2^n.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", np.ndarray, Tensor)

#: I, X, Y and Z.
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_ROUNDING = 1e-15


def transfer_entries(kraus: Sequence[np.ndarray]) -> tuple[tuple[int, int, float], ...]:
    """`(row, column, value)` of the transfer matrix of fixed Kraus matrices, without its zeros."""
    einsum = functools.partial(np.einsum, optimize=True)
    matrix = _transfer(np.array(kraus, complex), pauli_words(len(kraus[0])), einsum)
    whole = abs(matrix - matrix.round()) < _ROUNDING
    return tuple(
        (row, column, round(value) if whole[row, column] else float(value))
        for (row, column), value in np.ndenumerate(matrix)
        if abs(value) >= _ROUNDING
    )


def transfer_matrix(kraus: Sequence[Tensor | np.ndarray]) -> Tensor:
    """The whole transfer matrix, with gradients in the Kraus matrices."""
    matrices = torch.stack([torch.as_tensor(each).to(torch.complex128) for each in kraus])
    words = torch.from_numpy(pauli_words(len(kraus[0]))).to(matrices)
    return _transfer(matrices, words, torch.einsum)


def _transfer(kraus: Array, words: Array, einsum: Callable[..., Array]) -> Array:
    images = einsum("kab,qbc,kdc->qad", kraus, words, kraus.conj())
    return einsum("pda,qad->pq", words, images).real / len(words[0])


@functools.cache
def pauli_words(size: int) -> np.ndarray:
    """The Pauli words' matrices of this size, in the order of I, X, Y and Z as digits."""
    products = itertools.product(PAULIS, repeat=size.bit_length() - 1)
    return np.array([functools.reduce(np.kron, factors) for factors in products])
