"""The parts that a bare QNode's arguments play in a trace.

A layer is told which tensor is the batch. A QNode is not: any of its arguments may hold the rows,
along any dimension, and some may decide which gates there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.ir.traced_circuit import AssumptionFailed

FLOATS = (torch.float32, torch.float64)
#: The most guesses at where the rows are. Each takes one traced call.
_MAX_GUESSES = 8


class ArgumentRoles(NamedTuple):
    """What a trace does with each tensor among a call's arguments, by its position.

    Attributes:
        no_inputs: The circuit's first leaf, which has no features. It has the results' leading
            dimensions, dtype and device.
        converted: The positions that are no leaves as they stand, each with the dimension that
            holds its rows, or 0.
        fixed: The positions whose values are built into the circuit, with those values.
    """

    no_inputs: Tensor
    converted: tuple[tuple[int, int], ...]
    fixed: tuple[tuple[int, Tensor], ...]

    def weights(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """The arguments as leaves, or `AssumptionFailed` if a fixed one has other values."""
        for position, values in self.fixed:
            if tensors[position].requires_grad or not torch.equal(tensors[position], values):
                raise AssumptionFailed
        if not self.converted:
            return tensors
        weights = list(tensors)
        for position, dimension in self.converted:
            weights[position] = as_leaf(weights[position], dimension, self.no_inputs.device)
        return weights


def as_leaf(tensor: Tensor, row_dimension: int, device: torch.device) -> Tensor:
    """An argument in floating point, on the circuit's device, and with its rows first."""
    leaf = tensor.to(device).to(tensor.dtype if tensor.dtype in FLOATS else torch.float64)
    return leaf.movedim(row_dimension, 0) if row_dimension else leaf


def row_guesses(tensors: dict[int, Tensor], rows: int) -> list[dict[int, int]]:
    """Which positions may hold the rows, and along which dimension, the likeliest guess first.

    The tracer refuses a wrong guess, so the order only matters for speed.
    """
    choices = {
        position: dimensions
        for position, tensor in tensors.items()
        if rows > 1 and (dimensions := [k for k, size in enumerate(tensor.shape) if size == rows])
    }
    everywhere = {position: dimensions[0] for position, dimensions in choices.items()}
    weights = {k for k in choices if tensors[k].requires_grad and tensors[k].is_leaf}
    likeliest = {position: k for position, k in everywhere.items() if position not in weights}
    guesses = [likeliest, everywhere]
    for position, dimensions in choices.items():
        others = {other: k for other, k in likeliest.items() if other != position}
        guesses += [*(others | {position: k} for k in dimensions), others]
    distinct = {frozenset(guess.items()): guess for guess in guesses if guess or not choices}
    return list(distinct.values())[:_MAX_GUESSES]
