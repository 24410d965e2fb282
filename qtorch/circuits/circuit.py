"""What a backend needs to know about a circuit."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import pennylane as qml
from torch import Tensor


class Interpolation(Protocol):
    """A finite set of inputs at which a circuit's outputs fix its outputs everywhere."""

    @property
    def size(self) -> int:
        """How many sample points there are, known without building them."""

    def nodes(self) -> Tensor:
        """The sample points, which are the inputs to measure at: `(size, num_inputs)`, float64."""

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        """Exact outputs at `inputs`, differentiable in both arguments.

        Args:
            values: The outputs at the sample points, `(size, copies, outputs)`.
            inputs: `(rows, copies, num_inputs)`.

        Returns:
            `(rows, copies, outputs)`.
        """


class Circuit(ABC):
    """A PennyLane quantum function of one row of inputs and one flat vector of weights.

    Subclasses are frozen dataclasses, so a circuit can be pickled and used as a cache key. Its
    gates never depend on the values that it is given.

    Examples:
        >>> from dataclasses import dataclass
        >>> import torch, qtorch
        >>> @dataclass(frozen=True)
        ... class Rotate(Circuit):
        ...     num_wires = num_inputs = num_weights = 1
        ...     def apply(self, inputs, weights):
        ...         qml.RX(inputs[..., 0] + weights[0], 0)
        ...     def observables(self):
        ...         return [qml.Z(0)]
        >>> qtorch.backends.Simulator().run(Rotate(), torch.zeros(1, 1, 1), torch.zeros(1, 1))
        tensor([[[1.]]])
    """

    #: Whether a device gets PennyLane's own decompositions of the gates, as for the papers'
    #: circuits. A journal identifies a task by its gates, so never change this after a release.
    elementary_on_hardware: ClassVar[bool] = False

    @property
    @abstractmethod
    def num_wires(self) -> int:
        """The circuit acts on wires 0 to `num_wires - 1`."""

    @property
    @abstractmethod
    def num_inputs(self) -> int:
        """The length of a row of inputs."""

    @property
    @abstractmethod
    def num_weights(self) -> int:
        """The length of the weight vector."""

    @property
    def kept_states(self) -> int:
        """About how many states backpropagation keeps: one for each gate that has parameters."""
        return self.num_weights // 3

    @abstractmethod
    def apply(self, inputs: Tensor, weights: Tensor) -> None:
        """Queue the gates, for `inputs` of shape `(num_inputs,)` or `(rows, num_inputs)`."""

    @abstractmethod
    def observables(self) -> list[qml.operation.Operator]:
        """One observable an output, each diagonal in the computational basis.

        A change of basis belongs in `apply`, so that one set of shots serves every output.
        """

    def interpolation(self) -> Interpolation | None:
        """Sample points that replace measuring every row, or None if no exact set exists."""
        return None

    def __call__(self, inputs: Tensor, weights: Tensor) -> list[qml.measurements.ExpectationMP]:
        self.apply(inputs, weights)
        return [qml.expval(observable) for observable in self.observables()]
