"""Phase finding: from a polynomial's Chebyshev coefficients to the phases that produce it.

Let z = exp(i arccos x) and D = diag(1, z), which is RZ(arccos x) up to a global phase. The row
<+| RY(t_0) D RY(t_1) ... D RY(t_d) is a pair of real polynomials in z whose squared moduli are
(1 + f) / 2 and (1 - f) / 2. That is a nonlinear Fourier transform of the angles. Two spectral
factorisations give the pair, and layer stripping takes its rotations off one at a time.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import fft
from torch import Tensor

from qtorch.checks import check_choice
from qtorch.maths.approximation import peak
from qtorch.maths.factorisation import Array, newton_factor, weiss_factor

#: The error that the phases may have, in the polynomial that they produce.
TOLERANCE = 1e-11
#: A peak of |f| near 1 is scaled down to 1 - MARGIN, since factorising needs |f| < 1. A peak up to
#: 1 + 2 * MARGIN counts as 1 with rounding error, and a higher one is refused.
MARGIN = 1e-12
#: Newton's method, which a peak near 1 needs, holds a square matrix of this many rows.
MOST_NEWTON_COEFFICIENTS = 4097


def find_phases(
    chebyshev_coefficients: Tensor | ArrayLike, *, signal: str = "half-angle"
) -> Tensor:
    r"""The symmetric QSP phases whose response Re P is the polynomial $f = \sum_k c_k T_k$.

    $$U = e^{i \phi_0 Z} \prod_k W(a) e^{i \phi_k Z}, \qquad \mathrm{Re}\, U_{00} = f(x)$$

    This is Eq. 2 of Daskin, [arXiv:2410.04218](https://arxiv.org/abs/2410.04218). Z is the Pauli
    matrix, and $W(a) = e^{i X \arccos a}$ is the signal operator, with $a$ set by `signal`.
    The result is deterministic, reproduces f to 1e-11 and
    carries no gradient. A peak of exactly 1 is allowed, and is slower than one below 0.999.

    Args:
        chebyshev_coefficients: Shape `(*, d + 1)`: a tensor, an array or nested lists.
        signal: `"half-angle"` for $a = \sqrt{(1 + x) / 2}$, or `"direct"` for $a = x$, under which
            f must have the parity of d.

    Returns:
        float64 phases on the coefficients' device, of shape `(*, 2d + 1)` for the half-angle
        signal and `(*, d + 1)` for the direct one.

    Raises:
        ValueError: If |f| exceeds 1 on [-1, 1], or f has the wrong parity.

    Examples:
        >>> phases = find_phases([0.0, 0.5], signal="direct")
        >>> round(phases.sum().cos().item(), 10)  # Re P at x = 1
        0.5
    """
    check_choice("signal", signal, ("half-angle", "direct"))
    f, device = _read(chebyshev_coefficients)
    degree = f.shape[-1] - 1
    odd = signal == "direct" and degree % 2 == 1
    if signal == "direct":
        # An even f is a polynomial of half the degree in 2x² - 1, whose half-angle signal is x.
        f = _keep_parity(f) if odd else _keep_parity(f)[..., ::2]
    t = _angles(f, odd)
    phases = -np.concatenate([t[..., :0:-1] / 2, t[..., :1], t[..., 1:] / 2], -1)
    phases[..., 0] += np.pi / 4
    phases[..., -1] += np.pi / 4
    # Every second angle of an odd f is zero, and two half-angle signals in a row are a direct one.
    return torch.tensor(phases[..., ::2] if odd else phases, device=device)


def find_angles(chebyshev_coefficients: Tensor | ArrayLike) -> Tensor:
    r"""The d + 1 angles t that the QSP layers store, for a polynomial under the half-angle signal.

    The 2d + 1 phases of `find_phases` are symmetric, so d + 1 numbers determine them: the middle
    phase is $-t_0$, and those k places to either side are $-t_k / 2$, plus π/4 at the two ends.
    The accuracy and the exceptions are those of `find_phases`.

    Args:
        chebyshev_coefficients: Shape `(*, d + 1)`.

    Returns:
        float64 angles of shape `(*, d + 1)`. For a small polynomial, $t_k \approx c_k$.

    Examples:
        >>> find_angles([0.001, -0.002, 0.003]).round(decimals=6).tolist()
        [0.001, -0.002, 0.003]
    """
    f, device = _read(chebyshev_coefficients)
    return torch.tensor(_angles(f, odd=False), device=device)


def _read(given: Tensor | ArrayLike) -> tuple[Array, torch.device]:
    device = given.device if isinstance(given, Tensor) else torch.device("cpu")
    if isinstance(given, Tensor):
        given = given.to("cpu", torch.promote_types(given.dtype, torch.float64)).numpy(force=True)
    f = np.asarray(given)
    if f.dtype.kind not in "iuf":
        raise TypeError(f"Chebyshev coefficients must be real numbers, but these are {f.dtype}.")
    if f.ndim == 0 or f.shape[-1] == 0:
        raise ValueError(
            f"Chebyshev coefficients must have shape (*, degree + 1), but these have {f.shape}. "
            "Write a constant c as [c]."
        )
    if not np.isfinite(f).all():
        raise ValueError("Chebyshev coefficients must be finite, but these hold NaN or infinity.")
    return f.astype(np.float64), device


def _name(index: int | np.integer, f: Array) -> str:
    place = [int(i) for i in np.unravel_index(index, f.shape[:-1])]
    return f"The polynomial at index {place}" if place else "The polynomial"


def _keep_parity(f: Array) -> Array:
    """f without the rounding noise in its terms of the wrong parity. More than noise is refused."""
    size = f.shape[-1]
    stray = np.where(np.arange(size) % 2 == size % 2, f, 0)
    rows = stray.reshape(-1, size)
    # The largest magnitude that the wrong-parity terms reach on a grid over [-1, 1]. The real part
    # of the FFT is the sum of c_k cos(kθ), which is the Chebyshev series at x = cos θ.
    stray_peaks = np.abs(fft.rfft(rows, 4 * size).real).max(1)
    if (too_large := stray_peaks > TOLERANCE / 2).any():
        index = too_large.argmax()
        k = np.abs(rows[index]).argmax()
        raise ValueError(
            f"{_name(index, f)} has the wrong parity: under signal='direct', degree {size - 1} "
            f"allows only {'even' if size % 2 else 'odd'} terms, but coefficient {k} is "
            f"{rows[index, k]:.3g}. Use signal='half-angle', which takes any polynomial, or keep "
            "terms of one parity and end the coefficients on one of them."
        )
    return f - stray


def _angles(f: Array, odd: bool) -> Array:
    size = f.shape[-1]
    rows = f.reshape(-1, size)
    # For an odd f, the factor of 1 - f is that of 1 + f with z negated.
    signed = np.stack([rows] if odd else [rows, -rows], 1)
    factors, found = weiss_factor(signed.reshape(-1, size))
    factors = factors.reshape(signed.shape)
    hard = np.flatnonzero(~found.reshape(signed.shape[:2]).all(1))
    shrinks = [_shrink(rows[index], _name(index, f)) for index in hard]
    for index, shrink in zip(hard, shrinks, strict=True):
        factors[index] = [newton_factor(shrink * row) for row in signed[index]]
    minus = factors[:, 0] * (-1) ** np.arange(size) if odd else factors[:, 1]
    # Reversing the coefficients gives z^d p(1 / z), whose modulus on the unit circle is the same.
    # The pair needs that form: for f = 0 it is (1, z^d) / √2, the row whose angles are all zero.
    t, leftover = _strip_layers(factors[:, 0], minus[:, ::-1])
    if (failed := ~(leftover < TOLERANCE / 4)).any():
        index = failed.argmax()
        raise ValueError(
            f"{_name(index, f)} stays too near to ±1 for its phases to be found to {TOLERANCE}. "
            "Multiply it by 0.999."
        )
    return t.reshape(f.shape)


def _shrink(f: Array, name: str) -> float:
    """The multiplier that brings a peak of about 1 just below it. A higher peak is refused."""
    height = peak(f)
    if not height <= 1 + 2 * MARGIN:
        raise ValueError(
            f"{name} exceeds 1: its magnitude reaches {height:.13g} on [-1, 1], and a QSP response "
            "is an amplitude, at most 1. Divide the coefficients by more than that, or use "
            "QSPActivation.from_function, which rescales."
        )
    if len(f) > MOST_NEWTON_COEFFICIENTS:
        raise ValueError(
            f"{name} reaches {height:.13g}, and so high a peak is supported up to degree "
            f"{MOST_NEWTON_COEFFICIENTS - 1}, not {len(f) - 1}. Multiply it by 0.99."
        )
    return min(1.0, (1 - MARGIN) / height)


def _strip_layers(first: Array, second: Array) -> tuple[Array, Array]:
    """Invert the nonlinear Fourier transform. Also returns the norm of the residual.

    The pair is held as one complex array, so that a rotation is a product. Each step rotates the
    second polynomial's constant term to zero and divides that polynomial by z.
    """
    pair = np.ascontiguousarray((first + 1j * second).T)
    imaginary = pair.imag
    turns = np.empty_like(pair)
    for k in range(len(pair) - 1, -1, -1):
        turns[k] = turn = np.sign(pair[0]).conj()
        pair[: k + 1] *= turn
        imaginary[:k] = imaginary[1 : k + 1]
    t = 2 * np.angle(turns.T)
    # The last step rotated the pair to <0|, but the row starts from <+| = <0| RY(-π/2).
    t[:, 0] += np.pi / 2
    return np.ascontiguousarray(t), np.linalg.norm(pair.real[1:], axis=0)
