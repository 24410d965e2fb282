"""Measurements that follow from the final state: the state itself, entropies and samples."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import pennylane as qml
import torch
from pennylane.devices import qubit, qubit_mixed
from pennylane.measurements import (
    CountsMP,
    DensityMatrixMP,
    ExpectationMP,
    MeasurementProcess,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    SampleMP,
    Shots,
    StateMP,
    VarianceMP,
    VnEntropyMP,
)
from torch import Tensor

from qtorch.ir.traced_circuit import Unsupported
from qtorch.simulator import limits

READOUTS = (ExpectationMP, VarianceMP, ProbabilityMP)
_OF_STATES = (StateMP, DensityMatrixMP, PurityMP, VnEntropyMP, MutualInfoMP)
_OF_SHOTS = (SampleMP, CountsMP)


def needs_state(tape: qml.tape.QuantumScript) -> bool:
    """Whether one of a tape's measurements is no readout, but follows from its state."""
    return any(type(each) in _OF_STATES + _OF_SHOTS for each in tape.measurements)


class StateResults(NamedTuple):
    """A tape's measurements, on wires that are numbered as in its state.

    Attributes:
        shots: How many samples to draw, if the measurements are samples or counts.
    """

    measurements: tuple[MeasurementProcess, ...]
    num_wires: int
    shots: int | None

    @classmethod
    def of(
        cls,
        tape: qml.tape.QuantumScript,
        wires: Sequence[Hashable],
        shots: int | None,
        has_noise_model: bool,
    ) -> "StateResults":
        """The measurements of a tape whose state has these wires, or `Unsupported`."""
        # A noise model may add noise to a readout, which the state does not have.
        allowed: tuple[type, ...] = _OF_SHOTS if shots else _OF_STATES + READOUTS
        for each in tape.measurements:
            kind = type(each)
            if kind not in allowed or (has_noise_model and kind not in _OF_STATES):
                raise Unsupported(f"it returns a {kind.__name__} among such results and shots")
            if each.obs is not None and any(isinstance(value, Tensor) for value in each.obs.data):
                raise Unsupported("it returns an observable that holds a tensor beside a state")
        if any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations):
            raise Unsupported("it returns a state or samples after a mid-circuit measurement")
        numbers = {wire: number for number, wire in enumerate(wires)}
        with qml.queuing.AnnotatedQueue():  # So that the copies join no queue of the caller's.
            measurements = tuple(each.map_wires(numbers) for each in tape.measurements)
        return cls(measurements, len(wires), shots)

    def row_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one row of each result, or `Unsupported` if one is no real tensor."""
        shapes = []
        for each in self.measurements:
            if type(each) in (StateMP, DensityMatrixMP, CountsMP):
                raise Unsupported(f"it returns a {type(each).__name__}, not real numbers")
            shapes.append(tuple(each.shape(self.shots, self.num_wires)))
        if self.shots and len(shapes) > 1:
            raise Unsupported("it returns several sets of samples")
        return shapes

    def __call__(self, states: Tensor, is_pure: bool) -> list[Any]:
        """The result of each measurement, for `(*, 2^n)` or `(*, 2^n, 2^n)`."""
        if self.shots:
            return self._sampled(states, is_pure)
        return [self._exact(each, states, is_pure) for each in self.measurements]

    def _exact(self, measurement: MeasurementProcess, states: Tensor, is_pure: bool) -> Tensor:
        kind, wires = type(measurement), list(measurement.wires)
        if kind is StateMP:
            return states
        if kind in READOUTS:
            by_wire, leading = self._by_wire(states, is_pure)
            result = (qubit if is_pure else qubit_mixed).measure(measurement, by_wire, True)
            return result.reshape((*leading, *result.shape[1:]))
        matrix = self._reduced(states, is_pure, wires)
        if kind is DensityMatrixMP:
            return matrix
        if kind is PurityMP:
            return (matrix.real.square() + matrix.imag.square()).sum((-2, -1))
        entropy = _entropy(matrix)
        if kind is MutualInfoMP:
            parts = (self._reduced(states, is_pure, list(part)) for part in measurement.raw_wires)
            entropy = sum(map(_entropy, parts)) - entropy
        return entropy / math.log(measurement.log_base) if measurement.log_base else entropy

    def _reduced(self, states: Tensor, is_pure: bool, kept: list[int]) -> Tensor:
        """The density matrices of some wires, in their order."""
        by_wire, leading = self._by_wire(states, is_pure)
        size, rest = 2 ** len(kept), 2 ** (self.num_wires - len(kept))
        limits.check_memory("This circuit", len(by_wire), size**2 * states.dtype.itemsize)
        order = [1 + wire for wire in (*kept, *(w for w in range(self.num_wires) if w not in kept))]
        if is_pure:
            amplitudes = by_wire.permute(0, *order).reshape(*leading, size, rest)
            return amplitudes @ amplitudes.mH
        entries = by_wire.permute(0, *order, *(self.num_wires + each for each in order))
        return entries.reshape(*leading, size, rest, size, rest).diagonal(0, -3, -1).sum(-1)

    def _sampled(self, states: Tensor, is_pure: bool) -> list[Any]:
        by_wire, leading = self._by_wire(states.detach().to(torch.complex128), is_pure)
        limits.check_memory("These samples", len(by_wire), 8 * self.num_wires * (self.shots or 0))
        given = (by_wire if leading else by_wire[0]).numpy(force=True)
        seed = int(torch.randint(2**62, (), device="cpu"))
        draw = (qubit if is_pure else qubit_mixed).measure_with_samples
        results = draw(list(self.measurements), given, Shots(self.shots), bool(leading), seed)
        for number, each in enumerate(results := list(results)):
            if type(self.measurements[number]) is SampleMP:
                samples = torch.as_tensor(each, device=states.device)
                results[number] = samples.unflatten(0, leading) if leading else samples
        return results

    def _by_wire(self, states: Tensor, is_pure: bool) -> tuple[Tensor, torch.Size]:
        """The states with one dimension of rows and one for each wire, and their leading shape."""
        sides = 1 if is_pure else 2
        leading = states.shape[:-sides]
        return states.reshape(leading.numel(), *[2] * (sides * self.num_wires)), leading


def _entropy(matrices: Tensor) -> Tensor:
    values = torch.linalg.eigvalsh(matrices)
    # An eigenvalue of zero adds nothing, and its infinite slope is left out.
    return torch.special.entr(torch.where(values > 0, values, 1.0)).sum(-1)
