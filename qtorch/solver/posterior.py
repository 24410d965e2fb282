"""The posterior error of a fit: how far the rows leave it undetermined.

On a grid, a network can interpolate every row, validation rows included, and be anything between
them. Each coefficient gets a Gaussian prior about as wide as the coefficients around it. The
network is linearised, and Bayesian linear regression gives the predictive variance.
"""

import numpy as np
from scipy import linalg

from qtorch.maths.factorisation import Array
from qtorch.solver.series_network import ForwardPass, Layer, Network, basis

#: A coefficient may be this share of the one before it. An odd or even function lacks every other
#: order, so its series looks converged one order early: the prior covers two further orders.
_DECAY, _FURTHER_ORDERS = 0.3, 2
_LEAST_NOISE = 1e-13
#: The cap on one row's estimated error, which can diverge although the model's outputs are bounded.
MAX_ROW_ERROR = 3


def posterior_error(network: Network, x: Array, error: float, probes: Array) -> float:
    """The RMS error to expect at `probes`, of a network that fits the rows `x` to `error`."""
    network = [layer.with_degree(layer.count - 1 + _FURTHER_ORDERS) for layer in network]
    scales = np.concatenate([prior_scales(layer).ravel() for layer in network])[:, None]
    at_rows, at_probes = (
        scales * np.concatenate(ForwardPass.of(network, basis(rows, network[0].count)).jacobian())
        for rows in (x, probes)
    )
    # QR, because the normal equations would round away the poorly determined directions.
    stacked = np.vstack([at_rows.T / max(error, _LEAST_NOISE), np.eye(len(scales))])
    triangle = np.linalg.qr(stacked, mode="r")
    whitened = linalg.solve_triangular(triangle, at_probes, trans="T", check_finite=False)
    return float(np.fmin((whitened**2).sum(0), MAX_ROW_ERROR**2).mean() ** 0.5)


def prior_scales(layer: Layer) -> Array:
    """The prior scale of each coefficient: any later one's size, or a share of the ones before."""
    envelope = np.maximum.accumulate(np.abs(layer.series[:, :0:-1]), 1)[:, ::-1]
    scales = envelope.copy()
    for lag in range(1, _FURTHER_ORDERS + 1):
        scales[:, lag:] = np.maximum(scales[:, lag:], _DECAY**lag * envelope[:, :-lag])
    return np.c_[scales[:, :1], scales]
