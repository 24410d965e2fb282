"""A device's noise, which both the emulator's shots and the simulator's means come from.

Each gate is followed by depolarising noise, as in Braket's own emulator: a random Pauli with
probability 1.5(1 - F) on one qubit and 1.25(1 - F) on two. Such noise commutes with any gate on
its own qubits, so a two-qubit gate and the one-qubit gates before it make one block with one
fault. Each bit is misread on its own.

In a verbatim program the gates are the native ones, swaps included, each with the fidelity of its
qubits.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from qtorch.hardware.compiler.native import Block, blocks, pulses
from qtorch.hardware.compiler.placement import Placement
from qtorch.hardware.device_spec import DeviceSpec


class NoisyBlock(NamedTuple):
    """A block of gates, and the chance of each Pauli word as its fault, identity first."""

    block: Block
    faults: np.ndarray


@dataclass(frozen=True, eq=False)
class PlacementNoise:
    """A circuit as one placement runs it.

    Attributes:
        misreads: For each site, the chances that 0 is read as 1, and 1 as 0.
        ends: The site at which each wire is measured.
    """

    blocks: list[NoisyBlock]
    misreads: list[tuple[float, float]]
    ends: tuple[int, ...]

    def corrected(self, bits: np.ndarray) -> np.ndarray:
        """From `(*, wires)` as they were read, to numbers whose means are those of the true bits.

        Bits are misread independently, so the same holds for any product of them.
        """
        zero_as_one, one_as_zero = np.array(self.misreads)[list(self.ends)].T
        return (bits - zero_as_one) / (1 - zero_as_one - one_as_zero)


@lru_cache(maxsize=64)
def placement_noise(places: tuple[Placement, ...], spec: DeviceSpec) -> list[PlacementNoise]:
    """The noise of each placement. Those with equal gates and noise share one object."""
    known: dict[object, PlacementNoise] = {}
    found = {}
    for placement in dict.fromkeys(places):
        gates, ends, _ = placement.route
        cut = blocks(gates, range(len(ends)) if placement.is_verbatim else ())
        noisy = [NoisyBlock(block, _faults(block, placement, spec)) for block in cut]
        misreads = list(map(spec.misreads, placement.qubits))
        key = (placement.route, *misreads, *(block.faults.tobytes() for block in noisy))
        found[placement] = known.setdefault(key, PlacementNoise(noisy, misreads, ends))
    return [found[placement] for placement in places]


def _faults(block: Block, placement: Placement, spec: DeviceSpec) -> np.ndarray:
    def depolarising(kept: float, faults: np.ndarray) -> np.ndarray:
        return kept * faults + (1 - kept) / len(faults)

    qubits = [placement.qubits[site] for site in block.sites]
    if not placement.is_verbatim:
        noisy = [len(run) for run in block.runs]
    else:
        noisy = [pulses(spec) if needed else 0 for needed in block.needs_pulses()]
    kept = [(2 * spec.gate_fidelity(q) - 1) ** n for q, n in zip(qubits, noisy, strict=True)]
    faults = reduce(np.kron, [depolarising(share, np.eye(4)[0]) for share in kept])
    if block.joint_gates:
        faults = depolarising((4 * spec.gate_fidelity(*qubits) - 1) / 3, faults)
    return faults
