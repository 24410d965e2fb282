"""Numerical analytic continuation of an exact fit, to the whole box of the inputs.

A new row near a corner of the box gives hidden values beyond every fitted one. A polynomial
diverges there once it is further out than the function's nearest singularity in the complex plane.
A rational function models the singularity and stays accurate. So each activation is replaced by the
simplest rational approximant that agrees with it on the rows, expanded as a Chebyshev series over
the range that the whole box gives its input.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial.chebyshev import chebval

from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import Coordinates
from qtorch.solver.series_network import (
    ForwardPass,
    Layer,
    Network,
    apply,
    basis,
    box_probes,
    centre_and_radius,
    chebyshev_points,
    interpolate,
    node_ranges,
    truncated,
)

Function = Callable[[Array], Array]

#: How far past the rows a hidden range may go, in half-widths.
_FURTHEST = 2
#: Correlated inputs fill little of their box, and the rest of it can hold singularities. So a range
#: is extended by each of these fractions of the full extension in turn, until one is accurate.
_SHARES = (1.02, 0.9, 0.75, 0.6, 0.4, 0.2, 0.1, 0)
_MOST_TERMS = 32
#: AAA stops at this many accurate approximants, so that one is likely to have no spurious pole.
_CANDIDATES = 4
#: Errors are estimated by the median over this many approximants, as one may have a spurious pole.
_ALTERNATIVES = 3
#: A replacement may move the outputs by this many times the fit's own error.
_SLACK = 2
#: A fitted series that spans this many times more off the rows than on them has diverged.
_DIVERGENCE_RATIO = 1.5


def tolerated_error(error: float) -> float:
    """How far a fit's `error` on the rows may rise in exchange for better extrapolation."""
    return max(error, min(30 * error, 1e-7), 3e-10)


def in_linear_coordinates(
    network: Network, coords: Coordinates, degree: int, error: float
) -> Network:
    """A network that was fitted in `coords` to `error`, as a function of the unmapped inputs."""
    first, *rest = network
    if coords.curvatures.any():
        points = coords(np.tile(chebyshev_points(degree + 1), (len(coords.curvatures), 1)))
        (first,) = truncated([first.with_series(interpolate(first.values(points)))], error / 30)
    return [first, *rest]


class Continuation:
    """A network that was fitted in `coords` to `error`, with its activations on the rows `x`."""

    def __init__(self, network: Network, x: Array, coords: Coordinates, error: float) -> None:
        self.network, self.x, self.coords = network, x, coords
        forward = ForwardPass.of(network, basis(coords(x), network[0].count))
        blocks, shape = forward.jacobian(), forward.outputs.shape
        self.inputs = [terms[1] for terms in forward.bases]
        self.slots = []
        for layer, inputs, block in zip(network, self.inputs, blocks, strict=True):
            # A slot's constant term moves the outputs just as any error in its value does.
            weights = np.linalg.norm(block[:: layer.count].reshape(-1, *shape), axis=1)
            slots = zip(layer.series, inputs[layer.reads], weights, strict=True)
            self.slots.append([_Approximants(s, x, w, _SLACK * error) for s, x, w in slots])

    def expanded(self, degree: int) -> Network:
        """As `in_linear_coordinates`, with each activation continued beyond the fitted rows."""
        x, probes = self.x, box_probes(len(self.x), 4096)
        layers: list[Layer] = []
        for layer, inputs, slots in zip(self.network, self.inputs, self.slots, strict=True):
            if layers:
                reached = apply(layers[-1], probes)
                domains = []
                for node, ends in enumerate(np.c_[reached.min(1), reached.max(1)]):
                    readers = [slots[s] for s in np.flatnonzero(layer.reads == node)]
                    domains.append(_widest_domain(readers, ends, degree))
                centre, radius = np.transpose(domains)
                layers[-1] = layers[-1].rescaled(centre, radius)
                probes = ((reached - centre[:, None]) / radius[:, None]).clip(-1, 1)
                points = centre[:, None] + radius[:, None] * chebyshev_points(degree + 1)
                rows = (inputs - centre[:, None]) / radius[:, None]
            else:
                points, rows = self.coords(np.tile(chebyshev_points(degree + 1), (len(x), 1))), x
            series = [
                s.expand(points[n], rows[n])[0] for s, n in zip(slots, layer.reads, strict=True)
            ]
            layers.append(layer.with_series(np.array(series)))
        return truncated(layers, 0)

    def alternatives(self, x: Array) -> Array:
        """`(3, outputs, rows)`: three other continuations, which fit the rows equally well."""
        outputs = []
        for choice in range(_ALTERNATIVES):
            values = self.coords(x)
            for layer, slots in zip(self.network, self.slots, strict=True):
                inputs = values[layer.reads]
                activations = [
                    s.alternatives[choice](v) for s, v in zip(slots, inputs, strict=True)
                ]
                values = layer.mix @ activations + layer.bias[:, None]
            outputs.append(self.coords.restored(values))
        return np.array(outputs)


