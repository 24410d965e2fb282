"""The groups of qubits on which the copies of a circuit run side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, islice

import numpy as np
from scipy.sparse import csgraph

from qtorch.hardware.compiler.native import blocks, has_barrier, native_gates, pulses
from qtorch.hardware.compiler.routing import Route, route
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.ir.gates import Gate

# The largest fraction of a lattice that is used. That avoids the worst qubits, and leaves enough
# slack that a new calibration does not change the number of placements, on which the bill and the
# journal's keys depend.
_MAX_FILL = 0.8
# A gate or a readout with a lower fidelity is never used. Rigetti gives a broken coupler 0.5.
_DEAD_GATE, _DEAD_READOUT = 0.9, 0.75
# The beam width, and how many of the best complete placements are routed and compared.
_BEAM, _ROUTED = 128, 6
# Penalties for each free neighbour of a qubit, tried in turn. Higher ones pack more tightly.
_GAP_COSTS = (0.0, 0.01, 1.0)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where one copy of a circuit runs.

    Attributes:
        qubits: The device's label for each site of the route.
        route: The circuit's gates on those sites.
        length: The gates that count against the device's limit.
        is_verbatim: Whether it is sent as native gates on those qubits. If not, the vendor's
            compiler chooses both.
    """

    qubits: tuple[int, ...]
    route: Route
    length: int
    is_verbatim: bool = True


