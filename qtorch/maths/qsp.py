"""Quantum signal processing: from angles to the polynomials that they make.

Eq. 2 of the QSP-KAN paper is a chain of rotations about two axes. With the half-angle signal
a = sqrt((1+x)/2) and symmetric phases, half of that chain fixes all of it:

    V(x) = RY(t_0) RZ(θ) RY(t_1) ... RZ(θ) RY(t_d),    θ = arccos x.

V turns the Bloch sphere by a matrix R, and Re P = R_xz, |P|² = 1 - R_xy² and
|<+|U|+>|² = 1 - R_xx². With the direct signal a = x, the angles are Eq. 2's phases themselves.

Every readout is a polynomial in x, so it is evaluated at Chebyshev nodes, whatever the batch.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qtorch.maths.chebyshev import fit_matrix, node_angles
from qtorch.maths.constants import constant
from qtorch.maths.pullback import JointPullback, Pullback, apply_differentiated, is_traced

SIGNALS = ("half-angle", "direct")
READOUTS = ("real", "probability", "plus")
#: Work and memory for each activation grow as the square of the degree.
MAX_DEGREE = 2048
#: The tables of `tabulated_coefficients` triple in size with every second degree.
MAX_TABULATED_DEGREE = 9
#: A chain is cut into blocks of this many angles, each expanded into 2^n sines.
_BLOCK = 4
#: Autograd keeps some 30 bytes for each rotation at each node.
_ROTATIONS_AT_ONCE = 2**20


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
    rows = angles.reshape(-1, angles.shape[-1])
    if is_tabulated(rows.shape[1] - 1, signal, readout):
        result = tabulated_coefficients(rows)[0]
    else:
        count = polynomial_degree(rows.shape[1] - 1, readout) + 1
        at_nodes = partial(_values_at_nodes, count, signal, readout)
        step = max(1, _ROTATIONS_AT_ONCE // (count * rows.shape[1]))
        if len(rows) <= step:
            values = at_nodes(rows)
        else:
            values = apply_differentiated(partial(_in_parts, at_nodes, step), rows)
        result = torch.mm(values.t(), fit_matrix(count, rows.dtype, rows.device))
    return result.view(*angles.shape[:-1], result.shape[-1])


def is_tabulated(degree: int, signal: str, readout: str) -> bool:
    """Whether `tabulated_coefficients` applies."""
    return degree <= MAX_TABULATED_DEGREE and signal == "half-angle" and readout == "real"


def tabulated_coefficients(angles: Tensor) -> tuple[Tensor, Pullback]:
    """The coefficients of Re P for `(circuits, d + 1)` half-angle angles, and their pullback.

    R_xz is the dot product of the z axis turned by one half of the chain and the x axis turned back
    by the other. Each is a fixed combination of the sines and cosines of signed sums of its angles,
    so the whole chain takes a dozen calls, whatever its length.
    """
    circuits, count = angles.shape
    signs, offsets, to_plane, to_axis, fit_twice, fit, from_plane, from_axis = _tables(
        count, angles.dtype, angles.device
    )
    sums = torch.addmm(offsets, signs, angles.t()).view(2, -1, circuits)
    sines, cosines = sums.sin(), sums.cos() if is_traced(sums) else sums.cos_()
    # The x and y components of both halves, and their z components, at every node.
    plane, axis = torch.bmm(to_plane, sines), torch.bmm(to_axis, cosines)

    def pullback(grad: Tensor) -> Tensor:
        shared = torch.nn.functional.linear(fit_twice, grad)
        total = torch.bmm(from_plane, shared * plane.flip(0)).mul_(cosines)
        total.addcmul_(torch.bmm(from_axis, shared[:count] * axis.flip(0)), sines, value=-1)
        return torch.mm(total.view(-1, circuits).t(), signs)

    result = torch.mm(torch.mul(*plane.unbind()).t(), fit_twice)
    return torch.addmm(result, torch.mul(*axis.unbind()).t(), fit), pullback


@constant
def _tables(count: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    theta = node_angles(count).numpy()
    cos, sin, zero = np.cos(theta), np.sin(theta), np.zeros(count)
    signal = np.array([[cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1]])
    # RY(t) is the sum of exp(i s t) parts[s] over s = -1, 0, 1.
    plus = np.array([[1, 0, -1j], [0, 0, 0], [1j, 0, 1]]) / 2
    parts = {1: plus, 0: np.diag([0.0, 1.0, 0.0]), -1: plus.conj()}

    def half(order: range, axis: int, backwards: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        # Negating every sign conjugates a term, so the first is fixed and the rest count twice.
        patterns = list(itertools.product([1], *[[-1, 0, 1]] * (len(order) - 1)))
        signs, terms = np.zeros((len(patterns), count)), []
        signs[:, order] = patterns
        for pattern in patterns:
            vector = np.outer(2 * np.eye(3)[axis], np.ones(count))
            for sign in pattern:
                vector = (parts[sign].T if backwards else parts[sign]) @ vector
                vector = np.einsum("jin,jn->in" if backwards else "ijn,jn->in", signal, vector)
            # Both halves have now passed the signal between them, so one takes it back.
            terms.append(vector if backwards else np.einsum("jin,jn->in", signal, vector))
        return signs, np.stack(terms, -1)

    left_signs, left = half(range(count // 2), 0, backwards=True)
    right_signs, right = half(range(count - 1, count // 2 - 1, -1), 2, backwards=False)
    # With an odd count the left half has fewer terms, and is filled up with zeros.
    missing = len(right_signs) - len(left_signs)
    signs = np.concatenate([np.pad(left_signs, [(0, missing), (0, 0)]), right_signs])
    # Negating the angles mirrors the sphere, so x and y are made of sines and z of cosines in one
    # half, and the reverse in the other. A quarter turn added to its sums makes the two alike.
    offsets = np.repeat([[math.pi / 2], [0]], len(right_signs), 0)
    terms = np.stack([-1j * np.pad(left, [(0, 0), (0, 0), (0, missing)]), right])
    plane, axis = -terms[:, :2].imag.reshape(2, 2 * count, -1), terms[:, 2].real
    fit = fit_matrix(count, torch.float64, torch.device("cpu")).numpy()
    tables = [signs, offsets, plane, axis, np.tile(fit, (2, 1)), fit, plane.mT, axis.mT]
    return tuple(torch.tensor(table.copy(), dtype=dtype, device=device) for table in tables)


def _in_parts(
    at_nodes: Callable[[Tensor], Tensor], step: int, angles: Tensor
) -> tuple[Tensor, JointPullback]:
    """`at_nodes` on `step` circuits at a time, worked out again backwards so that none is kept."""

    def pullback(grad: Tensor, needed: Sequence[bool]) -> list[Tensor]:
        grads: list[Tensor] = []
        for part, part_grad in zip(angles.detach().split(step), grad.split(step, 1), strict=True):
            with torch.enable_grad():
                grads += torch.autograd.grad(at_nodes(part.requires_grad_()), part, part_grad)
        return [torch.cat(grads)]

    return torch.cat([at_nodes(part) for part in angles.split(step)], 1), pullback


def _values_at_nodes(count: int, signal: str, readout: str, angles: Tensor) -> Tensor:
    """The readouts of `(circuits, d + 1)` angles at `count` nodes: `(count, circuits)`."""
    if signal == "direct":
        # exp(iφZ) and W(x) are turns by -2φ and -2θ. Relabelling Z and X as Y and Z makes Eq. 2
        # the chain V with doubled angles, up to signs that no readout sees.
        w, _, y, z = _chain(2 * angles, count, 2)
        return w if readout == "real" else w * w + (y * y if readout == "probability" else z * z)
    w, x, y, z = _chain(angles, count, 1)
    if readout == "real":
        return 2 * (x * z + w * y)
    entry = 2 * (x * y - w * z) if readout == "probability" else 1 - 2 * (y * y + z * z)
    return 1 - entry * entry


def _chain(angles: Tensor, count: int, turns: int) -> tuple[Tensor, ...]:
    """V as a unit quaternion (w, x, y, z), each `(count, circuits)`, with RZ(turns * θ)."""
    circuits, length = angles.shape
    padding = -length % _BLOCK
    signs, offsets, block, last = _block_tables(count, turns, padding, angles.dtype, angles.device)
    blocks = torch.nn.functional.pad(angles, (0, padding)).t().reshape(-1, _BLOCK, circuits)
    sines = torch.sin(signs @ blocks + offsets)
    factors = torch.cat([block @ sines[:-1], last @ sines[-1:]]).unflatten(1, (4, count))
    while len(factors) > 1:
        pairs = len(factors) // 2
        left, right = factors[: 2 * pairs].unflatten(0, (pairs, 2)).unbind(1)
        product = torch.stack(_multiply(left.unbind(1), right.unbind(1)), 1)
        factors = torch.cat([product, factors[-1:]]) if len(factors) % 2 else product
    return factors[0].unbind()


def _multiply(p: tuple[Tensor, ...], q: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Hamilton's product."""
    return tuple(
        (p[0] * q[part])
        .addcmul(p[1], q[part ^ 1], value=signs[0])
        .addcmul(p[2], q[part ^ 2], value=signs[1])
        .addcmul(p[3], q[part ^ 3], value=signs[2])
        for part, signs in enumerate([(-1, -1, -1), (1, 1, -1), (-1, 1, 1), (1, -1, 1)])
    )


