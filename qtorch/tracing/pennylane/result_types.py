"""The dtypes of a QNode's results. PennyLane states no rule, so it is asked, with tiny circuits.

Most are float64. But lightning's means have torch's default dtype under some gradient methods, and
a state that is prepared in float32 stays so until it meets one of certain gates.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import ExpectationMP, ProbabilityMP, StateMP, VarianceMP
from torch import Tensor

from qtorch.tracing.pennylane.decomposition import Operator
from qtorch.tracing.pennylane.originals import PennyLaneQNode
from qtorch.tracing.pennylane.recording import in_isolation

_EXAMPLES = {
    ExpectationMP: lambda: qml.expval(qml.Z(0)),
    VarianceMP: lambda: qml.var(qml.Z(0)),
    ProbabilityMP: lambda: qml.probs(0),
}
_PROBE_WIRES = 4
_SINGLE = (torch.float32, torch.complex64)
#: By a QNode's settings and its kinds of gate, whether a state in single precision stays so.
_stays_single: dict[Hashable, bool] = {}


class ResultType(NamedTuple):
    """What PennyLane gives for one measurement.

    Attributes:
        dtype: Its precision, or None to leave that as it comes.
        drops_batch: Whether a batch of one row loses that dimension.
    """

    dtype: torch.dtype | None = None
    drops_batch: bool = False


class _Settings(NamedTuple):
    """A QNode on a local simulator whose results are typed as those of the user's QNode."""

    device: str
    precision: type
    diff_method: str | None
    has_shots: bool

    @classmethod
    def of(cls, qnode: PennyLaneQNode) -> "_Settings":
        device, method = qnode.device, qnode.diff_method
        gradients = method if isinstance(method, str | None) else "best", bool(qnode.shots)
        if type(device).__module__.startswith("pennylane_lightning"):
            return cls("lightning.qubit", device.c_dtype, *gradients)
        name = "default.mixed" if device.name == "default.mixed" else "default.qubit"
        return cls(name, np.complex128, *gradients)

    def ask(self, circuit: Callable[[], object]) -> Any:
        """What PennyLane returns, or None if it refuses what the engine has no need to."""

        def run() -> object:
            options = {"c_dtype": self.precision} if self.device == "lightning.qubit" else {}
            device = qml.device(self.device, wires=_PROBE_WIRES, seed=0, **options)
            shots = 2 if self.has_shots else None
            return PennyLaneQNode(circuit, device, "torch", self.diff_method, shots=shots)()

        try:
            return in_isolation(run)
        except Exception:
            return None


def result_types(
    qnode: PennyLaneQNode, tape: qml.tape.QuantumScript, rows: int | None
) -> tuple[ResultType, ...]:
    """The type of each of a tape's results, under torch's interface."""
    settings, kinds = _Settings.of(qnode), [type(each) for each in tape.measurements]
    readouts = tuple(kind for kind in _EXAMPLES if kind in kinds)
    rows = rows and min(rows, 2)
    found = dict(_readout_types(settings, readouts, rows, torch.get_default_dtype()))
    others = set(kinds) - {ExpectationMP, VarianceMP}
    if others and not settings.has_shots and _has_single_precision_state(settings, tape):
        for kind in others:
            found[kind] = ResultType(
                torch.complex64 if issubclass(kind, StateMP) else torch.float32
            )
    return tuple(found.get(kind, ResultType()) for kind in kinds)


@functools.lru_cache(maxsize=256)
def _readout_types(
    settings: _Settings, kinds: tuple[type, ...], rows: int | None, default_dtype: torch.dtype
) -> dict[type, ResultType]:
    def circuit() -> object:
        qml.RY(torch.ones(rows or (), device="cpu", requires_grad=True), 0)
        return [_EXAMPLES[kind]() for kind in kinds]

    results = settings.ask(circuit) if kinds else None
    if results is None:
        return dict.fromkeys(kinds, ResultType(torch.float64))
    return {
        kind: ResultType(each.dtype, rows == 1 and each.shape[:1] != (1,))
        for kind, each in zip(kinds, results, strict=True)
    }


def _has_single_precision_state(settings: _Settings, tape: qml.tape.QuantumScript) -> bool:
    first, *gates = tape.operations or [None]
    if not (isinstance(first, qml.StatePrep) and getattr(first.data[0], "dtype", 0) in _SINGLE):
        return False
    key = settings, frozenset(map(_kind, gates))
    if key not in _stays_single:
        with qml.queuing.AnnotatedQueue():
            examples = {_kind(gate): gate for gate in _on_few_wires(gates)}

        def circuit() -> object:
            qml.StatePrep(torch.tensor([1, 0], dtype=torch.float32, device="cpu"), 0)
            for gate in examples.values():
                with qml.QueuingManager.stop_recording():
                    ones = [_ones_for(value) for value in gate.data]
                    made_up = qml.ops.functions.bind_new_parameters(gate, ones)
                    moved = made_up.map_wires({wire: k for k, wire in enumerate(gate.wires)})
                qml.apply(moved)
            return qml.probs(0)

        _stays_single[key] = getattr(settings.ask(circuit), "dtype", None) == torch.float32
    return _stays_single[key]


def _kind(gate: Operator) -> Hashable:
    return gate.name, len(gate.wires), *(str(getattr(each, "dtype", "")) for each in gate.data)


def _on_few_wires(gates: Iterable[Operator]) -> Iterator[Operator]:
    for gate in {_kind(gate): gate for gate in gates}.values():
        if len(gate.wires) <= _PROBE_WIRES:
            yield gate
        elif gate.has_decomposition:
            yield from _on_few_wires(gate.decomposition())


def _ones_for(value: object) -> object:
    """A tensor that is part of no graph and no transform, in place of one that may be."""
    if not isinstance(value, Tensor):
        return value
    return torch.ones(value.shape, dtype=value.dtype, device="cpu")
