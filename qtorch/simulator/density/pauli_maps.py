"""Gates, channels, preparations and measurements as maps of Pauli words.

Every wire starts with the one index 0, whose value is 1. Complex numbers take a further wire,
`IMAGINARY`, whose index is 0 for a real part and 1 for an imaginary part.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from qtorch.ir.gates import CZ, ROTATIONS, Channel, Gate, multiplexed
from qtorch.ir.operations import COS, SIN
from qtorch.ir.traced_circuit import Amplitudes, Instruction, Readout
from qtorch.maths.paulis import PAULIS, transfer_entries
from qtorch.simulator.density.maps import (
    ONE,
    EntryArithmetic,
    MapEntry,
    MatrixIndex,
    PauliMap,
    PauliWord,
    sparse,
)

#: Dummy wires, which are not qubits. The index on `COLUMN` is a column of the result.
IMAGINARY, COLUMN = -1, -2


def gate_maps(arithmetic: EntryArithmetic, gates: Iterable[Instruction]) -> Iterator[PauliMap]:
    """The maps of gates and channels."""
    for gate in gates:
        if isinstance(gate, Channel):
            wires = gate.wires
            entries = {
                _matrix_index(wires, row, col): arithmetic.entry(n) for row, col, n in gate.entries
            }
            yield sparse(wires, entries)
        elif gate.name in ROTATIONS:
            yield from _rotation(arithmetic, gate)
        else:
            yield _controlled_pauli_map(gate)


def ground_state(wire: int) -> PauliMap:
    """|0>, in which I and Z have the expectation value 1."""
    return PauliMap((wire,), {((0,), (0,)): ONE, ((3,), (0,)): ONE})


def prepared(arithmetic: EntryArithmetic, start: Amplitudes) -> Iterator[PauliMap]:
    """The state with these amplitudes: |ψ><ψ| on twice the wires, and then wire by wire."""
    kets, count = start.wires, len(start.wires)
    bras = tuple(COLUMN - 1 - k for k in range(count))
    for wires, sign in ((kets, 1), (bras, -1)):
        columns = zip(np.ndindex(*[2] * count), start.real, start.imaginary, strict=True)
        yield _complex(
            wires,
            {
                (bits, (0,) * count): (arithmetic.entry(real), arithmetic.entry(imaginary, sign))
                for bits, real, imaginary in columns
            },
        )
    traces: Mapping[MatrixIndex, tuple[MapEntry, MapEntry]]
    traces = {((p, 0), (j, i)): _parts(value) for (p, i, j), value in np.ndenumerate(PAULIS)}
    yield from (_complex(pair, traces) for pair in zip(kets, bras, strict=True))


def probabilities(wire: int) -> PauliMap:
    """The map from a wire's Pauli expectation values to the probabilities of 0 and 1."""
    signs = {(0, 0): 1, (0, 3): 1, (1, 0): 1, (1, 3): -1}
    return PauliMap(
        (wire,), {((bit,), (p,)): MapEntry(sign / 2) for (bit, p), sign in signs.items()}
    )


def matrix_entries(wire: int) -> PauliMap:
    """The map from a wire's Pauli expectation values to density matrix entry (i, j), at 2i + j."""
    entries = np.ndenumerate(PAULIS / 2)
    return _complex((wire,), {((2 * i + j,), (p,)): _parts(value) for (p, i, j), value in entries})


def parities(readouts: Iterable[Readout], wires: Sequence[int], weight: float) -> PauliMap:
    """The map to `weight` times the columns of readouts that measure products of Z on `wires`."""
    factors = defaultdict[MatrixIndex, float](float)
    for own, _, terms in readouts:
        for column, bits, factor in terms:
            chosen = {wire for bit, wire in enumerate(reversed(own)) if bits >> bit & 1}
            word = [3 if wire in chosen else 0 for wire in wires]
            factors[(column, *[0] * len(wires)), (0, *word)] += weight * factor
    return PauliMap(
        (COLUMN, *wires), {place: MapEntry(factor) for place, factor in factors.items()}
    )


def _rotation(arithmetic: EntryArithmetic, gate: Gate[int]) -> Iterator[PauliMap]:
    """The maps of a rotation. A controlled one splits into equal angles of alternating sign."""
    weight = arithmetic.entry(gate.angle, 0.5 ** len(gate.controls))
    if weight.node:
        angle = arithmetic.graph[arithmetic.node(weight)]
        cos, sin = MapEntry(1.0, COS(angle).node), MapEntry(1.0, SIN(angle).node)
    else:
        finite = weight.factor if math.isfinite(weight.factor) else math.nan
        cos, sin = MapEntry(math.cos(finite)), MapEntry(math.sin(finite))
    # A rotation leaves the Pauli operator `a` of its axis alone, and rotates `b` towards `c`.
    a, b, c = ((1 + (ROTATIONS.index(gate.name) + k) % 3,) for k in range(3))
    for part in multiplexed(gate.name, gate.target, gate.controls, lambda k: (-1) ** k.bit_count()):
        if part.name != gate.name:
            yield _controlled_pauli_map(part)
            continue
        plus, minus = (MapEntry(sign * sin.factor, sin.node) for sign in (part.angle, -part.angle))
        rotated: dict[MatrixIndex, MapEntry] = {
            (b, b): cos,
            (b, c): minus,
            (c, b): plus,
            (c, c): cos,
        }
        yield sparse(part.wires, {((0,), (0,)): ONE, (a, a): ONE, **rotated})


def _controlled_pauli_map(gate: Gate[int]) -> PauliMap:
    """The map of X, CNOT or CZ."""
    return PauliMap(gate.wires, _controlled_pauli(3 if gate.name == CZ else 1, len(gate.controls)))


@functools.cache
def _controlled_pauli(pauli: int, controls: int) -> Mapping[MatrixIndex, MapEntry]:
    unitary = np.eye(2 << controls, dtype=complex)
    unitary[-2:, -2:] = PAULIS[pauli]
    wires = range(1 + controls)
    return {
        _matrix_index(wires, row, col): MapEntry(sign)
        for row, col, sign in transfer_entries([unitary])
    }


def _matrix_index(wires: Sequence[int], row: int, column: int) -> MatrixIndex:
    def word(index: int) -> PauliWord:
        return tuple(index >> 2 * k & 3 for k in reversed(range(len(wires))))

    return word(row), word(column)


def _parts(value: complex) -> tuple[MapEntry, MapEntry]:
    return MapEntry(float(value.real)), MapEntry(float(value.imag))


def _complex(
    wires: tuple[int, ...], entries: Mapping[MatrixIndex, tuple[MapEntry, MapEntry]]
) -> PauliMap:
    real: dict[MatrixIndex, MapEntry] = {}
    for (output, given), (a, b) in entries.items():
        block = {(0, 0): a, (0, 1): MapEntry(-b.factor, b.node), (1, 0): b, (1, 1): a}
        real |= {((*output, i), (*given, j)): entry for (i, j), entry in block.items()}
    return sparse((*wires, IMAGINARY), real)