@constant
def _block_tables(
    count: int, turns: int, padding: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, ...]:
    """Signed half-sums of a block's angles, and what their sines and cosines add to a quaternion.

    There is a table for a block with a signal after each angle, and one for the last block, which
    has none after its last angle and ends in `padding` zeros.
    """
    half_turn = node_angles(count).to(torch.complex128) * (turns / 2)
    zero = torch.zeros_like(half_turn)
    signal = (half_turn.cos(), zero, zero, half_turn.sin())
    patterns = list(itertools.product([1], *[[-1, 1]] * (_BLOCK - 1)))

    def table(signals: int) -> Tensor:
        terms = []
        for pattern in patterns:
            term: tuple[Tensor, ...] = (zero + 2, zero, zero, zero)
            for position, sign in enumerate(pattern):
                term = _multiply(term, (zero + 0.5, zero, zero - 0.5j * sign, zero))
                term = _multiply(term, signal) if position < signals else term
            terms.append(torch.cat(term))
        stacked = torch.stack(terms, 1)
        return torch.cat([stacked.real, -stacked.imag], 1)

    signs = torch.tensor(patterns * 2) / 2
    offsets = torch.tensor([[math.pi / 2], [0]], dtype=torch.float64).repeat_interleave(
        len(patterns), 0
    )
    tables = (signs, offsets, table(_BLOCK), table(_BLOCK - 1 - padding))
    return tuple(part.to(device, dtype) for part in tables)
