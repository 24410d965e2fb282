"""From fitted KANs to formulas: matching activations, and finding columns that enter as sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebval

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.clock import Clock
from qtorch.solver.formulas.curve_fitting import fit_elementary
from qtorch.solver.formulas.simplifying import simplified, substituted
from qtorch.solver.formulas.tree import EXP, Factor, ProductTerm, constant, product_of, sum_of
from qtorch.solver.formulas.weighted_rows import WeightedRows
from qtorch.solver.marquardt import descend
from qtorch.solver.model_conversion import read_network
from qtorch.solver.series_network import Layer, Network, centre_and_radius, node_values, size
from qtorch.solver.solve_data import in_units

#: An activation below this share of its node's spread is left out, however exact the fit.
_NEGLIGIBLE = 1e-4
_MOST_ACTIVATIONS, _READ_ROWS = 16, 256
#: Two columns enter as a sum or a difference if their slopes disagree by less than this share.
_MISMATCH = 0.03


@dataclass(frozen=True)
class FittedNetwork:
    """A network of `inputs`, which stand for the rows' columns, whose output is y or log |y|.

    Attributes:
        error: The RMS error, over the standard deviation of what it was fitted to.
    """

    network: Network
    inputs: Array
    error: float
    logarithmic: bool = False


def trained_network(model: QSPKAN, x: Array, y: Array) -> FittedNetwork:
    """The user's network, as a function of those columns of `x` that vary."""
    inputs, (centre, radius) = _in_box(x), centre_and_radius(x)
    units = y.mean(keepdims=True), y.std(keepdims=True)
    degree = int(np.clip(model.degree, 32, 128))
    first, *rest = read_network(model, degree, inputs, (centre, radius), units)
    kept = radius[first.reads] > 0
    reads = np.cumsum(radius > 0)[first.reads[kept]] - 1
    bias = first.bias + first.mix[:, ~kept] @ first.series[~kept, 0]
    network = [Layer(first.series[kept], reads, first.mix[:, kept], bias), *rest]
    errors = node_values(network, inputs[radius > 0])[-1][0] - (y - units[0]) / units[1]
    return FittedNetwork(network, inputs[radius > 0], float(np.sqrt(np.mean(errors**2))))


def small_networks(
    rows: WeightedRows, random: np.random.Generator, clock: Clock
) -> Iterator[FittedNetwork]:
    """A sum of functions of one column each, their product, and any function of such a sum."""
    logs = np.where((rows.positive & rows.invertible)[:, None], rows.logs, rows.x)

    def best_fit(logarithmic: bool, hidden: list[int], degrees: tuple[int, ...]) -> FittedNetwork:
        fits = (
            _fit_network(_in_box(inputs), rows.y, logarithmic, hidden, degrees, random, clock)
            for inputs in (logs, rows.x)
        )
        return min(fits, key=lambda fitted: fitted.error)

    yield best_fit(logarithmic=False, hidden=[], degrees=(2, 12))
    if rows.has_one_sign:
        yield best_fit(logarithmic=True, hidden=[], degrees=(2, 12))
    if rows.columns > 1:
        yield best_fit(logarithmic=False, hidden=[1], degrees=(2, 3, 5, 8, 12))


def wide_networks(
    rows: WeightedRows, random: np.random.Generator, clock: Clock
) -> Iterator[FittedNetwork]:
    """Networks that approximate almost any law well enough to estimate its gradient."""
    hidden = [5, 2] if rows.columns <= 12 else []
    for logarithmic in (False, True) if rows.has_one_sign else (False,):
        yield _fit_network(_in_box(rows.x), rows.y, logarithmic, hidden, (3, 4), random, clock)


