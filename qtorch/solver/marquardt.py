"""Levenberg-Marquardt on a network of fixed degree.

Two additions speed it along the curved valleys that compositions of functions have. The last
layer is linear, so it is solved for exactly after every step (variable projection), and each step
is corrected by the second derivative along it (geodesic acceleration).
"""

import math
import time
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from qtorch.maths.factorisation import Array
from qtorch.solver.regularisation import regularise
from qtorch.solver.series_network import ForwardPass, Layer, Network, basis, refit_ranges

#: Below this mean square, residuals are rounding errors.
_ROUNDING = 1e-30
#: A descent ends when `_WINDOW` steps lower the mean square by less than `_PROGRESS / steps`.
_WINDOW, _PROGRESS = 5, 1.8
#: Ranges are refitted when an end of one has moved this far from ±1.
_DRIFT = 0.02
#: The cap on 1 / (1 - leverage) in a leave-one-out residual. More would magnify rounding errors.
_MOST_INFLATION = 1e4
#: Only series with more coefficients than this can oscillate between rows and need a prior.
_REGULARISED_ABOVE = 12


@dataclass(frozen=True)
class Descent:
    """The result of a least-squares fit.

    Attributes:
        network: The fitted network.
        error: The RMSE on the fitted rows.
        loo_residuals: The leave-one-out residuals, to first order. They are large where the
            network overfits an isolated row.
        steps: The number of Jacobians used.
    """

    network: Network
    error: float
    loo_residuals: Array
    steps: int


def descend(
    network: Network, x: Array, y: Array, steps: int, smoothing: float, deadline: float = math.inf
) -> Descent:
    """Fit `(outputs, rows)` targets of unit variance, from inputs in [-1, 1].

    Rough series are penalised by `smoothing` times the present mean square, so that the penalty
    regularises noisy data and vanishes on exact data. No step begins after the `deadline` on
    `time.monotonic`.
    """
    network = refit_ranges(network, x)
    forward = _initial_pass(network, x, y, smoothing)
    history = [_mean_square(y - forward.outputs)]
    damping = 1e-2 * history[0] ** 0.5
    while True:
        jacobian = _jacobian(forward)
        curvature = jacobian @ jacobian.T / y.size
        penalty = history[-1] * smoothing * _scales(forward.network, 2)
        stalled = (
            len(history) > _WINDOW and history[-1] > (1 - _PROGRESS / steps) * history[-1 - _WINDOW]
        )
        late = time.monotonic() > deadline
        if stalled or late or len(history) > steps or history[-1] < _ROUNDING:
            break
        moved, damping = _step(forward, y, jacobian, curvature, penalty, damping)
        if moved is None:
            break
        forward = moved
        hidden = [terms[1] for terms in forward.bases[1:]]
        if any(np.abs(np.r_[h.max(1) - 1, h.min(1) + 1]).max() > _DRIFT for h in hidden):
            forward = ForwardPass.of(refit_ranges(forward.network, x), forward.bases[0])
        history.append(_mean_square(y - forward.outputs))
    if not late and max(layer.count for layer in network) > _REGULARISED_ABOVE:
        forward, prior = regularise(forward, y)
        jacobian = _jacobian(forward)
        curvature = jacobian @ jacobian.T / y.size
        penalty[-len(prior) :] += prior
    factor = _factorise(curvature, penalty + 1e-14)
    whitened = jacobian if factor is None else lapack.dtrtrs(factor, jacobian, trans=1)[0]
    leverage = np.einsum("pr,pr->r", whitened, whitened).reshape(y.shape) / y.size
    residuals = leave_one_out(y - forward.outputs, leverage)
    return Descent(forward.network, history[-1] ** 0.5, residuals, len(history))


def leave_one_out(residuals: Array, leverage: Array) -> Array:
    """The leave-one-out residuals, to first order."""
    return residuals / np.maximum(1 - leverage, 1 / _MOST_INFLATION)


def initial_mse(network: Network, x: Array, y: Array, smoothing: float) -> float:
    """The mean squared error of `network` once its last layer has been solved for."""
    return _mean_square(y - _initial_pass(network, x, y, smoothing).outputs)


def _initial_pass(network: Network, x: Array, y: Array, smoothing: float) -> ForwardPass:
    forward = ForwardPass.of(network, basis(x, network[0].count))
    error = min(_mean_square(y - forward.outputs), 1)
    return _solve_last_layer(forward, y, error * smoothing * _scales(forward.network, 2))


