"""From weights or inputs to a plan's diagonal matrices, and from their gradients back."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.simulator.plan import Diagonals, parity_signs

#: A larger table of signs is split into one for the high bits of a state and one for the low.
MAX_TABLE_ENTRIES = 2**16
#: Diagonals with more entries than this in all are built a stage at a time.
MAX_DIAGONAL_ENTRIES = 2**21


class PhaseMap(NamedTuple):
    """`Diagonals` as tensors, with a part for each value that each term depends on.

    Every stage is padded to the same number of parts. A part is `values[variables] * slopes +
    offsets` turns, and enters a state's phase times its entries in `high` and `low`.
    """

    variables: Tensor
    slopes: Tensor
    offsets: Tensor
    high: Tensor
    low: Tensor | None

    @classmethod
    def of(
        cls, diagonals: Diagonals, wires: int, dtype: torch.dtype, device: torch.device
    ) -> "PhaseMap":
        """The map that gives phases of this dtype."""
        parts: list[list[tuple[float, ...]]] = [[] for _ in range(diagonals.count)]
        rows = diagonals.slopes.tolil()
        for term, (stage, mask) in enumerate(zip(diagonals.stages, diagonals.masks, strict=True)):
            offset = diagonals.offsets[term]
            # A constant term is a part whose slope is zero.
            for variable, slope in zip(rows.rows[term] or [0], rows.data[term] or [0], strict=True):
                parts[stage].append((variable, mask, slope / math.tau, offset / math.tau))
                offset = 0
        width = max(1, *map(len, parts))
        padded = np.array([own + [(0, 0, 0, 0)] * (width - len(own)) for own in parts])
        variables, masks, slopes, offsets = padded.reshape(-1, 4).T
        low_bits = wires // 2 if len(masks) << wires > MAX_TABLE_ENTRIES else 0

        def signs(masks: np.ndarray, bits: int) -> Tensor:
            table = torch.from_numpy(parity_signs(masks, 2**bits))
            return table.view(len(parts), width, -1).to(device, dtype)

        return cls(
            torch.tensor(variables, dtype=torch.long, device=device),
            torch.tensor(slopes[:, None, None], dtype=torch.float64, device=device),
            torch.tensor(offsets[:, None, None], dtype=torch.float64, device=device),
            math.tau * signs(masks.astype(int) >> low_bits, wires - low_bits).mT,
            signs(masks, low_bits)[..., None] if low_bits else None,
        )

    def stages(self, first: int, count: int) -> "PhaseMap":
        """The map for some of the stages."""
        width, own = self.high.shape[2], slice(first, first + count)
        parts = slice(first * width, (first + count) * width)
        return PhaseMap(
            self.variables[parts],
            self.slopes[parts],
            self.offsets[parts],
            self.high[own],
            None if self.low is None else self.low[own],
        )


def diagonals(of: PhaseMap, values: Tensor) -> Tensor:
    """From `(values, copies, rows)` to complex `(stages, states, copies, rows)`."""
    _, copies, rows = values.shape
    stages, states, width = of.high.shape
    # Whole turns are dropped in float64, so a large scale times a large input loses nothing.
    turns = torch.addcmul(of.offsets, values.index_select(0, of.variables), of.slopes).frac()
    turns = turns.to(of.high.dtype).reshape(stages, width, copies * rows)
    if of.low is not None:
        turns = (of.low * turns.unsqueeze(2)).flatten(2)
        states *= of.low.shape[2]
    phases = torch.bmm(of.high, turns).view(stages, states, copies, rows)
    return torch.complex(phases.cos(), phases.sin())


class StageDiagonals:
    """One call's diagonals of one kind, and the gradient for the values that they come from."""

    def __init__(self, of: PhaseMap, values: Tensor, states: int) -> None:
        self._of, self._values = of, values
        _, copies, rows = values.shape
        at_once = of.high.shape[0] * states * copies * rows <= MAX_DIAGONAL_ENTRIES
        self._built = diagonals(of, values).unbind() if at_once else ()
        self._products: list[Tensor] = []
        self._gradient: Tensor | None = None

    def __getitem__(self, stage: int) -> Tensor:
        if self._built:
            return self._built[stage]
        return diagonals(self._of.stages(stage, 1), self._values)[0]

    def add_gradient(self, first: int, products: Tensor) -> None:
        """Take adjoint times state, `(stages, states, copies, rows)`, later stages first.

        `products` may be overwritten afterwards.
        """
        shared = self._values.shape[2] == 1
        products = products.sum(3, keepdim=True) if shared else products
        if self._built and shared:
            self._products.append(products)
        else:
            self._pull_back(self._of.stages(first, len(products)), products)

    def gradient(self) -> Tensor | None:
        """The gradient for the values, once every stage has been added."""
        if self._products:
            self._pull_back(self._of, torch.cat(self._products[::-1]))
        return self._gradient

    def _pull_back(self, of: PhaseMap, products: Tensor) -> None:
        stages, _, copies, rows = products.shape
        by_phase = products.imag.contiguous().view(stages, of.high.shape[1], -1)
        turns = torch.bmm(of.high.mT, by_phase)
        if of.low is not None:
            turns = (turns.unflatten(2, (-1, copies * rows)) * of.low).sum(2)
        parts = (turns.view(-1, copies, rows) * of.slopes).to(self._values.dtype)
        if self._gradient is None:
            self._gradient = torch.zeros_like(self._values)
        self._gradient.index_add_(0, of.variables, parts, alpha=-1)
