"""PennyLane's measurements as readouts, in the fewest bases."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias, cast

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP, VarianceMP
from torch import Tensor

from qtorch._torch import is_traced
from qtorch.ir.gates import Channel, Gate, to_z_basis
from qtorch.ir.traced_circuit import Basis, Readout, Unsupported
from qtorch.tracing.derived import weighted
from qtorch.tracing.pennylane.decomposition import Decomposer, Gates, Operator, fixed
from qtorch.tracing.pennylane.grouping import Needs, fewest_groups
from qtorch.tracing.pennylane.noise_rules import is_same
from qtorch.tracing.pennylane.pauli_sums import MAX_HERMITIAN_WIRES, matrix_words, pauli_sum, times

_PAULIS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
#: Each probability is a term, and a million of them take a second to list.
_MAX_TABLE_WIRES = 20
#: A dummy wire, so that measurements with different readout noise are never grouped. Its "basis" is
#: the number of that noise.
_NOISE = -1


#: How each wire is measured: as a Pauli operator, or after gates on it and perhaps on others.
WireBases: TypeAlias = dict[int, str | tuple[Gate | Channel, ...]]


class _BasisTerms:
    """What is read in one basis of some wires: Pauli words, and tables by their wires' order."""

    def __init__(self) -> None:
        self.words: list[tuple[int, Iterable[int], float]] = []
        self.tables: defaultdict[tuple[int, ...], list[tuple[int, int, float]]] = defaultdict(list)


def _basis(members: Sequence[tuple[Needs, _BasisTerms]]) -> Basis:
    # The values are those of `WireBases` and, at `_NOISE`, a number.
    wire_bases: dict[int, Any] = {
        wire: wire_basis for needs, _ in members for wire, wire_basis in needs
    }
    del wire_bases[_NOISE]
    changes: list[tuple[Gate, ...]] = []
    for wire, wire_basis in sorted(wire_bases.items()):
        if wire_basis in ("X", "Y"):
            changes.append((to_z_basis(wire_basis, wire),))
        elif wire_basis != "Z" and wire_basis not in changes:
            changes.append(wire_basis)
    tables = (table for _, each in members for table in each.tables.items())
    readouts = [Readout(wires, False, tuple(terms)) for wires, terms in tables]
    if words := [word for _, each in members for word in each.words]:
        wires = tuple(sorted({wire for _, word, _ in words for wire in word}))
        bit = {wire: 1 << place for place, wire in enumerate(reversed(wires))}
        terms = ((column, sum(map(bit.__getitem__, word)), scale) for column, word, scale in words)
        readouts.append(Readout(wires, True, tuple(terms)))
    return Basis(tuple(gate for change in changes for gate in change), tuple(readouts))


