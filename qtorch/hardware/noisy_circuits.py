"""A compiled circuit with its device's noise, as circuits that the simulator runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np
import torch
from scipy import linalg

from qtorch.hardware.compiler.compilation import CompiledCircuit, compile_circuit
from qtorch.hardware.compiler.placement import place_copies
from qtorch.hardware.compiler.preparation import multiplexer_angles
from qtorch.hardware.device_noise import PlacementNoise, placement_noise
from qtorch.hardware.device_spec import DeviceSpec
from qtorch.ir.expressions import Expression, Graph, Leaf
from qtorch.ir.gates import CNOT, CZ, RX, RY, RZ, ZZ, Channel, Gate, H
from qtorch.ir.operations import AT_MOST, ATAN2, KEEP, SQRT
from qtorch.ir.traced_circuit import Basis, Instruction, Readout, TracedCircuit
from qtorch.maths.mixing import hadamard
from qtorch.simulator import limits

#: Whether a fault keeps the sign of a Pauli operator on its qubit, for I, X, Y and Z.
_SIGNS = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])


@lru_cache(maxsize=64)
def with_device_noise(
    trace: TracedCircuit, spec: DeviceSpec, corrects_readout: bool
) -> TracedCircuit:
    """A circuit whose outputs are the means that a device would give, over a program's copies."""
    if not trace.is_mixed:
        return _mean_over_placements(compile_circuit(trace, spec), spec, corrects_readout)
    # A state is what tomography would find, without errors of readout. With a second basis on every
    # wire, the compiler keeps the gates that only change phases.
    limits.check_noisy_qubits(trace.state_wires)
    graph, wires = Graph(trace.nodes), tuple(range(trace.state_wires))
    change = tuple(Gate(RY, (wire,), graph.constant(np.pi / 2)) for wire in wires)
    readouts = (Readout(wires, True, ((0, 2 ** len(wires) - 1, 1.0),)),)
    bases = Basis((), readouts), Basis(change, readouts)
    measured = replace(trace, nodes=tuple(graph.nodes), bases=bases, outputs=1)
    noisy = _mean_over_placements(compile_circuit(measured, spec), spec, True)
    return replace(noisy, bases=noisy.bases[: len(noisy.bases) // 2], outputs=trace.outputs)


def _mean_over_placements(
    circuit: CompiledCircuit, spec: DeviceSpec, corrects_readout: bool
) -> TracedCircuit:
    """Each basis becomes one alternative for each placement, which holds all of the gates."""
    trace, graph = circuit.trace, Graph(circuit.trace.nodes)
    terms = [graph[node] for node in (*circuit.terms.with_rows, *circuit.terms.shared)]
    linear = np.hstack([circuit.input_map, circuit.weight_map])
    coordinates = [
        _combination(graph[graph.constant(offset)], terms, factors)
        for factors, offset in zip(linear, circuit.offsets, strict=True)
    ]
    slots, amplitudes = coordinates[: circuit.num_slots], coordinates[circuit.num_slots :]
    squared_norm = None
    if amplitudes:
        given = np.array(amplitudes, object)
        levels, norm = multiplexer_angles(given, circuit.is_complex, _atan2, _hypot)
        angles = [angle for level in levels for angle in level]
        transforms = (hadamard(torch.from_numpy(np.eye(len(level)))).numpy() for level in levels)
        by_slot = circuit.state_map @ linalg.block_diag(*transforms)
        slots = [_combination(slot, angles, own) for slot, own in zip(slots, by_slot, strict=True)]
        squared_norm = (norm.item() * norm.item()).node
    noises = placement_noise(place_copies(circuit.gates, circuit.num_wires, spec, True), spec)
    if corrects_readout:
        means = np.mean([[noise.misreads[site] for site in noise.ends] for noise in noises], 0)
        misreads = zip(circuit.labels, map(tuple, means.tolist()), strict=True)
        trace = replace(trace, misreads=tuple(misreads))
        noises = [replace(noise, misreads=[]) for noise in noises]
    bases = []
    for basis, changes in zip(trace.bases, circuit.changes, strict=False):
        changed = [(slot + by).node for slot, by in zip(slots, changes.tolist(), strict=True)]
        scaling = []
        # The device prepares a unit vector, and expectations are quadratic in the amplitudes.
        if squared_norm is not None:
            entries = tuple((k, k, squared_norm) for k in range(4))
            scaling = [Channel(basis.wires[:1] or (0,), entries)]
        bases += [
            Basis(
                (*_with_channels(graph, noise, changed, circuit.labels), *scaling), basis.readouts
            )
            for noise in noises
        ]
    return replace(trace, nodes=tuple(graph.nodes), amplitudes=None, gates=(), bases=tuple(bases))


def averaged_over_faults(noise: PlacementNoise, slots: int) -> TracedCircuit:
    """One placement's noisy circuit, for a row of angles. It measures every wire, in order."""
    graph, wires = Graph(), tuple(reversed(range(len(noise.ends))))
    angles = [graph.entry(0, slot) for slot in range(slots)]
    basis = Basis(tuple(_with_channels(graph, noise, angles, wires)), (Readout(wires, False, ()),))
    return TracedCircuit((Leaf(True, slots),), tuple(graph.nodes), bases=(basis,))


def with_given_faults(noise: PlacementNoise, slots: int) -> TracedCircuit:
    """The state of one placement's sites, for a row of angles and a row of faults.

    Before each block, each of its sites has an RX and an RZ. Their angles, 0 or π, are the second
    leaf, and make any Pauli operator up to a phase.
    """
    graph, width = Graph(), len(noise.ends)
    angles, sites = [graph.entry(0, slot) for slot in range(slots)], dict(enumerate(range(width)))
    gates: list[Gate[int]] = []
    count = 0
    for block, _ in noise.blocks:
        for site in block.sites:
            gates += [Gate(RX, (site,), graph.entry(1, count))]
            gates += [Gate(RZ, (site,), graph.entry(1, count + 1))]
            count += 2
        gates += _traced(graph, [*block.single_qubit_gates, *block.joint_gates], angles, sites)
    leaves = Leaf(True, slots), Leaf(True, count)
    return TracedCircuit(
        leaves, tuple(graph.nodes), gates=tuple(gates), outputs=2 << width, state_wires=width
    )


def _with_channels(
    graph: Graph, noise: PlacementNoise, angles: Sequence[int], labels: Sequence[int]
) -> Iterator[Instruction]:
    """A placement's gates and noise, with each site numbered as the wire that ends there."""
    label = dict(zip(noise.ends, labels, strict=True))

    def pauli_channel(sites: Sequence[int], faults: np.ndarray) -> Channel[int]:
        kept = reduce(np.kron, [_SIGNS] * len(sites)) @ faults
        entries = ((k, k, graph.constant(share if k else 1)) for k, share in enumerate(kept))
        return Channel(tuple(label[site] for site in sites), tuple(entries))

    for block, faults in noise.blocks:
        yield from _traced(graph, block.single_qubit_gates, angles, label)
        yield pauli_channel(block.sites, faults)
        yield from _traced(graph, block.joint_gates, angles, label)
    for site, (zero_as_one, one_as_zero) in enumerate(noise.misreads):
        # Only Z is read afterwards, so X and Y may be lost.
        entries = [(0, 0, 1), (3, 3, 1 - zero_as_one - one_as_zero)]
        entries += [(3, 0, one_as_zero - zero_as_one)] if one_as_zero != zero_as_one else []
        yield Channel((label[site],), tuple(entries)).mapped(graph.constant)


def _traced(
    graph: Graph, gates: Iterable[Gate[int]], angles: Sequence[int], label: Mapping[int, int]
) -> Iterator[Gate[int]]:
    """A device's gates as those that a traced circuit has, with each slot's node for its angle."""
    up, down, half_turn = (graph.constant(np.pi * share) for share in (0.5, -0.5, 1))
    for gate in gates:
        wires = tuple(label[site] for site in gate.wires)
        target, cnot = wires[-1:], Gate[int](CNOT, wires)
        if gate.name == CZ:
            yield from (Gate(RY, target, up), cnot, Gate(RY, target, down))
        elif gate.name == H:
            yield from (Gate(RZ, target, half_turn), Gate(RY, target, up))
        elif gate.name == ZZ:
            yield from (cnot, Gate(RZ, target, angles[gate.angle]), cnot)
        else:
            yield gate._replace(wires=wires).mapped(angles.__getitem__)


def _combination(start: Expression, terms: Sequence[Expression], factors: np.ndarray) -> Expression:
    return sum((terms[k] * float(factors[k]) for k in np.flatnonzero(factors).tolist()), start)


def _length(a: Expression, b: Expression) -> Expression:
    # sqrt has no derivative at 0, so take sqrt(1) there and mask the result.
    squares = a * a + b * b
    return KEEP(SQRT(squares + AT_MOST(squares, 0)), squares)


_atan2, _hypot = np.frompyfunc(ATAN2, 2, 1), np.frompyfunc(_length, 2, 1)
