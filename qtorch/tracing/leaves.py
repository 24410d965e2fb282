"""The angles that torch worked out in one call, as the leaves of that call's circuit."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qtorch.ir.expressions import ZERO, Graph, Leaf
from qtorch.ir.traced_circuit import Unsupported


class RecordedAngles:
    """Gives each parameter of a recorded gate its nodes, as a `Tracer` does for a traced one.

    Args:
        rows: How many rows the call had.
        device: Where the leaves go.
        is_one_row: The call is one row of a batch, so every leaf is to be stacked with others.
        pooled: Gather all angles into three leaves: those with rows, those without, and Python's
            numbers. Calls that differ only in those numbers then share a plan. Otherwise numbers
            are constants and each tensor is a leaf, so that a device's compiler can tell which
            angles are fixed and which need a gradient.
    """

    def __init__(self, rows: int, device: torch.device, is_one_row: bool, pooled: bool) -> None:
        self._rows, self._device, self._is_one_row, self._pooled = rows, device, is_one_row, pooled
        self.graph = Graph()
        # Each leaf's parts and its size. The first leaf of a circuit has rows.
        no_angles = torch.empty(rows, 0, dtype=torch.float32, device=device)
        self._parts: list[list[Tensor]] = [[no_angles]]
        self._sizes, self._per_row, self._numbers = [0], [True], list[float]()
        if pooled:
            self._parts.append([no_angles.flatten()])
            self._sizes.append(0)
            self._per_row.append(is_one_row)

    def nodes(self, value: Tensor | ArrayLike, width: int = 1) -> list[int]:
        """The `width` nodes that a gate's parameter holds."""
        if not isinstance(value, Tensor) and np.ndim(value) == 0:
            return [self._number(float(value))]  # type: ignore[arg-type]
        tensor = torch.as_tensor(value, device=self._device)
        if tensor.is_complex() or tensor.numel() not in (width, width * self._rows):
            raise Unsupported("an angle is complex, or has a batch that is not the inputs'")
        is_shared = tensor.numel() == width
        # Most angles have no dimensions, and one more torch call for each would be felt.
        if tensor.dim() or width > 1:
            tensor = tensor.reshape(width) if is_shared else tensor.reshape(self._rows, width)
        if self._pooled:
            leaf = 1 if is_shared else 0
        else:
            leaf = len(self._parts)
            self._parts.append([])
            self._sizes.append(0)
            self._per_row.append(self._is_one_row or not is_shared)
        self._parts[leaf].append(tensor)
        self._sizes[leaf] += width
        return [
            self.graph.entry(leaf, k) for k in range(self._sizes[leaf] - width, self._sizes[leaf])
        ]

    @property
    def leaves(self) -> list[Leaf]:
        """The circuit's leaves, once all its parameters have their nodes."""
        numbers = [Leaf(self._is_one_row, len(self._numbers))] if self._pooled else []
        return [*map(Leaf, self._per_row, self._sizes), *numbers]

    def tensors(self) -> list[Tensor]:
        """The tensor of each leaf."""
        tensors = [torch.hstack(parts) for parts in self._parts]
        if self._pooled:
            tensors.append(torch.tensor(self._numbers, dtype=torch.float64, device=self._device))
        return tensors

    def _number(self, value: float) -> int:
        if not self._pooled:
            return self.graph.constant(value)
        if not value:
            return ZERO
        self._numbers.append(value)
        return self.graph.entry(2, len(self._numbers) - 1)
