"""Quantum signal processing: from angles to the polynomials that they make.

Eq. 2 of Daskin (2024) is a chain of rotations about two axes. With the half-angle signal
a = sqrt((1+x)/2) and symmetric phases, half of that chain fixes all of it:

    V(x) = RY(t_0) RZ(θ) RY(t_1) ... RZ(θ) RY(t_d),    θ = arccos x.

V rotates the Bloch sphere by a matrix R, and Re P = R_xz, |P|² = 1 - R_xy² and
|<+|U|+>|² = 1 - R_xx². With the direct signal a = x, the angles are Eq. 2's phases themselves.

V takes |0> to α|0> + β|1>, where α and β are sums of real coefficients times exp(i(k - d/2)θ). An
RY rotates each pair of coefficients, and an RZ moves β's up by one place. Every readout is a
polynomial in x, so its values at Chebyshev nodes fix it, whatever the batch.
"""

import itertools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from qtorch.maths.chebyshev import fit_matrix, node_angles
from qtorch.maths.constants import constant
from qtorch.maths.precision import exact_matmul

SIGNALS = ("half-angle", "direct")
READOUTS = ("real", "probability", "plus")
#: Work and memory for each activation grow as the square of the degree.
MAX_DEGREE = 2048
#: A chain is cut into blocks of at most this many angles, each expanded into 2^n sines.
_BLOCK = 6


def eq2_phases(angles: Tensor, signal: str = "half-angle") -> Tensor:
    """The phases of Eq. 2: `(*, 2d + 1)` for the half-angle signal, from `(*, d + 1)` angles.

    >>> eq2_phases(torch.tensor([0.1, 0.2]))
    tensor([ 0.6854, -0.1000,  0.6854])
    """
    if signal == "direct":
        return angles.clone()
    side = torch.cat([angles[..., 1:-1] / -2, math.pi / 4 - angles[..., -1:] / 2], -1)
    return torch.cat([side.flip(-1), -angles[..., :1], side], -1)


def polynomial_degree(degree: int, readout: str) -> int:
    """The degree in x of a readout: probabilities are squares."""
    return degree if readout == "real" else 2 * degree


def coefficients(angles: Tensor, signal: str = "half-angle", readout: str = "real") -> Tensor:
    """The Chebyshev coefficients in x of each circuit's readout, differentiable to any order.

    Args:
        angles: `(*, d + 1)`.
        signal: `"half-angle"` or `"direct"`.
        readout: `"real"`, `"probability"` or `"plus"`.

    Returns:
        `(*, d + 1)` for the real readout and `(*, 2d + 1)` for the others.

    >>> coefficients(torch.tensor([0.0, math.pi / 6, 0.0])).round(decimals=5).abs()
    tensor([0.0000, 0.5000, 0.0000])
    """
    rows = _rotation_angles(angles.reshape(-1, angles.shape[-1]), signal)
    count = polynomial_degree(rows.shape[1] - 1, readout) + 1
    return _fit(_chain(rows, count, signal), signal, readout).view(*angles.shape[:-1], count)


def _rotation_angles(angles: Tensor, signal: str) -> Tensor:
    """The rotation angles of V.

    For the direct signal, exp(iφZ) and W(x) rotate by -2φ and -2θ. Relabelling Z and X as Y and Z
    makes Eq. 2 the chain V with all its angles doubled, up to signs that no readout sees.
    """
    return 2 * angles if signal == "direct" else angles


def _amplitudes(angles: Tensor) -> Tensor:
    """The coefficients of α and β, `(circuits, 2, d + 1)`, for `(circuits, d + 1)` angles of V."""
    *turns, last = (angles / 2).split(1, 1)
    alpha, beta = last.cos(), last.sin()
    for turn in reversed(turns):
        alpha, beta, cos, sin = pad(alpha, (0, 1)), pad(beta, (1, 0)), turn.cos(), turn.sin()
        alpha, beta = cos * alpha - sin * beta, sin * alpha + cos * beta
    return torch.stack([alpha, beta], 1)


