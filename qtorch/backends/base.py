"""The contract between layers and backends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from qtorch.circuits.base import Circuit


class Backend(ABC):
    """A place where circuits run. It holds no parameters and is no part of a state dict."""

    @property
    def simulates_gradients(self) -> bool:
        """Whether a layer takes only its values from here, and its gradients from the simulator."""
        return False

    @abstractmethod
    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        """Expectation values of independent copies of a circuit, with gradients.

        Args:
            circuit: What to run.
            inputs: `(rows, copies, circuit.num_inputs)`. There may be no rows.
            weights: `(copies, circuit.num_weights)`, in the dtype and on the device of `inputs`.

        Returns:
            `(rows, copies, observables)`, in the dtype and on the device of `inputs`.
        """
