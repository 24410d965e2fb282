"""From a circuit's flat outputs to what a bare QNode returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pennylane as qml
import torch
from pennylane.measurements import MeasurementProcess
from torch import Tensor

from qtorch._torch import unbound_copies
from qtorch.ir.traced_circuit import Unsupported
from qtorch.maths.float64 import returned_to
from qtorch.tracing.pennylane.originals import PennyLaneQNode
from qtorch.tracing.pennylane.recording import Recording
from qtorch.tracing.pennylane.result_types import ResultType, result_types


class NotForTorch(Unsupported):
    """The call has autograd's or JAX's arrays, so PennyLane is where it belongs."""


class QNodeLayout(NamedTuple):
    """The structure, the shapes and the types that PennyLane gives a QNode's results.

    Attributes:
        shapes: Those of one row of each measurement that is a readout.
        structure: `list`, `tuple`, None for a single measurement, or one of PennyLane's pytrees.
        dtype: The precision in which the circuit's outputs are wanted.
        in_numpy: Whether the call had no tensors, so that the results are NumPy's.
        as_they_are: Whether the outputs' parts need no conversion.
        home: The caller's device, if the outputs are not on it because it lacks float64.
    """

    shapes: tuple[tuple[int, ...], ...]
    types: tuple[ResultType, ...]
    structure: Any
    dtype: torch.dtype
    in_numpy: bool
    as_they_are: bool
    home: torch.device | None = None

    @classmethod
    def of(
        cls, qnode: PennyLaneQNode, recording: Recording, rows: int | None, in_numpy: bool
    ) -> QNodeLayout:
        """The layout of a call, still without its `shapes`, or `Unsupported`."""
        tape, returned, _ = recording
        structure = _structure(returned, tape.measurements)
        types = result_types(qnode, tape, rows)
        is_single = all(each.dtype in (torch.float32, torch.complex64) for each in types)
        dtype = torch.float32 if is_single and not in_numpy else torch.float64
        as_they_are = not in_numpy and all(each == (dtype, False) for each in types)
        return cls((), types, structure, dtype, in_numpy, as_they_are)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of the circuit's outputs."""
        return self.shapes[0] if len(self.shapes) == 1 else (sum(map(math.prod, self.shapes)),)

    def arranged(self, outputs: Tensor) -> Any:
        """The results, from `(*, *shape)`. Each has memory of its own, to be changed in place."""
        if len(self.shapes) == 1:
            parts: Sequence[Tensor] = (outputs,)
        elif not any(self.shapes):
            parts = unbound_copies(outputs, -1)
        else:
            columns = outputs.split(list(map(math.prod, self.shapes)), -1)
            parts = [
                part.reshape((*outputs.shape[:-1], *shape)).clone()
                for part, shape in zip(columns, self.shapes, strict=True)
            ]
        return self.assembled(parts)

    def assembled(self, parts: Sequence[Any], leading: Sequence[int] = ()) -> Any:
        """The results, from one value for each measurement."""
        if not self.as_they_are:
            parts = list(map(self._converted, parts, self.types))
        if self.structure is None:
            return parts[0]
        if self.structure is list or self.structure is tuple:
            return self.structure(parts)
        return qml.pytrees.unflatten(parts, self.structure)

    def _converted(self, part: Any, wanted: ResultType) -> Any:
        if not isinstance(part, Tensor):  # Counts.
            return part
        if wanted.drops_batch:
            part = part[0]
        if self.in_numpy:
            return part.numpy(force=True)[()]
        return returned_to(self.home or part.device, part.to(wanted.dtype or part.dtype))


def has_numpy_results(qnode: PennyLaneQNode, tape: qml.tape.QuantumScript) -> bool:
    """Whether a call's results are NumPy's rather than torch's, or `NotForTorch` if neither."""
    parameters = tape.get_parameters(trainable_only=False)
    if qnode.interface == "torch" or any(isinstance(each, Tensor) for each in parameters):
        return False
    if (name := qml.math.get_interface(*parameters)) not in ("numpy", "scipy"):
        raise NotForTorch(f"its parameters are the arrays of {name}")
    return True


def _structure(returned: object, measurements: Sequence[MeasurementProcess]) -> Any:
    def is_measurement(value: object) -> bool:
        return isinstance(value, MeasurementProcess)

    if is_measurement(returned):
        flat, structure = [returned], None
    elif type(returned) in (list, tuple) and all(map(is_measurement, returned)):  # type: ignore[call-overload]
        flat, structure = returned, type(returned)  # type: ignore[assignment]
    else:
        flat, structure = qml.pytrees.flatten(returned, is_leaf=is_measurement)
    if not flat or list(map(id, flat)) != list(map(id, measurements)):
        raise Unsupported("it returns something else than its measurements, in their order")
    return structure
