"""A routed circuit in the gates that a machine runs as they are, without its vendor's compiler.

The one-qubit gates between two CZs multiply to RZ(a) RY(θ) RZ(b). The last RZ commutes with CZ and
with measurement, so it is carried into the next product. What is left is one PRX on IQM, and
RZ(b), RX(π/2), RZ(θ), RX(-π/2) on Rigetti, whose RX turns by multiples of π/2 alone. IonQ takes
those two pulses as GPI2s, whose phases stand for the RZs, and makes a CZ from ZZ(π/2) and two RZs.
"""

from __future__ import annotations

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.hardware.program import ANGLE_DECIMALS
from qtorch.ir.gates import BARRIER, CZ, GPI2, PRX, RX, RY, RZ, ZZ, Gate, GateName, H


class Block(NamedTuple):
    """A run of one-qubit gates on each site and then, on two sites, the gate that joins them."""

    sites: tuple[int, ...]
    runs: list[list[Gate[int]]]
    joint_gates: tuple[Gate[int], ...]

    @property
    def single_qubit_gates(self) -> list[Gate[int]]:
        """The gates of all runs."""
        return [gate for run in self.runs for gate in run]

    def needs_pulses(self) -> list[bool]:
        """For each run, whether it does more than an RZ, which is free.

        A site's last run always has pulses, since a qubit without any gate is not measured.
        """
        return [not self.joint_gates or any(g.name != RZ for g in run) for run in self.runs]


def has_barrier(gates: Iterable[Gate]) -> bool:
    """Whether a vendor's compiler must be kept away from these gates."""
    return any(gate.name == BARRIER for gate in gates)


def blocks(gates: Sequence[Gate[int]], every_site: Sequence[int] = ()) -> Iterator[Block]:
    """Cut at each two-qubit gate and barrier. Each of `every_site` gets a last run, even empty."""
    waiting: dict[int, list[Gate[int]]] = defaultdict(list)
    for gate in gates:
        if gate.name == BARRIER:
            if any(each.name != RZ for each in waiting.get(gate.target, ())):
                yield Block(gate.wires, [waiting.pop(gate.target)], ())
        elif len(gate.wires) == 1:
            waiting[gate.target].append(gate)
        else:
            yield Block(gate.wires, [waiting.pop(site, []) for site in gate.wires], (gate,))
    for site in dict.fromkeys([*waiting, *every_site]):
        yield Block((site,), [waiting[site]], ())


def pulses(spec: DeviceSpec) -> int:
    """How many native pulses rotate a qubit in any way. An RZ takes none."""
    return 1 if _pulse(spec) == PRX else 2


def _pulse(spec: DeviceSpec) -> GateName:
    for pulse, *others in ((PRX, CZ), (RX, RZ, CZ), (GPI2, ZZ)):
        if {pulse, *others} <= spec.native_gates:
            return pulse
    natives = ", ".join(sorted(spec.native_gates))
    if spec.couplers is None:
        raise DeviceLimitError(
            f"This circuit has barriers or folded gates, which the compiler of {spec.name} may "
            f"remove, and qtorch cannot write its native gates {natives} in its place. Choose a "
            "device of IonQ, IQM or Rigetti, or give a barrier only_visual=True."
        )
    raise DeviceLimitError(
        f"{spec.name} is a lattice with the native gates {natives}, but qtorch writes only cz "
        "with prx, cz with rx and rz, or zz with gpi2. Choose another device."
    )


def native_gates(
    gates: Sequence[Gate[int]], angles: Sequence[float], qubits: Sequence[int], spec: DeviceSpec
) -> Iterator[Gate[tuple[float, ...]]]:
    """The gates of a route at these angles, with site k on `qubits[k]`.

    Which gates there are does not depend on the angles.
    """
    pulse, carried = _pulse(spec), [0.0] * len(qubits)
    for block in blocks(gates, range(len(qubits))):
        for site, run, has_pulses in zip(
            block.sites, block.runs, block.needs_pulses(), strict=True
        ):
            after, tilt, before = _euler_angles(run, angles, carried[site])
            on = (qubits[site],)
            if not has_pulses:
                carried[site] = after + before
            elif pulse == PRX:
                yield Gate(PRX, on, (_rounded(tilt), _rounded(math.pi / 2 - before)))
                carried[site] = after + before
            elif pulse == GPI2:
                yield Gate(GPI2, on, (_rounded(-before),))
                yield Gate(GPI2, on, (_rounded(math.pi - tilt - before),))
                carried[site] = after + tilt + before
            else:
                yield Gate(RZ, on, (_rounded(before),))
                yield Gate(RX, on, (math.pi / 2,))
                yield Gate(RZ, on, (_rounded(tilt),))
                yield Gate(RX, on, (-math.pi / 2,))
                carried[site] = after
        pair = tuple(qubits[site] for site in block.sites)
        if block.joint_gates and pulse == GPI2:
            yield Gate(ZZ, pair, (math.pi / 2,))
            for site in block.sites:
                carried[site] -= math.pi / 2
        elif block.joint_gates:
            yield Gate(CZ, pair, ())


def _euler_angles(
    run: Sequence[Gate[int]], angles: Sequence[float], first_rz: float
) -> tuple[float, float, float]:
    """The Euler angles (a, θ, b) of RZ(first_rz) and then the run, from their action on |0>."""
    up, down = cmath.exp(-0.5j * first_rz), 0j
    for name, _, slot in run:
        if name == H:
            up, down = (up + down) * -1j * math.sqrt(0.5), (up - down) * -1j * math.sqrt(0.5)
            continue
        cos, sin = math.cos(angles[slot] / 2), math.sin(angles[slot] / 2)
        if name == RX:
            up, down = cos * up - 1j * sin * down, cos * down - 1j * sin * up
        elif name == RY:
            up, down = cos * up - sin * down, cos * down + sin * up
        else:
            up, down = (cos - 1j * sin) * up, (cos + 1j * sin) * down
    minus_sum, difference = cmath.phase(up), cmath.phase(down)
    return difference - minus_sum, 2 * math.atan2(abs(down), abs(up)), -difference - minus_sum


def _rounded(angle: float) -> float:
    return round(math.remainder(angle, math.tau), ANGLE_DECIMALS) + 0.0
