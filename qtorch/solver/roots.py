"""Fitting a target through its square.

A distance has a cusp where it reaches zero, which no series of low degree follows, so a fit stalls
long before it finds the function under the root. The square is smooth. The earlier layers are
fitted to the square, and a spare layer then takes the root, as a series of the highest degree.
"""

from dataclasses import dataclass

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.series_network import (
    Layer,
    Network,
    box_probes,
    centre_and_radius,
    chebyshev_points,
    interpolate,
    node_values,
)

#: A root whose least value is above this share of its greatest is smooth enough as it is.
_NEAR_ZERO = 0.2


@dataclass(frozen=True)
class SquareRoot:
    """The targets are `zero + sign * sqrt(mean + deviation * square)`, for squares of variance 1.

    Attributes:
        degree: The degree of the series that takes the root.
        expansion_error: Roughly the error of that series.
    """

    zero: float
    sign: float
    mean: float
    deviation: float
    degree: int
    expansion_error: float

    @classmethod
    def of(cls, y: Array, zero: Array, degree: int) -> "SquareRoot | None":
        """The root for one output that comes near `zero` without crossing it."""
        heights = y - zero[:, None]
        least, most = np.abs(heights).min(), np.abs(heights).max()
        if len(y) > 1 or heights.min() < -1e-12 < 1e-12 < heights.max():
            return None
        if not least < _NEAR_ZERO * most:
            return None
        squares, expansion_error = heights**2, 4 * np.exp(-degree * least / most / 2) / degree**2
        return cls(
            zero[0], np.sign(heights.sum()), squares.mean(), squares.std(), degree, expansion_error
        )

    def squares(self, y: Array) -> Array:
        """The standardised squares of the targets, to which the earlier layers are fitted."""
        return ((y - self.zero) ** 2 - self.mean) / self.deviation

    def __call__(self, squares: Array) -> Array:
        """The targets that these squares stand for."""
        return self.zero + self.sign * np.sqrt(np.maximum(self.mean + self.deviation * squares, 0))

    def appended_to(self, network: Network, x: Array) -> Network:
        """A network of the unmapped inputs `x`, followed by a layer that takes the root."""
        on_rows = node_values(network, x)[-1]
        in_box = np.nan_to_num(node_values(network, box_probes(len(x), 4096))[-1])
        low, high = on_rows.min(), on_rows.max()
        floor, ceiling = -self.mean / self.deviation, 2 * high - low
        # The range stops at the branch point: a kink inside it would cost far more digits.
        ends = np.clip([min(in_box.min(), low), max(in_box.max(), high)], floor, ceiling)
        centre, radius = centre_and_radius(ends[None])
        radius = np.maximum(radius, 1e-9)
        series = interpolate(self(centre + radius * chebyshev_points(self.degree + 1))[None])
        last = Layer(series, np.zeros(1, np.intp), np.ones((1, 1)), np.zeros(1))
        return [*network[:-1], network[-1].rescaled(centre, radius), last]
