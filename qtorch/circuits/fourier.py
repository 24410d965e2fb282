"""The circuits of Fig. 1 in Kordzanganeh et al., https://arxiv.org/abs/2212.00736."""

from dataclasses import dataclass

import pennylane as qml
from torch import Tensor

from qtorch.circuits.ansatz import Ansatz
from qtorch.circuits.circuit import Circuit
from qtorch.maths.encodings import Term, wavenumbers
from qtorch.maths.trigonometric import TrigonometricGrid


@dataclass(frozen=True)
class FourierCircuit(Circuit):
    """Trainable blocks with Z rotations by the inputs between them. Output k is Z on wire k.

    Attributes:
        features: How many features are encoded.
        outputs: How many wires are measured.
        terms: The gates that encode each feature.
        parallel: A feature's repeats lie on wires of their own, rather than one after another.
        prescaled: The inputs are the gates' angles, feature by feature, rather than the features.
        ansatz: The trainable block.
    """

    elementary_on_hardware = True

    features: int
    outputs: int
    terms: tuple[Term, ...]
    parallel: bool
    prescaled: bool
    ansatz: Ansatz

    @property
    def repeats(self) -> int:
        """How many wires (parallel) or encoding layers (sequential) a feature has."""
        return 1 + max(max(term.slots) for term in self.terms)

    @property
    def blocks(self) -> int:
        """How often the ansatz appears."""
        return 2 if self.parallel else self.repeats + 1

    @property
    def num_wires(self) -> int:
        return self.ansatz.num_wires

    @property
    def num_inputs(self) -> int:
        return self.features * (len(self.terms) if self.prescaled else 1)

    @property
    def num_weights(self) -> int:
        return self.blocks * self.ansatz.num_weights

    def apply(self, inputs: Tensor, weights: Tensor) -> None:
        first, *later = weights.reshape(self.blocks, self.ansatz.num_weights)
        self.ansatz(first)
        for layer, block in enumerate(later):
            for feature in range(self.features):
                for index in range(len(self.terms)) if self.parallel else [layer]:
                    self._encode(inputs, feature, index)
            self.ansatz(block)
        for wires in self.ansatz.closing_cnots:
            qml.CNOT(wires)

    def observables(self) -> list[qml.operation.Operator]:
        return [qml.Z(wire) for wire in range(self.outputs)]

    def interpolation(self) -> TrigonometricGrid:
        if self.prescaled:
            return TrigonometricGrid(self.num_inputs, 1)
        if len(self.terms) > self.repeats:
            return TrigonometricGrid(self.features, round(wavenumbers(self.terms)[0][-1]))
        return TrigonometricGrid(self.features, round(sum(abs(t.scale) for t in self.terms)))

    def _encode(self, inputs: Tensor, feature: int, index: int) -> None:
        slots, scale = self.terms[index]
        if self.prescaled:
            angle = inputs[..., feature * len(self.terms) + index]
        else:
            angle = scale * inputs[..., feature]
        wires = [feature * self.repeats + slot for slot in slots] if self.parallel else [feature]
        (qml.RZ if len(wires) == 1 else qml.MultiRZ)(angle, wires)