class Measurements:
    """The columns that a circuit's measurements fill, in their order.

    Args:
        measurements: What the function returned.
        every_wire: What `qml.probs()` without wires measures.
        decomposer: The decomposer that numbered the gates' wires.
        readout_noise: For each measurement, the operations that it alone sees, if any does.
    """

    def __init__(
        self,
        measurements: Sequence[MeasurementProcess],
        every_wire: Sequence[Hashable],
        decomposer: Decomposer,
        readout_noise: Sequence[Sequence[Operator]] = (),
    ) -> None:
        self._decomposer, self._every_wire = decomposer, every_wire
        self._terms: defaultdict[Needs, _BasisTerms] = defaultdict(_BasisTerms)
        #: The shape of each measurement's result.
        self.shapes: list[tuple[int, ...]] = []
        self.outputs = 0
        #: Terms with trainable factors: the column that each adds to, the term, the factor.
        self.trained: list[tuple[int, qml.pauli.PauliWord | Operator, Tensor]] = []
        self.probabilities: list[range] = []
        variances = []
        noises: list[Sequence[Operator]] = []
        numbers: list[int] = []  # The number of each trained term's readout noise.
        for measurement, noise in zip_longest(measurements, readout_noise, fillvalue=()):
            self._noise = _noise_index(noise, noises)
            kind = type(measurement)
            shape: tuple[int, ...] = ()
            if kind is ProbabilityMP:
                shape = (self._probabilities(measurement),)
                self.probabilities.append(range(self.outputs, self.outputs + shape[0]))
            elif kind is ExpectationMP:
                self._moment(measurement, self.outputs, 1)
            elif kind is VarianceMP:
                measurement = _without_offset(measurement)
                self._moment(measurement, self.outputs, 2)
                variances.append((self.outputs, measurement, self._noise))
            else:
                raise Unsupported(f"it returns a {kind.__name__}, not a mean or probabilities")
            numbers += [self._noise] * (len(self.trained) - len(numbers))
            self.shapes.append(shape)
            self.outputs += math.prod(shape)
        for (_, term, _), number in zip(self.trained, numbers, strict=True):
            self._noise = number
            if isinstance(term, qml.pauli.PauliWord):
                self._word(term, self.outputs, 1.0)
            else:
                self._observable(term, self.outputs, 1)
            self.outputs += 1
        for column, (_, measurement, number) in enumerate(variances, self.outputs):
            self._noise = number
            self._moment(measurement, column, 1)
        self.variances = tuple(output for output, *_ in variances)
        wanted = list(self._terms.items())
        groups = fewest_groups(tuple(self._terms))
        self.bases = tuple(_basis([wanted[k] for k in group]) for group in groups)
        noise_numbers = [cast(int, dict(wanted[first][0])[_NOISE]) for first, *_ in groups]
        #: The gates and channels that come before each basis's change.
        self.noise = [self._readout_noise(noises[number]) for number in noise_numbers]

    def weighted(self, outputs: Tensor) -> Tensor:
        """The results, from `(rows, outputs)` whose last columns are the trained terms' means."""
        if not self.trained:
            return outputs
        columns, _, factors = zip(*self.trained, strict=True)
        return weighted(outputs, columns, torch.stack([factor.to(outputs) for factor in factors]))

    def _readout_noise(self, noise: Sequence[Operator]) -> list[Gate | Channel]:
        # Prepend `BitFlip(0)` to select the density-matrix simulator, which alone accepts arbitrary
        # gates in a change of basis.
        idle = [qml.BitFlip(0, wire) for op in noise for wire in op.wires][:1]
        return list(self._decomposer.gates([*idle, *noise]))

    def _probabilities(self, measurement: ProbabilityMP) -> int:
        wires = self._decomposer.wires(measurement.wires or self._every_wire)
        if len(wires) > _MAX_TABLE_WIRES:
            raise Unsupported(f"it returns the probabilities of over {_MAX_TABLE_WIRES} wires")
        wire_bases: WireBases = dict.fromkeys(wires, "Z")
        for factor in () if measurement.obs is None else _factors(measurement.obs):
            wire_bases |= self._wire_bases(
                factor, self._decomposer.gates(factor.diagonalizing_gates())
            )
        terms = ((self.outputs + bits, bits, 1.0) for bits in range(2 ** len(wires)))
        self._table(wire_bases).extend(terms)
        return 2 ** len(wires)

    def _moment(self, measurement: MeasurementProcess, column: int, power: int) -> None:
        if (observable := measurement.obs) is not None:
            self._observable(observable, column, power)
        else:  # A function of mid-circuit measurements.
            values = np.asarray(measurement.eigvals(), float)
            wires = self._decomposer.wires(measurement.wires)
            self._eigenvalues(dict.fromkeys(wires, "Z"), values**power, column)

    def _observable(self, observable: Operator, column: int, power: int, scale: Any = 1) -> None:
        """Add a multiple of a moment to a column. Only that of a mean may be trainable."""
        wires, is_variable = self._decomposer.wires(observable.wires), self._decomposer.is_variable
        words = pauli_sum(observable, is_variable if power == 1 else lambda _: False)
        is_small = type(observable) is qml.Hermitian and len(wires) <= MAX_HERMITIAN_WIRES
        if is_small and power == 1 and is_variable(observable.data[0]):
            words = matrix_words(observable.data[0], observable.wires)
        if words is not None and power == 1 and any(map(is_variable, (scale, *words.values()))):
            self.trained += [(column, word, _factor(times(k, scale))) for word, k in words.items()]
        elif words is not None:
            words = qml.pauli.PauliSentence({word: _real_number(k) for word, k in words.items()})
            for word, factor in (words if power == 1 else words @ words).items():
                self._word(word, column, scale * factor.real)
        elif isinstance(observable, qml.ops.Sum) and power == 1:
            for term in observable.operands:
                self._observable(term, column, power, scale)
        elif isinstance(observable, qml.ops.SProd):
            # PennyLane passes no gradient to a matrix that is scaled, or is in a product.
            _require_fixed(observable.base)
            factor = observable.scalar
            factor = factor if power == 1 and is_variable(factor) else _real_number(factor) ** power
            self._observable(observable.base, column, power, scale * factor)
        elif isinstance(scale, Tensor):
            self.trained.append((column, observable, _factor(scale)))
        elif isinstance(observable, qml.Projector) and len(observable.data[0]) == len(wires):
            state = fixed(observable.data[0], "an observable")
            bits = int("".join(str(int(bit)) for bit in state), 2)
            self._table(dict.fromkeys(wires, "Z")).append((column, bits, scale))
        else:
            _require_fixed(observable)
            if len(wires) > _MAX_TABLE_WIRES:
                raise Unsupported(f"an observable has a matrix and over {_MAX_TABLE_WIRES} wires")
            wire_bases: WireBases = {}
            spectra = []
            for part in _factors(observable):
                values, vectors = self._decomposer.eigenbasis(part)
                own = self._decomposer.wires(part.wires)
                wire_bases |= self._wire_bases(
                    part, self._decomposer.unitary(vectors.conj().T, own)
                )
                spectra.append(np.array([1, -1]) if type(part) in _PAULIS else values)
            self._eigenvalues(
                wire_bases, scale * functools.reduce(np.kron, spectra) ** power, column
            )

    def _wire_bases(self, factor: Operator, gates: Gates) -> WireBases:
        """How to measure an operator that these gates make diagonal."""
        wire_basis = _PAULIS.get(type(factor)) or tuple(gate.mapped(_real_number) for gate in gates)
        return dict.fromkeys(self._decomposer.wires(factor.wires), wire_basis or "Z")

    def _word(self, word: qml.pauli.PauliWord, column: int, factor: float) -> None:
        wires = self._decomposer.wires(word)
        needs = frozenset([*zip(wires, word.values(), strict=True), (_NOISE, self._noise)])
        self._terms[needs].words.append((column, wires, factor))

    def _eigenvalues(self, wire_bases: WireBases, values: np.ndarray, column: int) -> None:
        terms = ((column, bits, float(value)) for bits, value in enumerate(values.tolist()))
        self._table(wire_bases).extend(terms)

    def _table(self, wire_bases: WireBases) -> list[tuple[int, int, float]]:
        needs = frozenset([*wire_bases.items(), (_NOISE, self._noise)])
        return self._terms[needs].tables[tuple(wire_bases)]


