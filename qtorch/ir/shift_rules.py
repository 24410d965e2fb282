"""How measured means at shifted parameters give a derivative, on a device and on the simulator.

A mean is sinusoidal in a rotation's angle and quadratic in an amplitude. So with an angle moved by
±c or an amplitude by ±sin c, the difference over 2 sin c is the exact derivative. A rotation with
controls has a second frequency, half the first, and takes two such differences.
"""

from collections.abc import Sequence
from enum import IntEnum
from math import pi, sin, sqrt
from typing import NamedTuple

import numpy as np

#: The ways to a gradient of measured values. The last one measures nothing.
GRADIENTS = ("parameter-shift", "spsa", "simulated")

# The length of SPSA's step in the space of k angles. On average it shrinks each Fourier term of
# the gradient by no more than cos(length / √k)^(k - 1) > 0.83. A shorter one drowns in shot noise.
_SPSA_LENGTH = 0.6


class Kind(IntEnum):
    """What a parameter of a circuit is."""

    ANGLE = 0
    CONTROLLED_ANGLE = 1
    AMPLITUDE = 2


#: Each rule's steps, with the factor of f(θ + step) - f(θ - step).
_RULES = {
    Kind.ANGLE: [(pi / 2, 0.5)],
    Kind.CONTROLLED_ANGLE: [
        (pi / 2, (sqrt(2) + 1) / sqrt(32)),
        (3 * pi / 2, (1 - sqrt(2)) / sqrt(32)),
    ],
    Kind.AMPLITUDE: [(1.0, 0.5)],
}


class ShiftPairs(NamedTuple):
    """Pairs of circuits that each move one parameter, at its place, by plus and minus a step.

    A derivative is the sum over its pairs of the factor times the difference of the two means.
    """

    places: np.ndarray
    steps: np.ndarray
    factors: np.ndarray


def parameter_shift(kinds: Sequence[Kind]) -> ShiftPairs:
    """The pairs that give the exact derivatives in parameters of these kinds."""
    pairs = [(place, *pair) for place, kind in enumerate(kinds) for pair in _RULES[kind]]
    places, steps, factors = np.array(pairs).reshape(-1, 3).T.copy()
    return ShiftPairs(places.astype(int), steps, factors)


def spsa(kinds: Sequence[Kind]) -> tuple[np.ndarray, float]:
    """The steps by which SPSA moves all parameters at once, and what divides the difference.

    With random signs Δ, df/dθ_k ≈ Δ_k (f(θ + steps Δ) - f(θ - steps Δ)) / divisor.
    """
    step = _SPSA_LENGTH / sqrt(len(kinds))
    return np.where(np.array(kinds) == Kind.AMPLITUDE, sin(step), step), 2 * sin(step)
