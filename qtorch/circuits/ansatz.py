"""A PennyLane template or function as the trainable block of a circuit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Ansatz:
    """`template(*weights, wires=...)`, fed from one flat vector."""

    template: Callable[..., object]
    shapes: tuple[Shape, ...]
    num_wires: int

    @classmethod
    def of(
        cls,
        template: Callable[..., object],
        depth: int,
        num_wires: int,
        shape: Sequence[int] | None,
    ) -> "Ansatz":
        """Without `shape`, ask `template.shape(depth, wires)`, or assume three angles a wire."""
        if not callable(template):
            raise TypeError(
                f"ansatz={template!r} must be a PennyLane template such as "
                "qml.BasicEntanglerLayers, or a function of (weights, wires)."
            )
        owner = template.func if isinstance(template, partial) else template
        found: Any = shape  # A template's `shape()` gives a number, a shape or a list of shapes.
        if found is None:
            found = (depth, num_wires, 3)
            if hasattr(owner, "shape"):
                try:
                    found = owner.shape(depth, num_wires)
                except TypeError as error:
                    raise TypeError(
                        f"The ansatz's shape() does not take (depth, wires): {error}. "
                        "Give the shape of its weights as ansatz_shape."
                    ) from error
        found = found if isinstance(found, Sequence) else [found]
        shapes = found if found and isinstance(found[0], Sequence) else [found]
        return cls(template, tuple(map(tuple, shapes)), num_wires)

    def check(self) -> None:
        """Run the template once, and refuse wires or trainable tensors that are not its own."""
        with torch.device("cpu"), torch.enable_grad():
            gates = self._gates()
        if unknown_wires := {wire for gate in gates for wire in gate.wires} - set(
            range(self.num_wires)
        ):
            raise ValueError(
                f"The ansatz acts on wires {sorted(unknown_wires, key=str)}, but the circuit has "
                f"only 0 to {self.num_wires - 1}. Use the `wires` that it is given."
            )
        if any(isinstance(a, Tensor) and a.requires_grad for gate in gates for a in gate.data):
            raise ValueError(
                "The ansatz uses a trainable tensor besides its `weights`, which the layer would "
                "neither train nor save. Take all angles from `weights`, sized by ansatz_shape."
            )

    @property
    def num_weights(self) -> int:
        """The length of the flat vector."""
        return sum(map(math.prod, self.shapes))

    def __call__(self, weights: Tensor) -> None:
        arguments, start = [], 0
        for shape in self.shapes:
            arguments.append(weights[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        self.template(*arguments, wires=list(range(self.num_wires)))

    @cached_property
    def closing_cnots(self) -> tuple[tuple[int, int], ...]:
        """The CNOT layer after which a measurement of wire 0 involves every wire (Fig. 1).

        The layer is empty for an ansatz that entangles and then ends on a CNOT layer of its own.
        """
        gates = self._gates()
        final_cnots = list(takewhile(lambda gate: gate.name == "CNOT", reversed(gates)))
        if final_cnots and any(len(gate.wires) > 1 for gate in gates[: -len(final_cnots)]):
            return ()
        # The wires that, after the ansatz's own CNOTs, hold the parity of all wires before them.
        parity = set(range(self.num_wires))
        for control, target in (gate.wires for gate in reversed(final_cnots)):
            if target in parity:
                parity ^= {control}
        cancel_wire_0 = [] if 0 in parity else [(0, min(parity))]
        return (*cancel_wire_0, *((wire, 0) for wire in sorted(parity - {0})))

    def _gates(self) -> list[qml.operation.Operator]:
        weights = torch.ones(self.num_weights, dtype=torch.float64, device="cpu")
        return _without_templates(qml.tape.make_qscript(self)(weights).operations)


def _without_templates(operations: list[qml.operation.Operator]) -> list[qml.operation.Operator]:
    gates = []
    for operation in operations:
        # PennyLane cannot decompose an exponential whose angle is a torch tensor.
        kept = qml.CNOT | qml.ops.Exp | qml.ops.Conditional
        stays_whole = isinstance(operation, kept) or len(operation.wires) < 2
        if stays_whole or not operation.has_decomposition:
            gates.append(operation)
        else:
            with qml.QueuingManager.stop_recording():
                gates += _without_templates(operation.decomposition())
    return gates