def _without_offset(variance: MeasurementProcess) -> MeasurementProcess:
    """The same variance without a multiple of the identity, whose square would swamp its digits."""
    observable = variance.obs
    if observable is None or any(
        isinstance(each, Tensor) and is_traced(each) for each in observable.data
    ):
        return variance
    words = dict(pauli_sum(observable, lambda _: False) or {})
    if words.pop(qml.pauli.PauliWord({}), None) is None or not words:
        return variance
    return qml.var(qml.pauli.PauliSentence(words).operation())


def _noise_index(noise: Sequence[Operator], known: list[Sequence[Operator]]) -> int:
    """The place of these operations among the known ones, to which they are added if new."""
    for number, other in enumerate(known):
        if len(other) == len(noise) and all(map(is_same, noise, other)):
            return number
    known.append(noise)
    return len(known) - 1


def _factors(observable: Operator) -> Sequence[Operator]:
    """The parts of a tensor product, each of which has a basis of its own."""
    is_product = isinstance(observable, qml.ops.Prod) and not observable.has_overlapping_wires
    return observable.operands if is_product else [observable]


def _require_fixed(observable: Operator) -> None:
    for value in observable.data:
        fixed(value, "an observable")


def _factor(value: object) -> Tensor:
    factor = value if isinstance(value, Tensor) else torch.tensor(np.asarray(_real_number(value)))
    if factor.dim() or factor.is_complex():
        raise Unsupported("an observable's coefficient is complex, or has a batch")
    return factor


def _real_number(value: object) -> float:
    number = complex(fixed(value, "an observable").item())
    if number.imag:
        raise Unsupported("an observable is not Hermitian")
    return number.real
