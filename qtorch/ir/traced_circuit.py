"""A circuit as plain data: gates whose angles are nodes, and what is read from its final state."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch

from qtorch.ir.expressions import Leaf, Node
from qtorch.ir.gates import Channel, Gate, Wires

Instruction: TypeAlias = Gate[int] | Channel[int]


class Unsupported(Exception):
    """The circuit cannot be written in these gates. The message completes "because ..."."""


class AssumptionFailed(Exception):
    """With these values PennyLane would have built another circuit, or refused them."""


class Amplitudes(NamedTuple):
    """The state in which some wires start, as nodes. The first wire is the highest bit."""

    wires: Wires
    real: tuple[int, ...]
    imaginary: tuple[int, ...]


class Readout(NamedTuple):
    """Each term `(column, bits, factor)` adds a multiple of one statistic of `wires` to a column.

    The statistic is the probability of those bits or, with `parities`, the mean of the product of
    Z over the wires whose bits are set. The first wire is the highest bit.
    """

    wires: Wires
    parities: bool
    terms: tuple[tuple[int, int, float], ...]


class Basis(NamedTuple):
    """What one set of shots gives, after the fixed gates that `change` to its basis.

    In a noisy circuit, `change` may hold any gates and channels, and bases that have the same
    readouts are equally likely alternatives.
    """

    change: tuple[Instruction, ...]
    readouts: tuple[Readout, ...]

    @property
    def wires(self) -> Wires:
        """The wires that are measured, in the order in which shots are split between outcomes."""
        measured = {wire for readout in self.readouts for wire in readout.wires}
        return tuple(sorted(measured, reverse=True))


class Assumption(NamedTuple):
    """The circuit is only right if "is `node` non-zero in any row?" has this answer.

    PennyLane looks at some values while it builds a circuit, such as the norm of a state. With a
    `rule`, the assumption is instead that a channel's strengths are in their range.
    """

    node: int
    answer: bool
    rule: str = ""

    def error(self) -> Exception:
        """What to raise if the answer is the other one."""
        if not self.rule:
            return AssumptionFailed()
        return ValueError(
            f"{self.rule}, but was given other values. Keep a trained strength in its range, for "
            "example with torch.sigmoid."
        )


@dataclass(frozen=True, eq=False)
class TracedCircuit:
    """A circuit up to its global phase. It is hashed by identity, which is quick for caches.

    Attributes:
        leaves: The tensors that it reads. The first has rows, even if nothing reads it.
        nodes: The expressions in those tensors' entries.
        amplitudes: The state in which it starts, unless that is |0>.
        gates: In order of time.
        bases: The measurements.
        outputs: How many outputs there are. Each is a column of the readouts.
        variances: The outputs from which the square of a further column is subtracted, in turn.
        probabilities: The outputs of each distribution.
        assumptions: What must hold of the leaves' values.
        state_wires: If not 0, it has no bases and keeps its global phase. The outputs are then the
            real and the imaginary part of each amplitude of this many wires.
        is_mixed: The outputs are instead the parts of each entry of those wires' density matrix.
        declared_wires: The `num_wires` of a `Circuit` that is bound for hardware, and otherwise 0.
        misreads: For wires whose readout is corrected, the chances that a shot reads 0 as 1, and
            1 as 0. They change no mean, but widen its scatter.
    """

    leaves: tuple[Leaf, ...]
    nodes: tuple[Node, ...]
    amplitudes: Amplitudes | None = None
    gates: tuple[Instruction, ...] = ()
    bases: tuple[Basis, ...] = ()
    outputs: int = 0
    variances: tuple[int, ...] = ()
    probabilities: tuple[range, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    state_wires: int = 0
    is_mixed: bool = False
    declared_wires: int = 0
    misreads: tuple[tuple[int, tuple[float, float]], ...] = ()

    @property
    def columns(self) -> int:
        """How many columns the readouts fill: the outputs, and then a mean for each variance."""
        return self.outputs + len(self.variances)

    @property
    def is_noisy(self) -> bool:
        """Whether it needs a density matrix."""
        gates = itertools.chain(self.gates, *(basis.change for basis in self.bases))
        return self.is_mixed or any(isinstance(gate, Channel) for gate in gates)


#: `TracedCircuit(...)`, but equal circuits are one object, so that they share one plan.
interned = functools.lru_cache(maxsize=128)(TracedCircuit)


class Job(NamedTuple):
    """What a backend is asked for: independent copies of a circuit, each on all rows.

    The job's leaves may have any shape. One with rows holds `(rows, copies, size)` numbers, and any
    other `(copies, size)`.

    Attributes:
        shape: The shape to give the `(rows, copies, outputs)` results.
        dtype: Their precision, float32 or float64.
        shots: Those of the QNode that the circuit came from. A backend's own replace them.
        state_dtype: The precision of a simulator's state, unless that is to follow the circuit.
    """

    circuit: TracedCircuit
    rows: int
    copies: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    shots: int | None = None
    state_dtype: torch.dtype | None = None
