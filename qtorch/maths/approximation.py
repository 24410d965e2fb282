"""Chebyshev approximation of a user's function, and the maximum norm of a series."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import fft
from torch import Tensor

from qtorch.maths.chebyshev import node_angles
from qtorch.maths.factorisation import Array


def truncated_series(fn: Callable[..., ArrayLike], degree: int) -> Tensor:
    """The first `degree + 1` Chebyshev coefficients of `fn` on [-1, 1], in float64.

    >>> truncated_series(lambda x: 2 * x**2, 2).round(decimals=9).abs()
    tensor([1., 0., 1.], dtype=torch.float64)
    """
    # Oversample heavily, so that even a kink's high orders barely alias.
    half = node_angles(max(8192, 16 * degree)).cos().chunk(2)[0]
    x = torch.cat([half, -half.flip(0)])
    values = _values(fn, x)
    if values.shape not in (x.shape, ()) or values.is_complex():
        raise ValueError(
            f"fn must give one real number for each input, but for {len(x)} inputs it gave "
            f"{values.dtype} of shape {tuple(values.shape)}. Pass an elementwise function."
        )
    values = values.double().expand_as(x)
    if not values.isfinite().all():
        raise ValueError(
            f"fn must be finite on [-1, 1], but is not at {float(x[~values.isfinite()][0]):.6g}. "
            "Shift or scale its argument into its domain."
        )
    series = fft.dct(values.numpy())[: degree + 1] / len(x)
    series[0] /= 2
    return torch.from_numpy(series)


def _values(fn: Callable[..., ArrayLike], x: Tensor) -> Tensor:
    try:
        values = fn(x.clone())
    except (TypeError, ValueError, RuntimeError) as on_tensor:
        # Functions such as `math.sin` and `max(x, 0)` take only one number at a time.
        try:
            values = [float(cast(float, fn(number))) for number in x.tolist()]
        except (TypeError, AttributeError):
            raise on_tensor from None
    # Through NumPy, because torch would round Python's floats to float32.
    return (
        values.detach().cpu() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    )


def peak(f: Array) -> float:
    """The largest |f| of a Chebyshev series on [-1, 1], to rounding error.

    This is Newton's method on a Taylor series at each high point of a grid.
    """
    length = fft.next_fast_len(32 * len(f), real=True)
    orders = np.arange(10)[:, None]
    rates = -2j * np.pi * np.arange(len(f)) / length
    taylor = fft.fft(f * rates**orders / np.maximum(orders, 1).cumprod(0), length).real
    taylor = taylor[:, np.abs(taylor[0]) >= 0.99 * np.abs(taylor[0]).max()]
    polynomial = np.polynomial.polynomial
    slope, curvature = polynomial.polyder(taylor), polynomial.polyder(taylor, 2)
    offset = np.zeros(taylor.shape[1])
    for _ in range(8):
        with np.errstate(all="ignore"):
            step = polynomial.polyval(offset, slope, tensor=False)
            step /= polynomial.polyval(offset, curvature, tensor=False)
        offset = np.clip(offset - np.nan_to_num(step), -1, 1)
    return float(np.abs([taylor[0], polynomial.polyval(offset, taylor, tensor=False)]).max())
