"""Preparing a state from its amplitudes: Möttönen et al., https://arxiv.org/abs/quant-ph/0407010.

The angles have no derivative where two neighbouring amplitudes are zero, and they magnify shot
noise near there. So they are worked out last, outside autograd, and gradients move the amplitudes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from qtorch.hardware.compiler.lowering import LinearGate
from qtorch.ir.gates import RY, RZ, multiplexed
from qtorch.ir.linear_forms import LinearForm, TermKind
from qtorch.maths.mixing import hadamard

Elementwise = Callable[[np.ndarray, np.ndarray], np.ndarray]


def preparing_gates(wires: Sequence[int], is_complex: bool) -> Iterator[LinearGate]:
    """Each wire in turn is rotated by an angle that depends on the wires before it."""
    first = 0
    for name in (RY, RZ) if is_complex else (RY,):
        for position, wire in enumerate(wires):
            yield from multiplexed(name, wire, wires[:position], partial(_state_term, first))
            first += 1 << position


def _state_term(first: int, offset: int) -> LinearForm:
    return {(TermKind.STATE, first + offset): 1.0}


def preparing_angles(amplitudes: np.ndarray, is_complex: bool) -> np.ndarray:
    """The angles of those gates, for `(settings, parts)` of amplitudes of any norm."""
    levels, _ = multiplexer_angles(amplitudes, is_complex, np.arctan2, np.hypot)
    return np.hstack([hadamard(torch.from_numpy(level)).numpy() for level in levels])


def multiplexer_angles(
    amplitudes: np.ndarray, is_complex: bool, atan2: Elementwise, hypot: Elementwise
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each multiplexer, its angle at each value of its controls; and the amplitudes' norm.

    Args:
        amplitudes: Numbers or expressions. Along the last axis lie the real parts and then, if
            `is_complex`, the imaginary parts.
        is_complex: Whether the state has phases to prepare.
        atan2: The function of that name, for arrays of this kind.
        hypot: Likewise.
    """
    lengths, about_y, about_z = amplitudes, list[np.ndarray](), list[np.ndarray]()
    if is_complex:
        real, imaginary = np.split(amplitudes, 2, -1)
        lengths, phases = hypot(real, imaginary), atan2(imaginary, real)
        while phases.shape[-1] > 1:
            zero, one = phases[..., ::2], phases[..., 1::2]
            about_z.insert(0, one - zero)
            phases = (zero + one) / 2
    while lengths.shape[-1] > 1:
        zero, one = lengths[..., ::2], lengths[..., 1::2]
        about_y.insert(0, 2 * atan2(one, zero))
        lengths = hypot(zero, one)
    return about_y + about_z, lengths[..., 0]
