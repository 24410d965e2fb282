"""A fixed unitary matrix as controlled rotations: by pairs of basis states, or wire by wire."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from qtorch.ir.gates import RY, RZ, Gate, GateName, Wires

#: Below this an entry is rounding error, and is not worth a gate.
_NEGLIGIBLE = 1e-15


def givens(unitary: np.ndarray) -> tuple[np.ndarray, list[tuple[int, int, np.ndarray]]]:
    """The phase of each basis state, and the rotations that follow them, in order of time.

    Each is `(zero, one, matrix)`: an SU(2) matrix on two basis states that differ in one bit, which
    is a one-qubit gate with controls.
    """
    rest = unitary.astype(complex)
    undone = []
    for column, *pair in givens_pairs(len(unitary)):
        a, b = rest[pair, column]
        if abs(b) > _NEGLIGIBLE:
            matrix = np.array([[a, -b.conj()], [b, a.conj()]]) / np.hypot(abs(a), abs(b))
            rest[pair] = matrix.conj().T @ rest[pair]
            in_order = matrix if pair[0] < pair[1] else matrix[::-1, ::-1]
            undone.append((min(pair), max(pair), in_order))
    return np.angle(rest.diagonal()), undone[::-1]


def givens_pairs(size: int) -> Iterator[tuple[int, int, int]]:
    """Each entry to clear: its column, the row that takes its weight, and its own row.

    The rows are in Gray-code order, so that each pair differs in one bit.
    """
    order = [k ^ k >> 1 for k in range(size)]
    for position, column in enumerate(order):
        for below in range(size - 1, position, -1):
            yield column, order[below - 1], order[below]


def euler_angles(matrix: np.ndarray) -> Iterator[tuple[GateName, float]]:
    """An SU(2) matrix as rotations about Z, Y and Z, in order of time."""
    a, b = matrix[:, 0]
    yield RZ, float(-np.angle(a) - np.angle(b))
    yield RY, float(2 * np.arctan2(abs(b), abs(a)))
    yield RZ, float(np.angle(b) - np.angle(a))


def shannon(unitary: np.ndarray, wires: Wires) -> tuple[float, list[Gate[float]]]:
    """A global phase and gates: Shende et al., https://arxiv.org/abs/quant-ph/0406176.

    For a dense matrix they have far fewer controls than `givens`, which a device pays for in noise.
    """
    first, rest = wires[0], wires[1:]
    if not rest:
        phase = float(np.angle(linalg.det(unitary))) / 2
        euler = euler_angles(unitary * np.exp(-1j * phase))
        return phase, [Gate(name, (first,), angle) for name, angle in euler]
    half = len(unitary) // 2
    later, halves, earlier = linalg.cossin(unitary.astype(complex), half, half, separate=True)
    phase, gates = 0.0, list[Gate[float]]()
    for zero, one in (earlier, later):
        # diag(zero, one) = V diag(D, D*) W, where V and W leave the first wire alone.
        squares, v = linalg.schur(zero @ one.conj().T, "complex")
        angles = np.angle(squares.diagonal())
        w = np.exp(0.5j * angles)[:, None] * v.conj().T @ one
        (phase_w, before), (phase_v, after) = shannon(w, rest), shannon(v, rest)
        between = _by_differences(RY, 2 * halves, wires) if gates else ()
        gates += [*between, *before, *_by_differences(RZ, -angles, wires), *after]
        phase += phase_w + phase_v
    return phase, gates


def _by_differences(name: GateName, angles: np.ndarray, wires: Wires) -> Iterator[Gate[float]]:
    """Rotate the first wire by `angles[k]` where the others hold k, with controlled rotations.

    Each set of controls adds the difference that it makes to the angle. Unlike the CNOTs of
    `multiplexed`, these gates can be given further controls.
    """
    table = angles.reshape([2] * (len(wires) - 1))
    for dimension in range(table.ndim):
        table = np.diff(table, axis=dimension, prepend=0)
    for bits, angle in np.ndenumerate(table):
        controls = tuple(wire for wire, bit in zip(wires[1:], bits, strict=True) if bit)
        yield Gate(name, (*controls, wires[0]), float(angle))
