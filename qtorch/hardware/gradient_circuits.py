"""Derivatives of measured values with respect to a circuit's coordinates.

Both methods move the angles of single gates, or single amplitudes, and never a weight. The chain
rule then sums over the gates that depend on a weight or an input, so shared ones stay exact.
"""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from qtorch.hardware.device_spec import DeviceLimitError
from qtorch.hardware.packing import Batch, Packing
from qtorch.ir.shift_rules import Kind, parameter_shift, spsa
from qtorch.simulator import limits

_CHUNK = 1024
# How many copies of the measured values are in memory at once while a gradient is computed.
_COPIES = 4


@dataclass(frozen=True)
class Settings:
    """`size` circuits to measure. `at` maps their indices to their coordinates and bases."""

    packing: Packing
    size: int
    at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def __post_init__(self) -> None:
        circuit = self.packing.circuit
        if 8 * self.size * circuit.num_outputs > limits.MAX_STATE_BYTES // _COPIES:
            raise DeviceLimitError(
                f"This pass would measure {circuit.num_outputs:,} values in each of {self.size:,} "
                "circuits, which is more than fits in memory. Pass fewer rows at a time, or return "
                "the probabilities of fewer wires."
            )

    @property
    def batch(self) -> Batch:
        """These circuits as a batch for the backend to measure."""
        return Batch(self.packing, self.size, lambda n: self.packing.circuit.angles(*self.at(n)))

    def shares(self, means: np.ndarray) -> np.ndarray:
        """What each setting adds to the columns, from the batch's measured means."""
        chunks = np.split(np.arange(self.size), range(_CHUNK, self.size, _CHUNK))
        return np.vstack([self.packing.circuit.shares(means[n], *self.at(n)) for n in chunks])


class Differences(Protocol):
    """Circuits to measure, and the way from their values to a gradient."""

    settings: Settings

    def jacobian(self, means: np.ndarray) -> np.ndarray:
        """From the settings' measured means to derivatives, `(points, moved, columns)`."""


class ParameterShift:
    """df/dθ = (f(θ + π/2) - f(θ - π/2)) / 2, in each basis whose light cone holds θ."""

    def __init__(self, packing: Packing, coordinates: np.ndarray, moved: np.ndarray) -> None:
        cones = packing.circuit.light_cones[:, moved]
        self.coordinates, self.moved = coordinates, moved
        self.places, self.bases = np.nonzero(cones.T)
        # A compiled circuit has no controlled rotations, so each coordinate takes one pair.
        _, self.steps, self.factors = parameter_shift(_kinds(packing, moved))
        self.settings = Settings(packing, self.size(len(coordinates), cones), self._shifted)

    @staticmethod
    def size(points: int, cones: np.ndarray) -> int:
        """How many circuits the gradient takes, for the `(bases, moved)` light cones."""
        return 2 * points * int(cones.sum())

    def jacobian(self, means: np.ndarray) -> np.ndarray:
        pairs = self.settings.shares(means).reshape(len(self.coordinates), len(self.places), 2, -1)
        firsts = np.searchsorted(self.places, range(len(self.moved)))
        return np.add.reduceat(pairs[:, :, 0] - pairs[:, :, 1], firsts, 1) * self.factors[:, None]

    def _shifted(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point, pair, minus = np.unravel_index(numbers, (len(self.coordinates), len(self.places), 2))
        shifted, place = self.coordinates[point], self.places[pair]
        shifted[np.arange(len(shifted)), self.moved[place]] += self.steps[place] * (1 - 2 * minus)
        return shifted, self.bases[pair]


class Spsa:
    """df/dθ_k ≈ Δ_k (f(θ + cΔ) - f(θ - cΔ)) / (2 sin c), for random signs Δ.

    Every point and basis has signs of its own, and placements that are left over try further signs:
    both lower the variance at no cost. The signs come from a hash of the angles and of how often
    these angles have been differentiated, so a killed run asks for the same programs again, and
    finds them in its journal, while a gradient that is repeated has fresh directions.
    """

    def __init__(
        self, packing: Packing, coordinates: np.ndarray, moved: np.ndarray, history: Counter[bytes]
    ) -> None:
        cones = packing.circuit.light_cones[:, moved]
        self.coordinates, self.moved, self.history = coordinates, moved, history
        self.key = hashlib.sha256(coordinates.astype(np.float32).tobytes()).digest()
        least = self.size(len(coordinates), cones)
        directions = packing.programs(least) * len(packing.placements) // least
        self.bases = np.flatnonzero(cones.any(1)).repeat(directions)
        random = np.random.default_rng([history[self.key], *self.key])
        signs = 1 - 2 * random.integers(2, size=(len(coordinates), len(self.bases), len(moved)))
        self.signs, self.directions = signs * cones[self.bases], directions
        self.steps, self.divisor = spsa(_kinds(packing, moved))
        self.settings = Settings(packing, least * directions, self._perturbed)

    @staticmethod
    def size(points: int, cones: np.ndarray) -> int:
        """The fewest circuits that the gradient takes, for the `(bases, moved)` light cones."""
        return 2 * points * int(cones.any(1).sum())

    def jacobian(self, means: np.ndarray) -> np.ndarray:
        self.history[self.key] += 1
        pairs = self.settings.shares(means).reshape(*self.signs.shape[:2], 2, -1)
        slopes = (pairs[:, :, 0] - pairs[:, :, 1]) / self.divisor
        return self.signs.swapaxes(1, 2) @ slopes / self.directions

    def _perturbed(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point, trial, minus = np.unravel_index(numbers, (*self.signs.shape[:2], 2))
        perturbed = self.coordinates[point]
        perturbed[:, self.moved] += self.steps * (1 - 2 * minus[:, None]) * self.signs[point, trial]
        return perturbed, self.bases[trial]


def _kinds(packing: Packing, moved: np.ndarray) -> list[Kind]:
    return [Kind.ANGLE if each < packing.circuit.num_slots else Kind.AMPLITUDE for each in moved]
