"""The default backend."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qtorch.backends.base import Backend
from qtorch.checks import check_count
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    from qtorch.circuits.base import Circuit


class Simulator(Backend):
    """Exact results in plain torch, on the layer's own device, with gradients of any order.

    Args:
        shots: Add the noise of this many measurements. Gradients stay exact.
        seed: Give the noise a stream of its own. By default it follows `torch.manual_seed`.
    """

    def __init__(self, shots: int | None = None, *, seed: int | None = None) -> None:
        self.noise: ShotNoise | None = None
        if shots is not None:
            generator = None if seed is None else torch.Generator().manual_seed(seed)
            self.noise = ShotNoise(check_count("shots", shots), generator)

    @property
    def shots(self) -> int | None:
        """Measurements a circuit, or None for exact results."""
        return self.noise.shots if self.noise else None

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        """Run a circuit that the layer has no fast path for, on default.qubit."""
        from qtorch.backends.pennylane import PennyLane

        exact = PennyLane("default.qubit").run(circuit, inputs, weights)
        return self.noise.expectation(exact) if self.noise else exact

    def __repr__(self) -> str:
        return f"Simulator(shots={self.shots})"