def _step(
    forward: ForwardPass,
    y: Array,
    jacobian: Array,
    curvature: Array,
    penalty: Array,
    damping: float,
) -> tuple[ForwardPass | None, float]:
    """The first trial that lowers the penalised mean square, if any does, and the next damping."""
    network, residual = forward.network, (y - forward.outputs).ravel()
    parameters, error = _parameters(network), _mean_square(residual)
    gradient = jacobian @ residual / y.size - penalty * parameters
    metric = _scales(network, 0) + 1e-12
    metric[-network[-1].series.size :] *= 1e-4
    for trial in range(12):
        factor = _factorise(curvature, penalty + damping * metric)
        if factor is not None:
            velocity = lapack.dpotrs(factor, gradient)[0]
            acceleration = np.zeros_like(velocity)
            # Below this error, the finite difference would measure nothing but rounding.
            if error > 1e-22:
                probe = ForwardPass.of(_moved(network, velocity / 10), forward.bases[0])
                second_derivative = 200 * (
                    (probe.outputs - forward.outputs).ravel() - velocity @ jacobian / 10
                )
                acceleration = lapack.dpotrs(factor, jacobian @ second_derivative / y.size)[0]
            if metric @ acceleration**2 < metric @ velocity**2:
                moved = ForwardPass.of(
                    _moved(network, velocity - acceleration / 2), forward.bases[0]
                )
                moved = _solve_last_layer(moved, y, penalty)
                added_penalty = penalty @ (_parameters(moved.network) ** 2 - parameters**2)
                if _mean_square(y - moved.outputs) + added_penalty < error:
                    return moved, damping / (1.5 if trial else 6)
        damping *= 4
    return None, damping


def _solve_last_layer(forward: ForwardPass, y: Array, penalty: Array) -> ForwardPass:
    *hidden, last = forward.network
    (design,) = forward.jacobian(len(hidden))
    penalty = penalty[-len(design) :]
    factor = _factorise(design @ design.T / y.size, penalty + 1e-14)
    if factor is None:
        return forward
    gradient = design @ (y - forward.outputs).ravel() / y.size - penalty * last.series.ravel()
    change = lapack.dpotrs(factor, gradient)[0]
    last = last.with_series(last.series + change.reshape(last.series.shape))
    return ForwardPass(
        [*hidden, last], forward.bases, forward.outputs + (change @ design).reshape(y.shape)
    )


def _factorise(curvature: Array, diagonal: Array) -> Array | None:
    """The Cholesky factor of curvature + diag(diagonal), or None if that is indefinite."""
    matrix = curvature.copy()
    entries = matrix.reshape(-1)[:: len(matrix) + 1]
    entries += diagonal + 2e-15 * entries
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    return None if failed else factor


def _mean_square(values: Array) -> float:
    return float(np.vdot(values, values)) / values.size


def _gain_count(network: Network) -> int:
    """How many gains lead the parameter vector: one for each output, if outputs share slots."""
    mix = network[-1].mix
    return len(mix) if np.count_nonzero(mix) > mix.shape[1] else 0


def _parameters(network: Network) -> Array:
    return np.concatenate([np.zeros(_gain_count(network)), *(a.series.ravel() for a in network)])


def _jacobian(forward: ForwardPass) -> Array:
    outputs = forward.outputs - forward.network[-1].bias[:, None]
    by_gain = np.eye(_gain_count(forward.network), len(outputs))[:, :, None] * outputs
    return np.concatenate([by_gain.reshape(-1, outputs.size), *forward.jacobian()])


def _moved(network: Network, change: Array) -> Network:
    start = gains = _gain_count(network)
    layers = []
    for layer in network:
        part = change[start : start + layer.series.size]
        layers.append(layer.with_series(layer.series + part.reshape(layer.series.shape)))
        start += len(part)
    if gains:
        last = layers[-1]
        layers[-1] = Layer(
            last.series, last.reads, last.mix * (1 + change[:gains, None]), last.bias
        )
    return layers


def _scales(network: Network, derivative: int) -> Array:
    """The squared effect of each parameter on a derivative of its layer's outputs, roughly."""
    scales = [np.ones(_gain_count(network))]
    for layer in network:
        orders = (np.arange(1, layer.count + 1) / 2) ** (2 * derivative)
        scales.append(((layer.mix**2).max(0)[:, None] * orders).ravel())
    return np.concatenate(scales)
