"""Regularising series of high degree where rows are scarce.

Hidden values thin out towards the ends of their range, and new rows fall past those ends. There a
series of high degree can fit every row and still oscillate wildly. The coefficients of a smooth
function decay geometrically, so each layer is refitted under such a prior, over the range that the
inputs' whole box gives it, with the decay rate that maximises the marginal likelihood (evidence).
"""

import numpy as np
from scipy.linalg import lapack

from qtorch.maths.factorisation import Array
from qtorch.solver.series_network import ForwardPass, apply, basis, box_probes, centre_and_radius

#: The logarithms of the factors by which each coefficient may be smaller than the one before.
_RATES = np.geomspace(0.05, 2.5, 12)
#: Correlated inputs fill little of their box, so probes count only this far past a range of ±1.
_WIDEST = 1.6
#: A range is widened by this many times the distance by which the probes overshoot it.
_OVERSHOOT_FACTOR = 1.5
#: The least noise that is assumed. With less, rounding errors would be fitted as a rough function.
_LEAST_NOISE = 3e-14


def regularise(forward: ForwardPass, y: Array) -> tuple[ForwardPass, Array]:
    """The refitted network, and the penalty on each coefficient's square that was used for it."""
    noise = max(_rms(y - forward.outputs), _LEAST_NOISE)
    probes = box_probes(forward.bases[0].shape[1], 512)
    penalties = []
    for position in range(len(forward.network)):
        layer = forward.network[position]
        design = forward.jacobian(position)[0]
        target = (y - forward.outputs).ravel() + layer.series.ravel() @ design
        widened = _widen(forward, position, probes) if position else forward
        effects = np.abs(layer.mix).max(0)[:, None] + 1e-6
        series, prior = _max_evidence_ridge(widened.jacobian(position)[0], target, effects, noise)
        network = list(widened.network)
        network[position] = layer.with_series(series.reshape(layer.series.shape))
        regularised = ForwardPass.of(network, forward.bases[0])
        if _rms(y - regularised.outputs) < 3 * noise:
            forward = regularised
            penalties.append(prior**2 / y.size)
        else:
            penalties.append(np.zeros_like(prior))
    return forward, np.concatenate(penalties)


def _widen(forward: ForwardPass, position: int, probes: Array) -> ForwardPass:
    """The pass with one layer's inputs rescaled, so that the probes fall within ±1 there."""
    network, bases = list(forward.network), list(forward.bases)
    for layer in network[:position]:
        probes = apply(layer, probes).clip(-_WIDEST, _WIDEST)
    ends = np.stack([probes.min(1, initial=-1), probes.max(1, initial=1)], 1)
    centre, radius = centre_and_radius(np.sign(ends) * (1 + (np.abs(ends) - 1) * _OVERSHOOT_FACTOR))
    network[position - 1] = network[position - 1].rescaled(centre, radius)
    hidden = (bases[position][1] - centre[:, None]) / radius[:, None]
    bases[position] = basis(hidden, network[position].count)
    return ForwardPass(network, bases, forward.outputs)


def _max_evidence_ridge(
    design: Array, target: Array, effects: Array, noise: float
) -> tuple[Array, Array]:
    """Ridge regression under the prior with the most evidence: the series, and that prior.

    This uses QR, because the normal equations would round away the poorly determined directions.
    """
    size = len(design)
    triangle = _qr_update(np.zeros((size + 1, size + 1)), np.vstack([design, target]).T, 0)
    orders = np.maximum(np.arange(size // len(effects)) - 1, 0)

    def regress(rate: float) -> tuple[float, Array, Array]:
        prior = (noise * effects * np.exp(np.minimum(rate * orders, 60))).ravel()
        factor = _qr_update(triangle, np.eye(size, size + 1) * prior[:, None], size)
        log_determinant = np.log(np.abs(factor.diagonal()[:-1]) / prior).sum()
        return (factor[-1, -1] / noise) ** 2 / 2 + log_determinant, factor, prior

    _, factor, prior = min(map(regress, _RATES), key=lambda fit: fit[0])
    return lapack.dtrtrs(factor[:-1, :-1], factor[:-1, -1])[0], prior


def _qr_update(triangle: Array, rows: Array, triangular_rows: int) -> Array:
    """The R of the QR factorisation of `triangle` stacked on `rows`."""
    return lapack.dtpqrt(triangular_rows, min(len(triangle), 16), triangle, rows)[0]


def _rms(values: Array) -> float:
    return float(np.mean(values**2)) ** 0.5
