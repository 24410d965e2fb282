"""Independent circuits side by side in programs, and programs together in tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qtorch.billing.cost import Cost
from qtorch.hardware.compiler.compilation import CompiledCircuit
from qtorch.hardware.compiler.native import native_gates
from qtorch.hardware.compiler.placement import Placement
from qtorch.hardware.device_noise import placement_noise
from qtorch.hardware.device_spec import DeviceSpec
from qtorch.hardware.program import ANGLE_DECIMALS, Outcomes, Program, Task, Verbatim
from qtorch.ir.gates import Gate

# Braket takes 5 MB a task. These are the most bytes that each part takes in the task's JSON.
_TASK_BYTES, _HEADER_BYTES, _NATIVE_GATE_BYTES = 5 * 2**20, 160, 40
_MEASUREMENT_BYTES = len(r"b[35] = measure q[35];\n")
_GATE_BYTES = {
    **dict.fromkeys(("rx", "ry", "rz"), len(r"rx(-3.141592654) q[35];\n")),
    "zz": len(r"zz(-3.141592654) q[34], q[35];\n"),
    "cnot": len(r"cnot q[34], q[35];\n"),
}


@dataclass(frozen=True)
class Packing:
    """How one compiled circuit is laid out on one device.

    Attributes:
        circuit: The gates, without their angles.
        spec: The device.
        shots: Shots of each program.
        debias: Whether tasks ask for debiasing.
        placements: Where each copy of the circuit lies in a program.
        in_sets: Whether programs may share a task.
        corrects_readout: Whether readout error is undone in the results.
    """

    circuit: CompiledCircuit
    spec: DeviceSpec
    shots: int
    debias: bool
    placements: tuple[Placement, ...]
    in_sets: bool
    corrects_readout: bool

    @property
    def seats(self) -> int:
        """How many circuits run side by side in a program."""
        return len(self.placements)

    @property
    def per_task(self) -> int:
        """The most programs in a task."""
        copies = len(self.placements)
        if not self.placements[0].is_verbatim:
            gates = copies * sum(_GATE_BYTES[gate.name] for gate in self.circuit.gates)
        else:
            gates = _NATIVE_GATE_BYTES * sum(placement.length for placement in self.placements)
        text = _HEADER_BYTES + gates + _MEASUREMENT_BYTES * copies * self.circuit.num_wires
        most = min(self.spec.set_programs, self.spec.set_shots // self.shots, _TASK_BYTES // text)
        return max(1, most) if self.in_sets else 1

    def programs(self, circuits: int) -> int:
        """The fewest programs that hold so many circuits."""
        return -(-circuits // len(self.placements))

    def cost(self, circuits: int) -> Cost:
        """The bill for so many circuits, by arithmetic alone."""
        programs = self.programs(circuits)
        tasks = -(-programs // self.per_task)
        return Cost.priced(self.spec, tasks, programs, programs * self.shots)


@dataclass(frozen=True)
class Batch:
    """One circuit at `size` settings of its angles. Placement s holds setting s mod `size`.

    Placements that are left over are paid for anyway, so they repeat settings to lower the noise.

    Attributes:
        packing: The layout.
        size: How many settings there are, at least one.
        angles: From the numbers of n settings to their angles, `(n, slots)`. A function, because
            a gradient's settings would together take memory quadratic in the number of weights.
    """

    packing: Packing
    size: int
    angles: Callable[[np.ndarray], np.ndarray]

    @property
    def cost(self) -> Cost:
        """The bill for `tasks()`."""
        return self.packing.cost(self.size)

    def repeats(self) -> np.ndarray:
        """How many placements each setting has."""
        return np.bincount(self.assignment().ravel())

    def tasks(self) -> list[Task]:
        """What to send to the device."""
        packing = self.packing
        programs = [self._program(settings) for settings in self.assignment()]
        return [
            Task(tuple(programs[start : start + packing.per_task]), packing.shots, packing.debias)
            for start in range(0, len(programs), packing.per_task)
        ]

    def read(self, outcomes: Sequence[Outcomes]) -> np.ndarray:
        """The measured expectations, `(size, outputs)`, from the outcomes of each program."""
        packing, circuit = self.packing, self.packing.circuit
        totals = np.zeros((self.size, circuit.num_outputs))
        corrects = packing.corrects_readout
        noises = placement_noise(packing.placements, packing.spec) if corrects else []
        for settings, (bits, frequencies) in zip(self.assignment(), outcomes, strict=True):
            if corrects:
                parts = zip(noises, np.hsplit(bits, len(noises)), strict=True)
                bits = np.hstack([noise.corrected(own) for noise, own in parts])
            by_placement = np.tile(settings, len(bits)), bits.reshape(-1, circuit.num_wires)
            circuit.statistics.add_up(totals, *by_placement, frequencies.repeat(len(settings)))
        return totals / self.repeats()[:, None]

    def assignment(self) -> np.ndarray:
        """The setting in each placement of each program, `(programs, placements)`."""
        per_program = len(self.packing.placements)
        placements = np.arange(self.packing.programs(self.size) * per_program)
        return (placements % self.size).reshape(-1, per_program)

    def _program(self, settings: np.ndarray) -> Program:
        circuit = self.packing.circuit
        angles = np.remainder(self.angles(settings) + np.pi, 2 * np.pi) - np.pi
        angles = angles.round(ANGLE_DECIMALS) + 0.0  # Adding zero turns -0.0 into 0.0.
        gates: list[Gate[float]] = []
        # One circuit after another, so that qubits wait in or near a basis state.
        for placement, row in enumerate(angles.tolist()):
            first = placement * circuit.num_wires
            for name, wires, slot in circuit.gates:
                moved = tuple([first + wire for wire in wires])
                gates.append(Gate(name, moved) if slot is None else Gate(name, moved, row[slot]))
        return Program(len(settings) * circuit.num_wires, tuple(gates), self._verbatim(angles))

    def _verbatim(self, angles: np.ndarray) -> Verbatim | None:
        spec, placements = self.packing.spec, self.packing.placements
        if not placements[0].is_verbatim:
            return None
        gates = [
            gate
            for placement, row in zip(placements, angles.tolist(), strict=True)
            for gate in native_gates(placement.route.gates, row, placement.qubits, spec)
        ]
        measured = [
            placement.qubits[site] for placement in placements for site in placement.route.ends
        ]
        return Verbatim(tuple(gates), tuple(measured))


def measure_through(
    execute: Callable[[list[Task]], Sequence[Outcomes]], batches: Sequence[Batch]
) -> list[np.ndarray]:
    """Each batch's expectations, from one call of a function that runs tasks.

    `execute` gives the outcomes of every program of every task, in order.
    """
    outcomes = iter(execute([task for batch in batches for task in batch.tasks()]))
    return [batch.read([next(outcomes) for _ in range(batch.cost.circuits)]) for batch in batches]
