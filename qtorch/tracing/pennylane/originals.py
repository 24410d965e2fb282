"""PennyLane's own classes. Under `qtorch.patch()` their usual names give qtorch's."""

from pennylane.qnn.torch import TorchLayer as PennyLaneLayer
from pennylane.workflow.qnode import QNode as PennyLaneQNode

__all__ = ["PennyLaneLayer", "PennyLaneQNode", "plain_copy"]


def plain_copy(qnode: PennyLaneQNode) -> PennyLaneQNode:
    """A copy of any QNode that PennyLane itself runs."""
    copied = PennyLaneQNode.__copy__(qnode)
    for name in ("_backend", "_front_end", "_override"):
        vars(copied).pop(name, None)
    return copied
