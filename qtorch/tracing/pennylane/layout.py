"""From a circuit's flat outputs to the tensor that the caller expects."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from pennylane.measurements import MeasurementProcess
from torch import Tensor

from qtorch.ir.traced_circuit import Unsupported
from qtorch.simulator import limits
from qtorch.tracing.pennylane.originals import PennyLaneLayer
from qtorch.tracing.pennylane.qnode_layout import QNodeLayout
from qtorch.tracing.pennylane.recording import Recording
from qtorch.tracing.pennylane.state_results import StateResults


class MeasurementLayout(NamedTuple):
    """The shape that PennyLane's TorchLayer gives to one row's measurements.

    Attributes:
        stacked: Whether the first dimension of `shape` goes before those of the batch.
    """

    shape: tuple[int, ...]
    stacked: bool

    @classmethod
    def of(
        cls, recording: Recording, shapes: Sequence[tuple[int, ...]], batched: bool
    ) -> "MeasurementLayout":
        """The layout of a call on a batch or on one row, whose measurements have these shapes."""
        tape, returned, _ = recording
        stacked = is_stacked(returned)
        parts = [_listed(part) for part in _listed(returned)] if stacked else [_listed(returned)]
        flat = [each for part in parts for each in part]
        if not flat or list(map(id, flat)) != list(map(id, tape.measurements)):
            raise Unsupported("it returns something else than its measurements, in their order")
        # An angle of one row that has the shape (1,) gives each result that dimension too.
        extra = () if batched or tape.batch_size is None else (tape.batch_size,)
        is_single = isinstance(returned, MeasurementProcess)
        if extra not in ((), (1,)) or (extra and any(shapes) and not is_single):
            raise Unsupported("it broadcasts over something else than the rows of a batch")
        if is_single:
            return cls(extra + shapes[0], False)
        sizes = map(math.prod, shapes)
        widths = {sum(next(sizes) for _ in part) for part in parts}
        if len(widths) > 1:
            raise Unsupported("it returns a tuple of results that differ in size")
        return cls((len(parts), *widths) if stacked else (*widths,), stacked)

    def arranged(self, outputs: Tensor) -> Tensor:
        """`(*, *shape)` outputs, with their dimensions in PennyLane's order."""
        return outputs.movedim(-2, 0).contiguous() if self.stacked else outputs

    def assembled(self, parts: Sequence[Tensor], leading: Sequence[int]) -> Tensor:
        """The same, from one tensor for each measurement."""
        columns = [part.reshape(math.prod(leading), -1) for part in parts]
        return self.arranged(torch.cat(columns, 1).reshape((*leading, *self.shape)))


class StateLayout(NamedTuple):
    """How real and imaginary parts make up one row's state.

    Attributes:
        shape: `(2^wires, columns, 2)`. Each column is a state vector for one outcome of the
            mid-circuit measurements, or a column of the density matrix.
        is_density_matrix: Whether the columns are those of the density matrix.
        wants_density_matrix: Whether even a single state vector is given as one.
    """

    shape: tuple[int, ...]
    is_density_matrix: bool
    wants_density_matrix: bool

    @property
    def is_pure(self) -> bool:
        """Whether the result is a state vector."""
        return self.shape[1] == 1 and not self.wants_density_matrix

    def arranged(self, outputs: Tensor) -> Tensor:
        """The complex states, from `(*, *shape)`."""
        columns = torch.view_as_complex(outputs.contiguous())
        if self.is_density_matrix or self.is_pure:
            return columns.squeeze(-1)
        rows, size = columns.shape[:-2].numel(), self.shape[0] ** 2
        limits.check_memory("This circuit", rows, size * columns.dtype.itemsize)
        return columns @ columns.mH


class MeasuredState(NamedTuple):
    """A circuit that gives its state, from which the function's measurements are worked out.

    Attributes:
        assembled: Joins one value for each measurement, given the batch's shape.
    """

    state: StateLayout
    results: StateResults
    assembled: Callable[[Sequence[Any], Sequence[int]], Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of the circuit's outputs."""
        return self.state.shape

    def arranged(self, outputs: Tensor) -> Any:
        """The results, from `(*, *shape)`."""
        parts = self.results(self.state.arranged(outputs), self.state.is_pure)
        return self.assembled(parts, outputs.shape[: -len(self.shape)])


Layout: TypeAlias = MeasurementLayout | QNodeLayout | StateLayout | MeasuredState


def is_stacked(returned: object) -> bool:
    """Whether PennyLane stacks these results before the batch, rather than joining them."""
    if not isinstance(returned, list | tuple):
        return False
    return _is_stacked(type(returned), tuple(isinstance(each, list | tuple) for each in returned))


@functools.lru_cache(maxsize=256)
def _is_stacked(kind: type, is_nested: tuple[bool, ...]) -> bool:
    """Versions of PennyLane differ on this, so its layer is shown such a result for one row."""
    mean = torch.zeros(1, device="cpu")
    result = [[mean] if nested else mean for nested in is_nested]
    layer = PennyLaneLayer.__new__(PennyLaneLayer)
    vars(layer).update(qnode_weights={})
    vars(layer)["qnode"] = lambda **_: tuple(result) if issubclass(kind, tuple) else result
    try:
        return bool(layer.forward(mean[None]).dim() > 2)
    except (TypeError, RuntimeError):  # It takes no such result, and will tell the user so.
        return False


def _listed(returned: object) -> Sequence[object]:
    return returned if isinstance(returned, list | tuple) else [returned]