@lru_cache(maxsize=64)
def place_copies(
    gates: tuple[Gate[int], ...], width: int, spec: DeviceSpec, pack: bool
) -> tuple[Placement, ...]:
    """The placements in a program, within the device's limits. A lattice's best come first."""
    if spec.couplers is not None:
        placements = _on_lattice(gates, width, spec, pack)
    else:
        placements = _fully_connected(gates, width, spec, spec.qubits // width if pack else 1)
    lengths = np.cumsum([placement.length for placement in placements])
    if lengths[0] > spec.max_gates:
        best = placements[0]
        advice = ", or choose a fully connected device" if best.route.swaps else ""
        raise DeviceLimitError(
            f"This layer's circuit needs {best.length:,} native gates on {spec.name}, with "
            f"{best.route.swaps:,} swaps, but it runs at most {spec.max_gates:,}. Lower the "
            f"depth{advice}."
        )
    return tuple(placements[: (lengths <= spec.max_gates).sum()])


def _fully_connected(
    gates: tuple[Gate[int], ...], width: int, spec: DeviceSpec, count: int
) -> list[Placement]:
    if not has_barrier(gates):  # The service chooses the qubits, so all placements are alike.
        wires = tuple(range(width))
        return [Placement(wires, Route(gates, wires), len(gates), is_verbatim=False)] * count
    way = route(gates, width, frozenset(combinations(range(width), 2)))
    first = _verbatim(way, tuple(range(width)), len(gates), spec)
    return [replace(first, qubits=tuple(range(k * width, (k + 1) * width))) for k in range(count)]


def _verbatim(way: Route, qubits: tuple[int, ...], slots: int, spec: DeviceSpec) -> Placement:
    return Placement(qubits, way, len(list(native_gates(way.gates, [0.0] * slots, qubits, spec))))


def _on_lattice(
    gates: tuple[Gate[int], ...], width: int, spec: DeviceSpec, pack: bool
) -> list[Placement]:
    wanted = max(1, int(_MAX_FILL * spec.qubits) // width) if pack else 1
    search, placements = _BeamSearch(gates, width, spec), list[Placement]()
    for gap_cost in _GAP_COSTS:
        if len(placements) < wanted:
            placements = max(placements, list(islice(search.placements(gap_cost), wanted)), key=len)
    if not placements:
        raise DeviceLimitError(
            f"This layer's circuit needs {width} connected qubits, but the largest working group "
            f"on {spec.name} has {search.component_sizes(search.alive).max()}. Split it into "
            "narrower circuits, or choose another device."
        )
    return placements


class _BeamSearch:
    """A beam search for the group of free qubits on which a circuit expects the fewest faults.

    Qubits are numbered by their index in `labels`, and the cost of a gate is its infidelity.
    `interactions` counts the two-qubit gates between each pair of the circuit's wires.
    """

    def __init__(self, gates: tuple[Gate[int], ...], width: int, spec: DeviceSpec) -> None:
        self.gates, self.width, self.spec, self.labels = gates, width, spec, spec.labels
        self.rotation_error = 1 - np.array([spec.gate_fidelity(label) for label in self.labels])
        self.readout_error = 1 - np.array([spec.reading_fidelity(label) for label in self.labels])
        self.alive = (self.rotation_error <= 1 - _DEAD_GATE) & (
            self.readout_error <= 1 - _DEAD_READOUT
        )
        self.rotation_error *= pulses(spec)
        self.cz_error = np.zeros((len(self.labels),) * 2)
        for pair in spec.couplers or ():
            a, b = map(self.labels.index, pair)
            if self.alive[[a, b]].all() and (fidelity := spec.gate_fidelity(*pair)) >= _DEAD_GATE:
                self.cz_error[a, b] = self.cz_error[b, a] = max(
                    1 - fidelity, 1e-6
                )  # Zero means uncoupled.
        self.coupled = self.cz_error > 0
        # Qubits that are apart pay about three CZs for each swap between them.
        hops = csgraph.shortest_path(self.cz_error, unweighted=True).clip(1, len(self.labels))
        path = csgraph.shortest_path(self.cz_error).clip(0, len(self.labels))
        self.pair_error = np.where(self.coupled, self.cz_error, path * (3 - 2 / hops))
        self.interactions = np.zeros((width,) * 2)
        for gate in gates:
            if len(gate.wires) == 2:
                self.interactions[gate.wires] += 1
        self.interactions += self.interactions.T.copy()

    def placements(self, gap_cost: float) -> Iterator[Placement]:
        """The best placement, then the best of what is left, and so on."""
        free = self.alive.copy()
        while (usable := free & (self.component_sizes(free) >= self.width)).any():
            gaps = gap_cost * (self.coupled & usable).sum(1)
            groups = self._groups(usable, gaps)
            group = min(groups, key=lambda group: self._faults(group) + gaps[group].sum())
            free[group] = False
            qubits, way = tuple(self.labels[k] for k in group), self._route(group)
            yield _verbatim(way, qubits, len(self.gates), self.spec)

    def component_sizes(self, free: np.ndarray) -> np.ndarray:
        """The size of the connected group of free qubits that each qubit is in."""
        _, group = csgraph.connected_components(self.coupled & free & free[:, None])
        return np.bincount(group)[group] * free

    def _groups(self, free: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """`(groups, wires)`: each wire in turn takes a free neighbour of those before it."""
        order: list[int] = []
        placed, costs = np.zeros((1, 0), int), np.zeros(1)
        for _ in range(self.width):
            ties = self.interactions[:, order].sum(1)
            ties[order] = -1
            wire = int(ties.argmax())
            own = (
                self.readout_error
                + (1 + self.interactions[wire].sum()) * self.rotation_error
                + gaps
            )
            total = costs[:, None] + own + self.interactions[wire, order] @ self.pair_error[placed]
            allowed = free & self.coupled[placed].any(1) if order else free[None].copy()
            np.put_along_axis(allowed, placed, False, 1)
            rows, qubits = allowed.nonzero()
            # Rounded, so that equal costs are taken in the same order on every machine.
            best = np.argsort(total[rows, qubits].round(9), kind="stable")[:_BEAM]
            placed = np.column_stack([placed[rows[best]], qubits[best]])
            costs = total[rows[best], qubits[best]]
            order.append(wire)
        return placed[:_ROUTED, np.argsort(order)]

    def _route(self, group: np.ndarray) -> Route:
        pairs = np.argwhere(np.triu(self.coupled[np.ix_(group, group)]))
        return route(self.gates, self.width, frozenset(map(tuple, pairs.tolist())))

    def _faults(self, group: np.ndarray) -> float:
        total = self.readout_error[group].sum()
        for block in blocks(self._route(group).gates):
            qubits = group[list(block.sites)]
            total += (
                self.rotation_error[qubits] @ block.needs_pulses()
                + self.cz_error[qubits[0], qubits[-1]]
            )
        return round(total, 9)
