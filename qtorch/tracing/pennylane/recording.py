"""One call of a PennyLane function, as the tape that it queued."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import pennylane as qml

from qtorch.checkpointing import hidden_from_checkpoint
from qtorch.threads import on_threads
from qtorch.tracing.tracer import Tracer

T = TypeVar("T")


class Recording(NamedTuple):
    """What a function queued and returned, and the tracer that followed it, if any."""

    tape: qml.tape.QuantumScript
    returned: object
    tracer: Tracer | None


def record(call: Callable[[], object], tracer: Tracer | None = None) -> Recording:
    """Call a PennyLane function once."""
    with qml.queuing.AnnotatedQueue() as queue, hidden_from_checkpoint(), tracer or nullcontext():
        returned = call()
    return Recording(qml.tape.QuantumScript.from_queue(queue), returned, tracer)


def in_isolation(job: Callable[[], T]) -> T:
    """Record on a thread of its own, which no torch mode or transform of the caller's reaches."""
    # Inside another recording, that thread would wait for PennyLane's lock for ever.
    return job() if qml.QueuingManager.recording() else on_threads([job], first_here=False)[0]


def in_standard_order(tape: qml.tape.QuantumScript) -> list[Hashable]:
    """A tape's wires, in the order that a device without wires of its own gives them."""
    acted_on = {wire for op in tape.operations for wire in op.wires}
    is_consecutive = all(set(used) == set(range(len(used))) for used in (acted_on, tape.wires))
    return sorted(tape.wires) if is_consecutive else list(tape.wires)
