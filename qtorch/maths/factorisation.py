"""Fejér-Riesz factorisation: the polynomial p with |p(e^iθ)|² = (1 + f(cos θ)) / 2.

Of the many such p, these functions find the one with no root inside the unit disc, for which
layer stripping is stable. Arrays are float64, with one polynomial in each row.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Array = NDArray[np.float64]

#: The largest error in |p|² that counts as a factorisation.
RESIDUAL = 5e-13
#: A peak of 0.999 needs at most 400 nodes for each coefficient. Past this, Newton's method wins.
MOST_NODES_PER_COEFFICIENT = 1024
#: Rows are transformed in blocks of about this many values, which stay in the cache.
BLOCK = 1 << 15
#: Up to this many coefficients, a product with a cosine matrix is faster than an FFT.
FEW_COEFFICIENTS = 48


def weiss_factor(f: Array) -> tuple[Array, NDArray[np.bool_]]:
    """Factorise through the Fourier series of log(1 + f), as in the Weiss algorithm.

    The logarithm is integrated on a grid that each row refines until its own integral converges.

    Returns:
        The factors, and which rows reached `RESIDUAL`. A row fails if f comes too near to -1.
    """
    size = f.shape[1]
    nodes = fft.next_fast_len(8 * size, real=True)
    with np.errstate(all="ignore"):
        # The nodes of one grid lie midway between those of all coarser grids and the two ends.
        series = _log_series(f, nodes, ends=True)
        rows = np.arange(len(f))
        while rows.size and nodes <= MOST_NODES_PER_COEFFICIENT * size:
            change = _log_series(f[rows], nodes, ends=False) - series[rows]
            series[rows] += change / 2
            # Doubling the grid squares the error. NaN, from f < -1, also ends a row.
            rows = rows[np.abs(change).max(1) ** 2 * nodes > 1e-13]
            nodes *= 2
        factor = _exp_series(series)
        return factor, np.abs(_mismatch(factor, f)).sum(1) <= RESIDUAL


def newton_factor(f: Array) -> Array:
    """Factorise one polynomial with 1 + f > 0 by Wilson's Newton iteration.

    It converges from a constant however near f comes to -1, but a step is cubic in the degree.
    """
    size = len(f)
    factor = np.zeros(size)
    factor[0] = 1.0
    best, least = factor, np.inf
    for _ in range(64):
        mismatch = _mismatch(factor[None], f[None])[0]
        residual = np.abs(mismatch).sum()
        if residual < least:
            best, least = factor, residual
        elif least < RESIDUAL:
            break
        padded = np.pad(factor, size - 1)
        shifts = np.lib.stride_tricks.sliding_window_view(padded, size)
        jacobian = 2 * (shifts[size - 1 :] + shifts[size - 1 :: -1])
        jacobian[0] /= 2
        factor = factor - np.linalg.solve(jacobian, mismatch)
    return best


def _log_series(f: Array, nodes: int, ends: bool) -> Array:
    """Fourier coefficients of log(1 + f), by the trapezoid rule if `ends`, else midpoint."""
    size = f.shape[1]
    points = nodes + 1 if ends else nodes
    shifted = f.copy()
    shifted[:, 0] += 1
    series = np.empty_like(f)
    step = max(1, BLOCK // nodes)
    blocks = [slice(start, start + step) for start in range(0, len(f), step)]
    if size <= FEW_COEFFICIENTS < len(f):
        angles = (np.arange(points) + (0 if ends else 0.5)) * (np.pi / nodes)
        cosines = np.cos(np.outer(np.arange(size), angles))
        weights = cosines.T / nodes
        if ends:
            weights[[0, -1]] /= 2
        for block in blocks:
            series[block] = np.log(shifted[block] @ cosines) @ weights
        return series
    shifted[:, 1:] /= 2
    for block in blocks:
        values = fft.dct(shifted[block], 1 if ends else 3, points)
        series[block] = fft.dct(np.log(values), 1 if ends else 2, overwrite_x=True)[:, :size]
    return series / (2 * nodes)


def _exp_series(series: Array) -> Array:
    """The power series of p from that of log |p|², by the recurrence that p' = p (log p)' gives."""
    size = series.shape[1]
    slopes = (series * np.arange(size))[:, ::-1].copy()
    factor = np.empty_like(series)
    factor[:, 0] = np.sqrt(np.exp(series[:, 0]) / 2)
    for k in range(1, size):
        factor[:, k] = np.vecdot(slopes[:, -1 - k : -1], factor[:, :k]) / k
    return factor


def _mismatch(factor: Array, f: Array) -> Array:
    """The Chebyshev coefficients of |p|² - (1 + f) / 2."""
    size = f.shape[1]
    length = fft.next_fast_len(2 * size, real=True)
    spectrum = fft.rfft(factor, length)
    mismatch = 2 * fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[:, :size]
    mismatch[:, 0] = (mismatch[:, 0] - 1) / 2
    return mismatch - f / 2