def formulas_of(fitted: FittedNetwork, rows: WeightedRows, clock: Clock) -> Iterator[Factor]:
    """The network with an elementary function for each activation, unless it has too many."""
    values = node_values(fitted.network, fitted.inputs[:, :_READ_ROWS])
    needed, edges = {0}, []
    for layer, (inputs, outputs) in reversed(
        list(zip(fitted.network, pairwise(values), strict=True))
    ):
        curves = {
            (j, i): chebval(inputs[i], np.where(layer.reads == i, layer.mix[j], 0) @ layer.series)
            for j in needed
            for i in range(len(inputs))
        }
        least = max(_NEGLIGIBLE, fitted.error / 3) * outputs.std(1)
        edges.append({(j, i): curve for (j, i), curve in curves.items() if curve.std() > least[j]})
        needed = {i for _, i in edges[-1]}
    if not needed or sum(map(len, edges)) > _MOST_ACTIVATIONS:
        return
    target = np.log(np.abs(rows.y)) if fitted.logarithmic else rows.y
    nodes: list[tuple[ProductTerm, ...]] = [
        (ProductTerm.of(1, own),) for own in np.eye(rows.columns)
    ]
    arguments = [rows.x[:, :_READ_ROWS], *values[1:-1]]

    def matched(curve: Array, u: Array, node: tuple[ProductTerm, ...], weights: Array) -> Factor:
        clock.check()
        tolerance = max(fitted.error, 1e-9) / 2
        found = fit_elementary(u, curve, weights, tolerance)
        if not found:
            return sum_of(constant(float(curve.mean()), rows.columns))
        shape, level = found[0].terms
        is_negligible = abs(level.coefficient) * weights.mean() < 30 * tolerance
        return substituted(sum_of(shape) if is_negligible else sum_of(shape, level), node)

    if fitted.logarithmic:
        # Either a factor is elementary, or its logarithm is.
        gain = np.exp(target.mean() + target.std() * np.mean(values[1][0] - sum(edges[0].values())))
        own = {i: np.exp(target.std() * curve) for (_, i), curve in edges[0].items()}
        factors = (matched(curve, arguments[0][i], nodes[i], 1 / curve) for i, curve in own.items())
        yield simplified(
            sum_of(product_of(gain * np.sign(rows.y[0]), rows.columns, *factors)), rows
        )
    for curves, inputs, outputs in zip(reversed(edges), arguments, values[1:], strict=True):
        sums = []
        for j, output in enumerate(outputs):
            own = {i: curve for (node, i), curve in curves.items() if node == j}
            weights = np.full(len(output), 1 / output.std())
            parts = [matched(curve, inputs[i], nodes[i], weights) for i, curve in own.items()]
            level = constant(float(np.mean(output - sum(own.values()))), rows.columns)
            sums.append((level, *(term for part in parts for term in part.terms)))
        nodes = sums
    terms = tuple(term.scaled(float(target.std())) for term in nodes[0])
    terms += (constant(float(target.mean()), rows.columns),)
    if fitted.logarithmic:
        terms = (product_of(float(np.sign(rows.y[0])), rows.columns, Factor(EXP, terms)),)
    yield simplified(sum_of(*terms), rows)


def merged_columns(fitted: FittedNetwork, x: Array) -> Array | None:
    """A matrix to fewer columns: sums or differences of two, and none that does not matter.

    The network's inputs must be linear in `x`. Products and ratios need no such help.
    """
    inputs = fitted.inputs
    base = node_values(fitted.network, inputs)[-1][0]
    moved = [node_values(fitted.network, inputs + 1e-6 * e[:, None])[-1][0] for e in np.eye(len(x))]
    slopes = (np.array(moved) - base) * 1e6
    effects = np.abs(slopes).mean(1)
    used = np.flatnonzero(effects > min(0.02, 3 * fitted.error) * effects.max())
    centred = x - x.mean(1, keepdims=True)
    slopes *= (np.vecdot(inputs, centred) / np.vecdot(centred, centred))[:, None]
    proposals = []
    for i, j in combinations(used, 2):
        mismatch, sign = _mismatch(slopes[i], slopes[j])
        as_product, _ = _mismatch(slopes[i] * x[i], slopes[j] * x[j])
        if mismatch < min(_MISMATCH, 0.002 + 0.15 * fitted.error, as_product / 2):
            proposals.append((mismatch, i, j, sign))
    kept = {i: np.eye(len(x))[i] for i in used}
    merged = []
    for _, i, j, sign in sorted(proposals):
        if i in kept and j in kept:
            merged.append(kept.pop(i) + sign * kept.pop(j))
    return np.array([*kept.values(), *merged]) if 0 < len(kept) + len(merged) < len(x) else None


def _mismatch(a: Array, b: Array) -> tuple[float, float]:
    """The median relative distance of two slopes from a = ±b, and the sign that fits."""
    sign = float(np.sign(np.median(a * b)))
    return float(np.median((a - sign * b) ** 2 / (a**2 + b**2))), sign


def _in_box(x: Array) -> Array:
    return in_units(x.T, centre_and_radius(x))


def _fit_network(
    inputs: Array,
    y: Array,
    logarithmic: bool,
    hidden: list[int],
    degrees: tuple[int, ...],
    random: np.random.Generator,
    clock: Clock,
) -> FittedNetwork:
    target = np.log(np.abs(y)) if logarithmic else y
    target = ((target - target.mean()) / target.std())[None]
    network: Network = [
        Layer(
            random.normal(size=(wide * narrow, 3)) * [0, 1, 0.2],
            np.arange(wide * narrow) % wide,
            np.eye(narrow).repeat(wide, 1),
            np.zeros(narrow),
        )
        for wide, narrow in pairwise([len(inputs), *hidden, 1])
    ]
    error = 1.0
    for degree in degrees:
        raised = [layer.with_degree(degree) for layer in network]
        if 2 * size(raised) > len(y) or size(raised) > 400:
            break
        clock.check()
        found = descend(raised, inputs, target, 20, 1e-4)
        network, error = found.network, found.error
    return FittedNetwork(network, inputs, error, logarithmic)
