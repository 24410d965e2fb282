"""Few qubits, where a step costs what its torch calls cost: each block as one real matrix.

A complex matrix A + iB is held as [[A, -B], [B, A]], so that `torch.compile` can fuse everything.
An entry of the product of k stages is a sum over the paths through k basis states, and a path's
phase is affine in the weights. So one product, one cosine and one more product give the matrices
of all runs of k stages, and only a few multiplications remain.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor

from qtorch.simulator.plan import Diagonals, Plan

MAX_WIRES = 4
MAX_PATHS = 64
MAX_TABLE_ENTRIES = 2**19


class Dense(NamedTuple):
    """A plan as tables. Tables of phases end in (cosine, sine) halves, both taken by a cosine."""

    blocks: int
    runs: int
    weight_table: Tensor
    weight_offsets: Tensor
    path_matrices: Tensor
    input_table: Tensor
    input_offsets: Tensor
    first_column: Tensor
    diagonal_mask: Tensor
    times_i: Tensor

    @classmethod
    def of(cls, plan: Plan, dtype: torch.dtype, device: torch.device) -> "Dense | None":
        """The tables for weights of this dtype, or None for a circuit too wide or deep for them."""
        if plan.num_wires > MAX_WIRES:
            return None
        states, stages = 2**plan.num_wires, plan.block_stages
        length = max(k for k in range(1, 7) if stages % k == 0 and states**k <= MAX_PATHS)
        columns = plan.blocks.count // length * 2 * states**length
        if max(plan.blocks.slopes.shape) * columns > MAX_TABLE_ENTRIES:
            return None
        paths = np.indices((states,) * length).reshape(length, -1)
        weight_table, weight_offsets = _phase_tables(plan.blocks, states, paths)
        input_table, input_offsets = _phase_tables(plan.encodings, states, np.arange(states)[None])

        def tensor(array: np.ndarray, dtype: torch.dtype = dtype) -> Tensor:
            return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)

        return cls(
            plan.num_blocks,
            stages // length,
            tensor(weight_table),
            tensor(weight_offsets),
            tensor(_path_matrices(states, paths)),
            tensor(input_table.T, torch.float64),
            tensor(input_offsets[:, None], torch.float64),
            tensor(np.arange(2 * states) // states * states, torch.long),
            tensor(np.tile(np.eye(states), (2, 2))),
            tensor(_real_form(1j * np.eye(states))),
        )


def dense_squares(dense: Dense, inputs: Tensor, weights: Tensor) -> Tensor:
    """Squared real parts, then squared imaginary parts: `(copies, 2 * states, rows)`.

    Inputs are `(copies, inputs, rows)` and weights `(copies, weights)`.
    """
    copies, size = weights.shape[0], dense.times_i.shape[0]
    waves = torch.addmm(dense.weight_offsets, weights, dense.weight_table).cos()
    runs = waves.view(-1, dense.path_matrices.shape[0]) @ dense.path_matrices
    first, second, *later = _products(runs, dense.runs, size).view(copies, -1, size, size).unbind(1)

    input_table = dense.input_table.expand(copies, -1, -1)
    encodings = torch.baddbmm(dense.input_offsets, input_table, inputs).cos().to(weights.dtype)
    # The first block's state is the same for all rows, so it joins the second block as a diagonal.
    start = first.index_select(2, dense.first_column) * dense.diagonal_mask
    if not later:
        state = torch.bmm(torch.bmm(second, start), encodings)
        return state * state
    encoding, *later_encodings = encodings.split(size, 1)
    state = torch.bmm(torch.bmm(second, start), encoding)
    for block, encoding in zip(later, later_encodings, strict=True):
        cos, sin = encoding.chunk(2, 1)
        turned = torch.bmm(dense.times_i.expand(copies, -1, -1), state)
        state = torch.addcmul(state * cos.repeat(1, 2, 1), turned, sin.repeat(1, 2, 1))
        state = torch.bmm(block, state)
    return state * state


def _products(matrices: Tensor, count: int, size: int) -> Tensor:
    """The product of every `count` matrices in a row, the first of them acting first."""
    while count > 1:
        together = 2 if count % 2 == 0 else count
        product, *others = matrices.view(-1, together, size, size).unbind(1)
        for other in others:
            product = torch.bmm(other, product)
        matrices, count = product, count // together
    return matrices


def _phase_tables(
    diagonals: Diagonals, states: int, paths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and offsets of the phase of each path through each run of `len(paths)` stages."""
    signs = diagonals.signs(states).reshape(len(diagonals.masks), -1, len(paths), states)
    along_paths = signs[:, :, np.arange(len(paths))[:, None], paths].sum(2, keepdims=True)
    twice = along_paths.repeat(2, 2)
    offsets = np.tensordot(diagonals.offsets, twice, 1) - np.array([[0], [math.pi / 2]])
    return diagonals.slopes.T @ twice.reshape(len(twice), -1), offsets.ravel() % math.tau


def _path_matrices(states: int, paths: np.ndarray) -> np.ndarray:
    """What the cosine and the sine of each path's phase add to the run's matrix."""
    walsh = hadamard(states) / math.sqrt(states)
    inner = walsh[paths[1:], paths[:-1]].prod(0)
    matrices = np.einsum("p,pa,pb->pab", inner, np.eye(states)[paths[-1]], walsh[paths[0]])
    return _real_form(np.concatenate([matrices, 1j * matrices])).reshape(-1, 4 * states**2)


def _real_form(matrices: np.ndarray) -> np.ndarray:
    return np.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])
