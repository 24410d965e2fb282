"""What the circuits for quantum signal processing (QSP) share.

Their inputs are the angles θ = arccos x, where x is a feature that the layer has already mapped
into [-1, 1] with its `squash` function, such as tanh. Equation numbers refer to Daskin (2024),
arXiv:2410.04218.
"""

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from qtorch.circuits.circuit import Circuit
from qtorch.circuits.steps import InSequence, Rotation, Subcircuit, when_set
from qtorch.maths.qsp import eq2_phases
from qtorch.messages import counted

#: Past this, a simulation takes minutes a row, and a device returns only noise.
MAX_GATES = 100_000


@dataclass(frozen=True)
class Resources:
    """What one row of inputs needs, if each circuit runs on its own.

    A hardware backend may run fewer programs, by placing circuits side by side on the device
    (`pack`), or by measuring at a few inputs and interpolating to the rows (`interpolate`).

    Attributes:
        circuits: How many circuits run.
        qubits: The width of each.
        gates: The one-qubit gates and CNOTs of each.
        cnots: The CNOTs among them.
        shots: The shots of each that bound every output's standard error by the precision asked.
    """

    circuits: int
    qubits: int
    gates: int
    cnots: int
    shots: int

    def beside(self, *others: "Resources") -> "Resources":
        """All the circuits together, with the largest needs of any."""
        every = (self, *others)
        largest = zip(*((r.qubits, r.gates, r.cnots, r.shots) for r in every), strict=True)
        return Resources(sum(r.circuits for r in every), *map(max, largest))

    def __str__(self) -> str:
        return (
            f"{counted(self.circuits, 'circuit')} of {counted(self.qubits, 'qubit')}, "
            f"{counted(self.gates, 'gate')} ({counted(self.cnots, 'CNOT')}) and "
            f"{counted(self.shots, 'shot')} each"
        )


class QSPCircuit(Circuit):
    """A circuit made of `Subcircuit`s, so that its size is known before any gate is queued."""

    #: Devices get PennyLane's own decompositions of the gates. Paid tasks are identified by their
    #: gates, so changing this would stop earlier ones from being replayed.
    elementary_on_hardware = True
    #: The advice in the error for a circuit that is too large.
    cure = "Lower the degree."

    @abstractmethod
    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        """The whole circuit."""

    @property
    def variance(self) -> Fraction:
        """A bound on the variance of what one shot says about a value."""
        return Fraction(1)

    @property
    def kept_states(self) -> int:
        """About how many state vectors backpropagation stores: one for each one-qubit gate."""
        gates, cnots = _gate_counts(self)
        return gates - cnots

    def apply(self, inputs: Tensor, weights: Tensor) -> None:
        self.check_size()
        self.steps(inputs, weights).queue()

    def resources(self, copies: int, precision: float, weight: float = 1) -> Resources:
        """What `copies` of this circuit need for a standard error of `precision` in each output.

        `weight` is the variance of a layer's output divided by that of one circuit's value: s² if
        the layer multiplies the value by s, and 1 / n if it averages n circuits.
        """
        if not 0 < precision < math.inf:
            raise ValueError(f"precision={precision!r} must be a positive standard error, as 0.01.")
        shots = self.variance * Fraction(weight) / Fraction(precision) ** 2
        return Resources(
            copies, self.num_wires, *_gate_counts(self), math.ceil(round(shots, 6)) or 1
        )

    def check_size(self, max_qubits: float = math.inf) -> None:
        """Refuse a circuit past `max_qubits` or `MAX_GATES`."""
        gates = _gate_counts(self)[0]
        if self.num_wires > max_qubits or gates > MAX_GATES:
            qubits = f"{max_qubits} qubits and " if max_qubits < math.inf else ""
            raise ValueError(
                f"{self} needs {self.num_wires} qubits and {gates:,} gates; the limit is "
                f"{qubits}{MAX_GATES:,} gates. {self.cure}"
            )


@functools.lru_cache(maxsize=256)
def _gate_counts(circuit: QSPCircuit) -> tuple[int, int]:
    sizes = circuit.num_inputs, circuit.num_weights
    steps = circuit.steps(*(torch.zeros(size, device="cpu") for size in sizes))
    return steps.gates, steps.cnots


def eq2(
    theta: Tensor,
    angles: Tensor,
    signal: str,
    target: int,
    index: list[int],
    control: int | None = None,
) -> Subcircuit:
    """The QSP sequence of Daskin's Eq. 2 on `target`: Z phases alternating with the signal W(a).

    With `index` wires, this is the direct sum of Eq. 5. Each basis state of those wires, called a
    slot, selects a sequence with its own input and angles. Without them there is one slot.

    Args:
        theta: Each slot's input arccos x, of shape `(*, slots)`.
        angles: Each slot's trainable angles for degree d, of shape `(slots, d + 1)`.
        signal: `"half-angle"` or `"direct"`.
        target: The signal qubit.
        index: The wires that choose the slot.
        control: A wire that must be 1 for anything to happen.
    """
    z_angles = -2 * eq2_phases(angles, signal).t()
    # W(a) is RX(-2 arccos a).
    theta = theta * (-2 if signal == "direct" else -1)
    if control is not None:
        z_angles, theta, index = when_set(z_angles), when_set(theta), [control, *index]
    first, *rest = (Rotation("Z", target, angle, index) for angle in reversed(z_angles.unbind()))
    w = Rotation("X", target, theta, index)
    return InSequence(first, *(InSequence(w, phase) for phase in rest))


def half_chain(rotations: list[Subcircuit], signal: Subcircuit) -> Subcircuit:
    """RY(t_d), then the signal and RY(t_k) for each lower k, given `rotations[k]` = RY(t_k).

    With `signal` = RZ(θ), this is V(x) of `qtorch.maths.qsp`. The phases of Eq. 2 are symmetric, so
    half of its chain determines the response, with d signal gates rather than 2d.
    """
    return InSequence(
        rotations[-1], *(InSequence(signal, rotation) for rotation in reversed(rotations[:-1]))
    )
