"""The coordinates in which the first layer is fitted.

Powers, ratios and logarithms of a positive input are singular at zero, so they need a high degree
in the input but a low one in its logarithm. Few rows determine those few coefficients, and the
function that they give can then be expanded in the input itself to any degree.
"""

from dataclasses import dataclass

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.roots import SquareRoot
from qtorch.solver.series_network import centre_and_radius

#: New rows seldom fall further outside the old ones than this many of their mean spacings.
_SPACINGS = 6
#: Over a range narrower than this, a logarithm is as good as a straight line.
_LEAST_CURVATURE = 0.1
#: A truncated series only approximates a logarithm. Logarithms whose truncation error is below the
#: first number are tried first, and those whose error is above the second are never tried.
_NEGLIGIBLE_ERROR, _MOST_ERROR = 1e-13, 1e-4


@dataclass(frozen=True)
class Coordinates:
    """A map of each input from [-1, 1] onto [-1, 1].

    Attributes:
        curvatures: Each map is an affine function of log(1 + curvature * x). Zero is the identity.
        expansion_error: Roughly the error of expanding these maps in series of the highest degree.
        root: Set if the network is fitted to the squares of the targets.
    """

    curvatures: Array
    expansion_error: float = 0.0
    root: SquareRoot | None = None

    def __call__(self, x: Array) -> Array:
        """The coordinates of `(inputs, rows)` values."""
        mapped = x.copy()
        for row in np.flatnonzero(self.curvatures):
            curvature = self.curvatures[row]
            mapped[row] = (
                np.log1p(curvature * x[row]) - np.log1p(-(curvature**2)) / 2
            ) / np.arctanh(curvature)
        return mapped

    def with_root(self, root: SquareRoot | None) -> "Coordinates":
        """The same maps of the inputs, for the squares of the targets if there is a root."""
        return (
            Coordinates(self.curvatures, self.expansion_error + root.expansion_error, root)
            if root
            else self
        )

    def targets(self, y: Array) -> Array:
        """The targets that a network is fitted to: `y`, or its squares if there is a root."""
        return self.root.squares(y) if self.root else y

    def restored(self, outputs: Array) -> Array:
        """The inverse of `targets`."""
        return self.root(outputs) if self.root else outputs


def input_box(inputs: Array, degree: int) -> tuple[Array, Array]:
    """The centre and the half-width of each column's range, with room for new rows."""
    centre, radius = centre_and_radius(inputs.T)
    room = radius * min(2 * _SPACINGS / len(inputs), 0.05)
    # Formulas are often singular at zero, so the added room stops short of zero: by as much as a
    # series of `degree` needs, and by more if the rows themselves keep well away from it.
    gap = np.abs(centre) - radius
    kept = np.minimum(gap * (2 / 3), radius * (32 / degree**2))
    kept = np.where(gap > 0.75 * room, np.maximum(kept, gap / 3), kept)
    inward = np.where(gap >= 0, np.minimum(room, gap - kept), room)
    return centre + np.sign(centre) * (room - inward) / 2, radius + (room + inward) / 2


def coordinate_systems(centre: Array, radius: Array, degree: int) -> list[Coordinates]:
    """The distinct coordinates for this box, in the order in which to try them."""
    curvatures = np.divide(radius, centre, out=np.zeros_like(radius), where=radius < np.abs(centre))
    curvatures[np.abs(curvatures) < _LEAST_CURVATURE] = 0
    # The Chebyshev coefficients of log(1 + c x) fall by exp(-arccosh(1 / |c|)) with each order.
    with np.errstate(divide="ignore"):
        errors = np.exp(-degree * np.arccosh(1 / np.abs(curvatures))) / degree**1.5
    systems = {}
    linear = np.zeros(len(errors), bool)
    for logarithmic in (errors < _NEGLIGIBLE_ERROR, linear, errors < _MOST_ERROR):
        chosen = np.where(logarithmic, curvatures, 0)
        systems[tuple(chosen)] = Coordinates(chosen, errors[logarithmic].max(initial=0))
    return list(systems.values())
