"""How far the rows leave a fit undetermined.

On a grid, a network can meet every row, validation rows among them, and be anything between them.
Each coefficient is taken to be uncertain by about the size of those around it, and the rows then
remove what uncertainty they can. What is left is found to first order, as in a Bayesian regression.
"""

import numpy as np
from scipy import linalg

from qtorch.maths.factorisation import Array
from qtorch.solver.series_network import ForwardPass, Layer, Network, basis

#: A coefficient may be this share of the one before it. An odd or even function lacks every other
#: order, so its series looks finished one order early: the next two orders are doubted as well.
_DECAY, _FURTHER_ORDERS = 0.3, 2
_LEAST_NOISE = 1e-13
#: An estimate of one row's error can run off to infinity, but the model's outputs are bounded.
MAX_ROW_ERROR = 3


def posterior_error(network: Network, x: Array, error: float, probes: Array) -> float:
    """The RMS error to expect at `probes`, of a network that meets the rows `x` to `error`."""
    network = [layer.with_degree(layer.count - 1 + _FURTHER_ORDERS) for layer in network]
    scales = np.concatenate([prior_scales(layer).ravel() for layer in network])[:, None]
    at_rows, at_probes = (
        scales * np.concatenate(ForwardPass.of(network, basis(rows, network[0].count)).jacobian())
        for rows in (x, probes)
    )
    # The normal equations would lose the very directions that matter here, so this uses QR.
    stacked = np.vstack([at_rows.T / max(error, _LEAST_NOISE), np.eye(len(scales))])
    triangle = np.linalg.qr(stacked, mode="r")
    whitened = linalg.solve_triangular(triangle, at_probes, trans="T", check_finite=False)
    return float(np.fmin((whitened**2).sum(0), MAX_ROW_ERROR**2).mean() ** 0.5)


def prior_scales(layer: Layer) -> Array:
    """How large each coefficient could be: as any after it, or a share of those just before."""
    envelope = np.maximum.accumulate(np.abs(layer.series[:, :0:-1]), 1)[:, ::-1]
    scales = envelope.copy()
    for lag in range(1, _FURTHER_ORDERS + 1):
        scales[:, lag:] = np.maximum(scales[:, lag:], _DECAY**lag * envelope[:, :-lag])
    return np.c_[scales[:, :1], scales]
