"""What is sent to a device and what comes back, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qtorch.billing.cost import Cost, Prices
from qtorch.ir.gates import Gate

#: Far finer than a device resolves, and coarse enough that two processes write the same program.
ANGLE_DECIMALS = 9


class Verbatim(NamedTuple):
    """A program as a device runs it: native gates on its own qubits, each with a tuple of angles.

    Wire k is measured on the qubit `measured[k]`.
    """

    gates: tuple[Gate[tuple[float, ...]], ...]
    measured: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    """Gates on wires 0 to `qubits - 1`, each of which has a gate and is measured in Z.

    On a lattice, and where there are barriers, `verbatim` is sent instead of the gates. That field
    changes with the calibration, so it is left out of comparisons.
    """

    qubits: int
    gates: tuple[Gate[float], ...]
    verbatim: Verbatim | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Task:
    """What one task fee buys: a program, or a program set, with `shots` shots of each."""

    programs: tuple[Program, ...]
    shots: int
    debias: bool = False


def price_of(tasks: Sequence[Task], prices: Prices) -> Cost:
    """The bill for these tasks."""
    circuits = sum(len(task.programs) for task in tasks)
    shots = sum(len(task.programs) * task.shots for task in tasks)
    return Cost.priced(prices, len(tasks), circuits, shots)


class Outcomes(NamedTuple):
    """What a program's shots gave. A bit string may appear more than once.

    Attributes:
        bits: `(outcomes, qubits)` zeros and ones; column k is wire k.
        frequencies: `(outcomes,)`, summing to 1.
    """

    bits: np.ndarray
    frequencies: np.ndarray
