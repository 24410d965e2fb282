"""What tracing leaves behind: a circuit, with the way from a call to it and on to the results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.ir.traced_circuit import TracedCircuit
from qtorch.maths.float64 import float64_device
from qtorch.tracing.arguments import ArgumentRoles
from qtorch.tracing.derived import DerivedLeaves, TrainedFactors
from qtorch.tracing.guards import Guards
from qtorch.tracing.pennylane.decomposed_tape import DecomposedTape
from qtorch.tracing.pennylane.layout import Layout


class Trace(NamedTuple):
    """A circuit that stands for a function while its guards hold.

    Attributes:
        sources: For each leaf after the inputs, its position among the weights and then `captured`,
            or -1 for one that is `derived`.
        captured: The tensors that the function reads besides its arguments.
        layout: How the circuit's outputs are arranged.
        reads_length: Whether the function may have asked for the number of rows.
        roles: For a bare QNode, how its arguments become the inputs and the weights.
        derived: The leaves that torch works out from the others, if there are any.
        factors: The observables' trainable coefficients, if there are any.
    """

    guards: Guards
    circuit: TracedCircuit
    sources: tuple[int, ...]
    captured: tuple[Tensor, ...]
    layout: Layout
    reads_length: bool = False
    roles: ArgumentRoles | None = None
    derived: DerivedLeaves | None = None
    factors: TrainedFactors | None = None

    @classmethod
    def of(
        cls,
        guards: Guards,
        tape: DecomposedTape,
        checked: bool,
        weights: Sequence[Tensor],
        layout: Layout,
    ) -> "Trace":
        """From a tape that was traced with these weights, or `Untraceable`.

        With `checked`, it will be run on values, so that its assumptions can be checked.
        """
        circuit, (_, *leaves), derived, factors = tape.traced(checked)
        positions = {id(tensor): position for position, tensor in enumerate(weights)}
        captured = tuple(each for each in leaves if each is not None and id(each) not in positions)
        positions |= {id(tensor): k for k, tensor in enumerate(captured, len(weights))}
        sources = tuple(-1 if tensor is None else positions[id(tensor)] for tensor in leaves)
        return cls(guards, circuit, sources, captured, layout, derived=derived, factors=factors)

    @property
    def is_direct(self) -> bool:
        """Whether the circuit is all of the work, so that `sources` and `layout` say everything."""
        return not (self.derived or self.factors)

    @property
    def is_one_job(self) -> bool:
        """Whether the results are the circuit's outputs, with no more than a change of shape."""
        return self.is_direct and not self.circuit.state_wires

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape in which `results` wants one row of the circuit's outputs."""
        return (self.circuit.outputs,) if self.factors else self.layout.shape

    def leaves(self, inputs: Tensor, weights: Sequence[Tensor], copies: int = 1) -> list[Tensor]:
        """The circuit's leaves in one call."""
        if not (inputs.is_cpu or self.is_one_job):  # The rest is worked out in float64.
            device = float64_device(inputs.device)
            inputs, weights = inputs.to(device), [each.to(device) for each in weights]
        if self.captured:
            captured = [tensor.to(inputs.device) for tensor in self.captured]
            if copies > 1:
                captured = [tensor.expand(copies, *tensor.shape) for tensor in captured]
            weights = [*weights, *captured]
        if self.derived:
            weights = [*weights, inputs.new_empty(0, dtype=torch.float64)]
        leaves = [inputs, *map(weights.__getitem__, self.sources)]
        return self.derived.filled_in(leaves, copies) if self.derived else leaves

    def results(self, outputs: Tensor, leaves: Sequence[Tensor]) -> Any:
        """What the caller gets, from the circuit's `(*, *row_shape)` outputs for these leaves."""
        if self.factors:
            outputs = self.factors.results(outputs, leaves, self.layout.shape)
        return self.layout.arranged(outputs)
