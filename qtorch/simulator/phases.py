"""From weights or inputs to the phases of a plan's diagonal matrices, and back."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.maths.mixing import hadamard
from qtorch.simulator.plan import Diagonals

#: Larger tables of signs are not stored: a Hadamard transform then does their work.
MAX_TABLE_ENTRIES = 2**18


class PhaseMap(NamedTuple):
    """`Diagonals` as tensors, with a part for each value that each term depends on.

    Part p is `values[variables[p]] * slopes[p] + offsets[p]` turns, times a row of the Hadamard
    matrix. `places[p]` is its stage times the number of states, plus that row.
    """

    states: int
    stages: int
    variables: Tensor
    slopes: Tensor
    offsets: Tensor
    places: Tensor
    first_parts: tuple[int, ...]
    table: Tensor | None

    @classmethod
    def of(
        cls, diagonals: Diagonals, wires: int, dtype: torch.dtype, device: torch.device
    ) -> "PhaseMap":
        """The map that gives phases of this dtype."""
        slopes = diagonals.slopes.tocoo()
        # A constant term becomes a part whose slope is zero.
        constant_terms = np.setdiff1d(np.arange(len(diagonals.masks)), slopes.row)
        terms = np.concatenate([slopes.row, constant_terms])
        order = np.argsort(terms, kind="stable")
        terms = terms[order]
        variables, factors = (
            np.pad(column, (0, len(constant_terms)))[order] for column in (slopes.col, slopes.data)
        )
        offsets = np.where(np.diff(terms, prepend=-1), diagonals.offsets[terms], 0)
        stages, masks, states = diagonals.stages[terms], diagonals.masks[terms], 2**wires
        table = None
        if len(terms) * diagonals.count * states <= MAX_TABLE_ENTRIES:
            table = torch.tensor(math.tau * diagonals.signs(states)[terms], dtype=dtype).to(device)
        return cls(
            states,
            diagonals.count,
            torch.tensor(variables, dtype=torch.long, device=device),
            torch.tensor(factors / math.tau, dtype=torch.float64, device=device),
            torch.tensor(offsets / math.tau, dtype=torch.float64, device=device),
            torch.tensor(stages * states + masks, dtype=torch.long, device=device),
            tuple(np.searchsorted(stages, np.arange(diagonals.count + 1)).tolist()),
            table,
        )


def phases(of: PhaseMap, values: Tensor, dtype: torch.dtype, stage: int | None = None) -> Tensor:
    """From `(*, values)` to `(*, stages * states)`, for all stages or for one."""
    variables, slopes, offsets, places = _parts(of, stage)
    # Whole turns are dropped in float64, so a large scale times a large input loses nothing.
    turns = torch.addcmul(offsets, values.index_select(-1, variables), slopes).frac().to(dtype)
    if stage is None and of.table is not None:
        return turns @ of.table
    count = of.stages if stage is None else 1
    spectrum = turns.new_zeros(*turns.shape[:-1], count * of.states)
    spectrum = spectrum.index_add(-1, places, turns * (math.tau * of.states))
    return hadamard(spectrum.unflatten(-1, (count, of.states))).flatten(-2)


def pull_back_phases(
    of: PhaseMap, values: Tensor, grad: Tensor, stage: int | None = None
) -> Tensor:
    """The gradient for `values`, from the gradient for `phases(of, values, ..., stage)`."""
    variables, slopes, _, places = _parts(of, stage)
    if stage is None and of.table is not None:
        turns = grad @ of.table.T
    else:
        spectrum = hadamard(grad.unflatten(-1, (-1, of.states))).flatten(-2)
        turns = spectrum.index_select(-1, places) * (math.tau * of.states)
    return torch.zeros_like(values).index_add_(-1, variables, (turns * slopes).to(values.dtype))


def _parts(of: PhaseMap, stage: int | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if stage is None:
        return of.variables, of.slopes, of.offsets, of.places
    own = slice(of.first_parts[stage], of.first_parts[stage + 1])
    return of.variables[own], of.slopes[own], of.offsets[own], of.places[own] % of.states
