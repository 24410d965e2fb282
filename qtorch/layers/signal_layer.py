"""What the QSP layers share."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from qtorch.backends.backend import Backend
from qtorch.checks import check_count
from qtorch.layers.quantum_layer import QuantumLayer, in_compute_dtype
from qtorch.maths import qsp
from qtorch.simulator import limits
from qtorch.simulator.autograd import fits_kernel
from qtorch.simulator.qsp.polynomials import Polynomials
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    from qtorch.circuits.qsp_circuit import QSPCircuit, Resources

#: Nearer than this to ±1, the slope of arccos would magnify a circuit's errors over 70 times.
_EDGE = 1e-4
#: The most rotations to evaluate at sample points. More take minutes a step, and tens of gigabytes.
_MAX_WORK = 2**30


def check_degree(degree: object) -> int:
    """Return `degree` as an int, refusing what is no degree or too high a one."""
    count = check_count("degree", degree)
    if count > qsp.MAX_DEGREE:
        raise ValueError(
            f"degree={count} is above the limit of {qsp.MAX_DEGREE}, as time and memory grow with "
            "its square. Stack layers of lower degree: their degrees multiply."
        )
    return count


def new_angles(
    circuits: int,
    degree: int,
    readout: str,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
) -> nn.Parameter:
    """An uninitialised parameter for the angles, or `ValueError` if the layer is too large."""
    work = circuits * (degree + 1) * (qsp.polynomial_degree(degree, readout) + 1)
    if work > _MAX_WORK:
        raise ValueError(
            f"{circuits:,} activations of degree {degree} take {work:,} rotations at their nodes "
            f"in every step; the limit is {_MAX_WORK:,}. Use a lower degree or fewer activations: "
            'mixing="hadamard" has one a slot, not one an edge, and num_features=1 shares one.'
        )
    return nn.Parameter(torch.empty(circuits, degree + 1, device=device, dtype=dtype))


class SignalLayer(QuantumLayer):
    """A layer whose circuits take the arccosine of each squashed input as an angle."""

    squash: str

    @property
    @abstractmethod
    def quantum_circuit(self) -> QSPCircuit:
        """The circuit that backends run."""

    @abstractmethod
    def resources(self, *, precision: float = 0.01) -> Resources:
        """The qubits, gates and shots that one row needs, for this standard error an output."""

    def signal_angles(self, rows: Tensor) -> Tensor:
        """The arccosines of the squashed inputs, for a circuit that is small enough to run."""
        self.quantum_circuit.check_size(limits.MAX_QUBITS)
        if self.squash == "tanh":
            # arccos(tanh x), in a form whose slope is finite everywhere.
            return math.pi / 2 - 2 * torch.atan(torch.tanh(rows / 2))
        return rows.clamp(-1, 1).acos()

    def whole_rows(self, rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """`before` for a circuit that takes a whole row, once for each row of `weights`."""
        return self.signal_angles(rows).unsqueeze(1).expand(-1, len(weights), -1), weights

    def through_circuit(self, backend: Backend, x: Tensor) -> Tensor:
        if self.squash == "tanh" or not x.requires_grad:
            return super().through_circuit(backend, x)
        # At ±1 a circuit's slope is zero and that of arccos infinite, so no measurement can give
        # their product. Inputs there take their gradient from the polynomial.
        inner, fixed = self._signals(x).abs() < 1 - _EDGE, x.detach()
        y = super().through_circuit(backend, torch.where(inner, x, fixed))
        at_edges = self.shortcut(torch.where(inner, fixed, x), None)
        return y + (at_edges - self.shortcut(fixed, None))

    @abstractmethod
    def shortcut(self, x: Tensor, noise: ShotNoise | None) -> Tensor:
        """The output from the circuits' Chebyshev series, with the noise of their shots."""

    def _signals(self, x: Tensor) -> Tensor:
        """The values that the squash is applied to."""
        return x


class QSPLayer(SignalLayer):
    """A layer made of independent QSP circuits, each with one row of `angles`."""

    angles: nn.Parameter
    signal = "half-angle"
    readout: str

    @property
    def degree(self) -> int:
        """The degree in the squashed input of each circuit's polynomial P."""
        return self.angles.shape[1] - 1

    @property
    def dtype(self) -> torch.dtype:
        return self.angles.dtype

    @property
    def qsp_phases(self) -> Tensor:
        """The phases of Eq. 2, one row a circuit: 2d + 1 each, or d + 1 for the direct signal."""
        return qsp.eq2_phases(self.angles, self.signal)

    def chebyshev_coefficients(self) -> Tensor:
        """Each circuit's readout as a Chebyshev series in the squashed input, one row a circuit."""
        return Polynomials(self.signal, self.readout)(in_compute_dtype(self.angles))

    def set_degree(self, degree: int) -> None:
        """Append zero angles, which leaves Re P unchanged, or drop the last ones.

        `angles` is then a new parameter, which an existing optimiser does not hold.
        """
        kept = nn.functional.pad(self.angles.detach(), (0, check_degree(degree) - self.degree))
        self.angles = nn.Parameter(kept, self.angles.requires_grad)

    def _polynomials(self) -> tuple[Polynomials | None, Tensor]:
        """What a layer's kernel starts from: the angles, or in inference their coefficients."""
        angles = in_compute_dtype(self.angles)
        if not torch.is_grad_enabled() and fits_kernel([angles]):
            return None, _cached_coefficients(self, angles)
        return Polynomials(self.signal, self.readout), angles


_coefficient_cache: WeakKeyDictionary[QSPLayer, tuple[tuple[object, ...], Tensor, Tensor]] = (
    WeakKeyDictionary()
)


def _cached_coefficients(layer: QSPLayer, angles: Tensor) -> Tensor:
    """The layer's coefficients, cached because for a few rows they cost most of the call.

    The angles are compared by value, because a write through `.data` leaves the version counter
    unchanged. On an accelerator the comparison would synchronise, so the cache is for the CPU only.
    """
    kind = (layer.signal, layer.readout, angles.dtype)
    known = _coefficient_cache.get(layer)
    if known is None or known[0] != kind or not torch.equal(known[1], angles):
        known = kind, angles.clone(), Polynomials(layer.signal, layer.readout)(angles)
        _coefficient_cache[layer] = known
    return known[2]


def smooth_angles(degree: int, signal: str, readout: str) -> list[float]:
    """Angles whose readout is a smooth ramp of full height, or a bowl where parity forbids one.

    Zero angles will not do: their probabilities oscillate as the square of T_d.
    """
    angles = [0.0] * (degree + 1)
    if signal == "direct":
        # Opposite quarter turns cancel signals in pairs, which leaves T_1 or T_2.
        for position in range(1, degree - 1 + degree % 2):
            angles[position] = (-1) ** position * math.pi / 2
        angles[0], angles[-1] = 0.18 + math.pi / 4, 0.18 - math.pi / 4
    elif readout == "real":
        # Gives x sin 1.2. At π/2 the height would have no gradient.
        angles[1] = 1.2
    elif readout == "plus":
        # A first quarter turn hides the signals from the readout until the last angles.
        angles[0] = math.pi / 2
        angles[-2] -= math.pi / 4
        angles[-1] += math.pi / 4
    elif degree > 1:
        angles[0] = math.pi / 2
        angles[-3] -= math.pi / 4
        angles[-2] += math.pi / 2
    return angles
