"""Applying a `qml.NoiseModel` to a recording, as `qml.add_noise` does at its default level.

That transform hashes and compares each gate's angles, which a trace cannot follow.
"""

import copy
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import pennylane as qml
from pennylane.measurements import MeasurementProcess
from torch import Tensor

from qtorch.tracing.pennylane.decomposition import Operator


@dataclass(frozen=True, eq=False)
class NoiseRules:
    """A noise model, which unlike PennyLane's can be a key of caches.

    Attributes:
        given: The model, or None if a pickle could not hold it.
    """

    given: qml.NoiseModel | None

    @property
    def model(self) -> qml.NoiseModel:
        """The model, or an error that says how it was lost."""
        if self.given is None:
            raise RuntimeError(
                "This layer was saved without its noise model. Give it one with "
                "qtorch.set_backend(model, qtorch.backends.Simulator(noise_model=...))."
            )
        return self.given

    def noisy(self, operations: list[Operator]) -> list[Operator]:
        """The operations with their templates expanded, and with the noise around each."""
        if operations and isinstance(operations[0], qml.operation.StatePrepBase):
            expanded = [operations[0], *_expanded(operations[1:])]
        else:
            expanded = list(_expanded(operations))
        result = []
        for op in expanded:
            around = [op]
            for noise in self._noise(self.model.model_map, op):
                # A rule that queues the gate itself says which of its noise comes first.
                place = next((k for k, each in enumerate(noise) if is_same(op, each)), None)
                before, after = (
                    ([], noise) if place is None else (noise[:place], noise[place + 1 :])
                )
                around = [*before, *around, *after]
            result += around
        return result

    def before_reading(self, measurement: MeasurementProcess) -> list[Operator]:
        """The noise that this measurement alone sees."""
        return [op for noise in self._noise(self.model.meas_map, measurement) for op in noise]

    def _noise(
        self,
        rules: Mapping[qml.BooleanFn, Callable[..., object]],
        subject: Operator | MeasurementProcess,
    ) -> Iterator[list[Operator]]:
        for condition, noise in rules.items():
            if condition(subject):
                yield qml.tape.make_qscript(noise)(subject, **self.model.metadata).operations

    def __deepcopy__(self, memo: dict[int, object]) -> "NoiseRules":
        return NoiseRules(copy.deepcopy(self.given, memo))

    def __reduce__(self) -> tuple[type["NoiseRules"], tuple[qml.NoiseModel | None]]:
        try:
            pickle.dumps(self.given)
        except (TypeError, AttributeError, pickle.PicklingError):
            warnings.warn(
                "The layer is saved without its noise model, whose functions cannot be pickled. "
                "After loading, it refuses to run until qtorch.set_backend gives it a backend.",
                stacklevel=2,
            )
            return NoiseRules, (None,)
        return NoiseRules, (self.given,)


def _expanded(operations: Iterable[Operator]) -> Iterator[Operator]:
    for op in operations:
        is_composite = hasattr(qml.templates, op.name) or isinstance(op, qml.ops.Adjoint)
        yield from _expanded(op.decomposition()) if is_composite and op.has_decomposition else [op]


def is_same(op: Operator, other: Operator) -> bool:
    """Whether two operations are sure to be equal, without looking at any tensor's values."""
    if type(op) is not type(other) or op.wires != other.wires:
        return False
    if any(isinstance(value, Tensor) for value in (*op.data, *other.data)):
        same_data = list(map(id, op.data)) == list(map(id, other.data))
        return same_data and op.hyperparameters == other.hyperparameters
    return bool(qml.equal(op, other))
