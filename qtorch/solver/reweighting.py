"""Iteratively reweighted least squares, to remove errors that cancel between layers.

Where rows are scarce, one series of high degree can oscillate freely, as long as another undoes
that at the few rows there. The fit is then exact on every row, but no activation is right, and none
can be continued. So each series is shrunk towards the decay that its own coefficients show, and a
Gauss-Newton step restores the fit. The shrinkage starts strong and is annealed, so that a
coefficient grows back only if the rows need it.
"""

import time

import numpy as np
from scipy import linalg

from qtorch.maths.factorisation import Array
from qtorch.solver.marquardt import Descent, leave_one_out
from qtorch.solver.posterior import prior_scales
from qtorch.solver.series_network import ForwardPass, Layer, Network, basis, refit_ranges

#: Residuals below a tolerance count as noise. The tolerance starts at the first of these values
#: from which the iteration does not diverge.
_LOOSEST = (1e-3, 1e-4, 1e-5, 1e-6)
#: The tolerance falls by `_DECAY` in each step, down to `_TIGHTEST`.
_TIGHTEST, _DECAY, _STEPS = 3e-14, 0.4, 36
#: In the last steps, each series ends where its coefficients fall below this many tolerances.
_TRUNCATION_STEPS, _TRUNCATION_LEVEL = 4, 10


def reweighted_least_squares(
    network: Network, x: Array, y: Array, noise: float, deadline: float
) -> Descent:
    """Refit a network that is close to exact, on targets with this much `noise`."""
    for loosest in _LOOSEST:
        descent = _annealed(network, x, y, loosest, noise, deadline)
        if descent.error < _LOOSEST[-1]:
            break
    return descent


def _annealed(
    network: Network, x: Array, y: Array, loosest: float, noise: float, deadline: float
) -> Descent:
    first, tolerance = basis(x, network[0].count), loosest
    # Constant and linear terms set the nodes' ranges. They are damped, but not shrunk to zero.
    shrunk = np.concatenate([np.tile(np.arange(a.count) > 1, len(a.series)) for a in network])
    for step in range(1, _STEPS + 1):
        truncating = step > _STEPS - _TRUNCATION_STEPS
        if step == _STEPS - _TRUNCATION_STEPS + 1:
            network = [_truncate_tail(layer, tolerance) for layer in network]
        elif not truncating:
            network = refit_ranges(network, x)
        forward = ForwardPass.of(network, first)
        residuals = y - forward.outputs
        error = float(np.mean(residuals**2) ** 0.5)
        tolerance = max(tolerance * _DECAY, min(error / 3, loosest), noise, _TIGHTEST)
        scales = np.concatenate([prior_scales(layer).ravel() for layer in network]) + tolerance
        scales = np.where(shrunk, scales, np.minimum(scales / 100, 1000 * tolerance))
        series = np.concatenate([layer.series.ravel() for layer in network])
        design = np.concatenate(forward.jacobian()).T * (scales / tolerance)
        if truncating:
            design[:, series == 0] = 0
        data = np.c_[design, residuals.ravel() / tolerance]
        prior = np.c_[np.eye(len(scales)), np.where(shrunk, -series / scales, 0)]
        triangle = np.asarray(np.linalg.qr(np.r_[data, prior], mode="r"))[:-1]
        if step == _STEPS or not error < 1 or time.monotonic() > deadline:
            break
        change = linalg.solve_triangular(triangle[:, :-1], triangle[:, -1], check_finite=False)
        starts = np.cumsum([layer.series.size for layer in network[:-1]])
        parts = zip(network, np.split(series + scales * change, starts), strict=True)
        network = [layer.with_series(part.reshape(layer.series.shape)) for layer, part in parts]
    whitened = linalg.solve_triangular(triangle[:, :-1], design.T, trans="T", check_finite=False)
    leverage = (whitened**2).sum(0).reshape(y.shape)
    return Descent(network, error, leave_one_out(residuals, leverage), step)


def _truncate_tail(layer: Layer, tolerance: float) -> Layer:
    """Zero the negligible high orders, whose rounding errors would explode beyond the rows."""
    tails = np.maximum.accumulate(np.abs(layer.series[:, ::-1]), 1)[:, ::-1]
    kept = tails * np.abs(layer.mix).max(0)[:, None] > _TRUNCATION_LEVEL * tolerance
    return layer.with_series(layer.series * kept)
