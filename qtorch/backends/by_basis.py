"""Running a user's traced circuit on a backend that knows only `Circuit`s."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import pennylane as qml
import torch
from torch import Tensor

from qtorch.circuits.circuit import Circuit
from qtorch.circuits.steps import parity
from qtorch.ir.gates import RX, RY, RZ, Gate
from qtorch.ir.node_values import NodeValues
from qtorch.ir.passes import light_cone, without_idle_gates
from qtorch.ir.traced_circuit import Job, Readout, TracedCircuit, Unsupported
from qtorch.simulator.readouts import outputs_from_columns

_ROTATIONS = {RX: qml.RX, RY: qml.RY, RZ: qml.RZ}


@dataclass(frozen=True)
class BasisCircuit(Circuit):
    """The gates and readouts of one basis. Its inputs and weights are the angles themselves.

    Each gate's angle is `(0, k)` for input k, or `(1, k)` for weight k.
    """

    gates: tuple[Gate[tuple[int, int]], ...]
    readouts: tuple[Readout, ...]
    num_wires: int = 1
    num_inputs: int = 0
    num_weights: int = 0

    def apply(self, inputs: Tensor, weights: Tensor) -> None:
        for gate in self.gates:
            if gate.name in _ROTATIONS:
                argument, place = gate.angle
                angle = (inputs, weights)[argument][..., place]
                operation = _ROTATIONS[gate.name](angle, gate.target)
            else:
                operation = qml.X(gate.target)
            if gate.controls:
                qml.ctrl(operation, gate.controls)

    def observables(self) -> list[qml.operation.Operator]:
        return [_statistic(each, bits) for each in self.readouts for _, bits, _ in each.terms]


def _statistic(readout: Readout, bits: int) -> qml.operation.Operator:
    values = [bits >> place & 1 for place in reversed(range(len(readout.wires)))]
    if not readout.parities:
        return qml.Projector(values, readout.wires)
    chosen = [wire for wire, value in zip(readout.wires, values, strict=True) if value]
    return parity(chosen[0], chosen[1:], -1) if chosen else qml.Identity(0)


def run_by_basis(
    run: Callable[[Circuit, Tensor, Tensor], Tensor], job: Job, leaves: Sequence[Tensor]
) -> Tensor:
    """A job's results, from one call of a backend's `run` for each basis."""
    circuit = job.circuit
    if circuit.amplitudes is not None:
        raise Unsupported("it prepares a state from amplitudes")
    angles, parts = _by_basis(circuit)
    inputs, weights = angles(leaves, job.rows, job.copies)
    result = inputs.new_zeros(job.rows, job.copies, circuit.columns)
    for part in parts:
        terms = [term for readout in part.readouts for term in readout.terms]
        columns, _, factors = zip(*terms, strict=True)
        values = run(part, inputs, weights) * result.new_tensor(factors)
        result = result.index_add(2, torch.tensor(columns, device=result.device), values)
    return outputs_from_columns(circuit, result).to(job.dtype).reshape(job.shape)


@functools.lru_cache(maxsize=32)
def _by_basis(circuit: TracedCircuit) -> tuple[NodeValues, list[BasisCircuit]]:
    circuit = without_idle_gates(circuit)
    programs = [
        cast(Sequence[Gate[int]], light_cone(circuit, [basis]).gates + basis.change)
        for basis in circuit.bases
    ]
    angles = NodeValues(circuit, (node for gates in programs for g in gates for node in g.values))
    arguments = angles.with_rows, angles.shared
    places = {node: (k, at) for k, nodes in enumerate(arguments) for at, node in enumerate(nodes)}
    parts = []
    for gates, basis in zip(programs, circuit.bases, strict=True):
        used = sorted({*basis.wires, *(wire for gate in gates for wire in gate.wires)})
        renumbered = (gate._replace(wires=(*map(used.index, gate.wires),)) for gate in gates)
        part = BasisCircuit(
            tuple(gate.mapped(places.__getitem__) for gate in renumbered),
            tuple(each._replace(wires=(*map(used.index, each.wires),)) for each in basis.readouts),
            max(len(used), 1),
            len(angles.with_rows),
            len(angles.shared),
        )
        parts.append(part)
    return angles, parts
