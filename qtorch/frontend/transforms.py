"""What the transforms of a QNode mean for its route."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pennylane as qml

#: These change how PennyLane runs a QNode, but not what it computes.
_NEUTRAL = (
    *("broadcast_expand", "batch_input", "defer_measurements", "split_non_commuting", "compile"),
    *("cancel_inverses", "merge_rotations", "commute_controlled", "single_qubit_fusion"),
)


def acting_transform(qnode: qml.QNode) -> str | None:
    """A clause that names the first transform that changes the results, if any does."""
    acting = (name for name in _names(qnode) if name not in _NEUTRAL)
    return next((f"it has the transform {name}" for name in acting), None)


def needs_its_function(qnode: qml.QNode) -> bool:
    """Whether a transform needs more than a call's gates, as PennyLane's gradients do."""
    return qnode.compile_pipeline.has_final_transform


def folds_gates(qnode: qml.QNode) -> bool:
    """Whether a transform scales the noise, in which case even its unfolded circuit must stay."""
    return any(name in ("fold_global", "mitigate_with_zne") for name in _names(qnode))


def _names(qnode: qml.QNode) -> list[str]:
    return [getattr(each.tape_transform, "__name__", str(each)) for each in qnode.compile_pipeline]