def _fit(chain: Tensor, signal: str, readout: str) -> Tensor:
    """The readout's series, `(circuits, count)`, from V at the nodes."""
    w, z, y, x = chain.unbind()
    if signal == "direct":
        values = w if readout == "real" else w * w + (y * y if readout == "probability" else z * z)
    elif readout == "real":
        values = 2 * (x * z + w * y)
    else:
        entry = 2 * (x * y - w * z) if readout == "probability" else 1 - 2 * (y * y + z * z)
        values = 1 - entry * entry
    return exact_matmul(values.t(), fit_matrix(len(values), values.dtype, values.device))


@constant
def node_waves(
    terms: int, signals: int, count: int, signal: str, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """What each coefficient adds to w and z in α = w - iz, and to y and x in β = y - ix.

    An RZ that ends a chain changes only the phase of α and β, so any number of `signals` will do.
    """
    turns = _rotation_angles(node_angles(count), signal)
    phases = turns[:, None] * (signals / 2 - torch.arange(terms, device="cpu"))
    return torch.cat([phases.cos(), phases.sin()]).to(device, dtype)


def _chain(angles: Tensor, count: int, signal: str) -> Tensor:
    """V at the nodes, as a unit quaternion in the order (w, z, y, x): `(4, count, circuits)`.

    Short blocks come from tables and multiply in pairs, so the torch calls are few at any degree.
    """
    circuits, length = angles.shape
    blocks = -(-length // _BLOCK)
    size = -(-length // blocks)
    padding = blocks * size - length
    signs, offsets, joined, last = _tables(
        size, padding, count, signal, angles.dtype, angles.device
    )
    columns = angles.t()
    if blocks > 1:
        columns = pad(angles, (0, padding)).view(circuits, blocks, size).permute(2, 1, 0).flatten(1)
    sines = (exact_matmul(signs, columns) + offsets).sin()
    if blocks == 1:
        return exact_matmul(last, sines).view(4, count, circuits)
    others, final = sines.split([(blocks - 1) * circuits, circuits], 1)
    leading = exact_matmul(joined, others).view(4, count, blocks - 1, circuits).transpose(1, 2)
    factors = torch.cat([leading, exact_matmul(last, final).view(4, 1, count, circuits)], 1)
    while blocks > 1:
        pairs, odd = divmod(blocks, 2)
        paired, rest = factors.split([2 * pairs, 1], 1) if odd else (factors, None)
        left, right = paired.unflatten(1, (pairs, 2)).unbind(2)
        terms = (left.unsqueeze(1) * right).reshape(16, pairs * count * circuits)
        product = exact_matmul(_hamilton(angles.dtype, angles.device), terms).view(left.shape)
        factors = product if rest is None else torch.cat([product, rest], 1)
        blocks = pairs + odd
    return factors.squeeze(1)


@constant
def _tables(
    size: int, padding: int, count: int, signal: str, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, ...]:
    """Signed half-sums of a block's angles, and what their sines and cosines add to a quaternion.

    There is a table for a block with a signal after each angle, and one for the last block, which
    has none after its last angle and ends in `padding` zeros.
    """
    corners = torch.tensor(list(itertools.product([0, 1], repeat=size)), device="cpu").double()
    signs = (0.5 - corners[: len(corners) // 2]).repeat(2, 1)
    offsets = corners[:, :1] * (math.pi / 2)
    # Where every angle is 0 or π these sines are orthogonal, so a transpose solves for the table.
    inverse = (signs @ corners.t() * math.pi + offsets).sin().t() * (2 / len(corners))
    pair, tables = _amplitudes(corners * math.pi), [signs, offsets]
    for signals in (size, size - 1 - padding):
        waves = node_waves(size, signals, count, signal, pair.dtype, pair.device)
        tables.append((waves @ pair.permute(1, 2, 0)).flatten(0, 1) @ inverse)
    return tuple(table.to(device, dtype) for table in tables)


@constant
def _hamilton(dtype: torch.dtype, device: torch.device) -> Tensor:
    """From the 16 products of two quaternions' parts to their product, all as (w, z, y, x)."""
    signs = [(1, 1, 1, 1), (1, -1, -1, 1), (1, 1, -1, -1), (1, -1, 1, -1)]
    table = [
        [signs[p][q] if p ^ q == r else 0 for p in range(4) for q in range(4)] for r in range(4)
    ]
    return torch.tensor(table, dtype=dtype, device=device)
