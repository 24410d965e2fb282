"""Chebyshev approximation of a user's function."""

from collections.abc import Callable
from typing import Any

import torch
from scipy import fft
from torch import Tensor

from qtorch.maths.chebyshev import node_angles


def truncated_series(fn: Callable[[Tensor], Any], degree: int) -> Tensor:
    """The first `degree + 1` Chebyshev coefficients of `fn` on [-1, 1], in float64.

    >>> truncated_series(lambda x: 2 * x**2, 2).round(decimals=9).abs()
    tensor([1., 0., 1.], dtype=torch.float64)
    """
    # So many more nodes than coefficients that even a kink's higher orders barely alias.
    half = node_angles(max(8192, 16 * degree)).cos().chunk(2)[0]
    x = torch.cat([half, -half.flip(0)])
    values = torch.as_tensor(fn(x.clone()), device="cpu").detach()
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


def peak(series: Tensor) -> float:
    """The largest magnitude of a Chebyshev series on [-1, 1], to within 1e-4 of it."""
    doubled = torch.cat([2 * series[:1], series[1:]]).numpy()
    return float(abs(fft.dct(doubled, type=1, n=128 * len(series) + 1)).max() / 2)