class _Approximants:
    """One activation on the rows, and the functions that agree with it there, simplest first."""

    def __init__(self, series: Array, inputs: Array, weights: Array, allowed: float) -> None:
        self.inputs, self.weights, self.allowed = inputs, weights, allowed
        self.values = np.asarray(chebval(inputs, series), np.float64)
        rationals = _aaa_approximants(inputs, self.values, weights, allowed)
        self.functions: list[Function] = [*rationals, np.polynomial.Chebyshev(series)]
        # Approximants of higher order are more accurate. The series fills in if there are too few.
        padding = [self.functions[-1]] * _ALTERNATIVES
        self.alternatives = [*padding, *rationals][-_ALTERNATIVES:]

    def expand(self, points: Array, rows: Array) -> tuple[Array, bool]:
        """Interpolate the simplest function that gives an accurate series at `points`.

        Returns the series and whether it is accurate on `rows`, the inputs in its variable.
        """
        values = np.array([function(points) for function in self.functions])
        series = interpolate(values)
        terms = basis(rows, len(points))
        errors = self._errors(series @ terms)
        rational = errors[:-1].min(initial=np.inf)
        least = rational if rational <= tolerated_error(self.allowed) else errors.min()
        chosen = np.argmax(errors <= 3 * max(self.allowed, least))
        by_degree = self._errors(np.cumsum(series[chosen, :, None] * terms, 0))
        degree = np.argmax(by_degree <= 1.5 * max(self.allowed, by_degree[-1]))
        series[chosen, degree + 1 :] = 0
        diverges = chosen == len(errors) - 1 and np.ptp(values[-1]) > _DIVERGENCE_RATIO * np.ptp(
            self.values
        )
        return series[chosen], errors[chosen] <= 3 * tolerated_error(self.allowed) and not diverges

    def _errors(self, values: Array) -> Array:
        residuals = (values - self.values) * self.weights
        return np.nan_to_num(
            np.sqrt(np.vecdot(residuals, residuals) / len(self.values)), nan=np.inf
        )


def _widest_domain(slots: list[_Approximants], reached: Array, degree: int) -> tuple[float, float]:
    """The centre and radius of the widest part of `reached` where a node's series are accurate."""
    inputs = slots[0].inputs
    (middle,), (half,) = node_ranges(inputs[None])
    sides = np.array([-1, 1])
    wanted = np.clip(sides * (reached - middle) / half - 1, 0, _FURTHEST)
    for share in _SHARES:
        (centre,), (radius,) = centre_and_radius(middle + half * sides * (1 + share * wanted)[None])
        points = centre + radius * chebyshev_points(degree + 1)
        if all(slot.expand(points, (inputs - centre) / radius)[1] for slot in slots):
            break
    return centre, radius


def _aaa_approximants(x: Array, values: Array, weights: Array, allowed: float) -> list[Function]:
    """Rational functions of rising order, until a few have a weighted RMS error within `allowed`.

    This is the AAA algorithm (Nakatsukasa, Sète and Trefethen, 2018). SciPy's takes no weights,
    so it would spend its terms on values that hardly affect the outputs.
    """
    _, first, group = np.unique(x.round(12), return_index=True, return_inverse=True)
    x, values, weights = x[first], values[first], np.sqrt(np.bincount(group, weights**2) / len(x))
    residuals = weights * (values - values.mean())
    functions: list[Function] = []
    errors = []
    free = np.ones(len(x), bool)
    for _ in range(min(_MOST_TERMS, len(x) // 2)):
        free[np.argmax(np.where(free, np.abs(residuals), -1))] = False
        loewner = (values[free, None] - values[~free]) / (x[free, None] - x[~free])
        barycentric_weights = np.linalg.svd(weights[free, None] * loewner, full_matrices=False)[2][
            -1
        ]
        function = partial(_barycentric, x[~free], values[~free], barycentric_weights)
        residuals = np.zeros(len(x))
        residuals[free] = weights[free] * (values[free] - function(x[free]))
        functions.append(function)
        errors.append(np.nan_to_num(np.linalg.norm(residuals), nan=np.inf))
        if sum(error <= allowed for error in errors) == _CANDIDATES:
            break
    return [
        f for f, error in zip(functions, errors, strict=True) if error <= tolerated_error(allowed)
    ]


def _barycentric(support: Array, values: Array, barycentric_weights: Array, x: Array) -> Array:
    gaps = x[:, None] - support
    terms = barycentric_weights / np.where(gaps == 0, 1e-100, gaps)
    return terms @ values / terms.sum(1)
