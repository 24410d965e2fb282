"""A traced circuit in the device's gates, compiled once for all rows, weights and bases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, count, islice
from typing import cast

import numpy as np
from torch import Tensor

from qtorch.hardware.compiler.lowering import LinearGate, changes_of_basis, lowered
from qtorch.hardware.compiler.native import has_barrier
from qtorch.hardware.compiler.preparation import preparing_angles, preparing_gates
from qtorch.hardware.compiler.simplify import fully_simplified, simplify
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.hardware.outcome_statistics import Statistics
from qtorch.ir.expressions import leaves_read
from qtorch.ir.gates import BARRIER, RZ, ZZ, Gate
from qtorch.ir.linear_forms import LinearForm, TermKind, coefficients, constant_of, linear_forms
from qtorch.ir.node_values import NodeValues
from qtorch.ir.passes import in_light_cone, light_cone
from qtorch.ir.traced_circuit import Basis, TracedCircuit

#: A circuit this many times over the gate limit is refused without waiting for the rest of it.
GIVE_UP_FACTOR = 4


@dataclass(frozen=True, eq=False)
class CompiledCircuit:
    """Gates on fully connected wires, whose angles depend on a point's coordinates and a basis.

    The coordinates are `input_map @ inputs + weight_map @ weights + offsets`: first an angle for
    each slot (a rotation gate), and then the amplitudes, if there are any. A "setting" is one point
    in one measurement basis.

    Attributes:
        gates: Each rotation has the number of its slot in place of an angle.
        terms: Computes those inputs and weights from the trace's leaves.
        passes_gradient: `(inputs + weights, leaves)`: whether a gradient passes from one to a leaf.
        light_cones: `(bases, coordinates)`: whether a coordinate lies in a basis's light cone.
        changes: `(bases, slots)`: what each basis adds to the angles.
        state_map: `(slots, angles)`: what the angles that prepare the amplitudes add to them.
        is_complex: Whether the amplitudes' imaginary parts follow their real parts.
        trace: The traced circuit that was compiled.
        labels: The trace's number for each wire.
    """

    num_wires: int
    gates: tuple[Gate[int], ...]
    terms: NodeValues
    input_map: np.ndarray
    weight_map: np.ndarray
    offsets: np.ndarray
    passes_gradient: np.ndarray
    light_cones: np.ndarray
    changes: np.ndarray
    state_map: np.ndarray
    is_complex: bool
    statistics: Statistics
    trace: TracedCircuit
    labels: tuple[int, ...]

    @property
    def num_slots(self) -> int:
        """How many rotations there are."""
        return self.changes.shape[1]

    @property
    def num_bases(self) -> int:
        """How many settings of the angles one point takes."""
        return len(self.changes)

    @property
    def num_outputs(self) -> int:
        """How many statistics a setting has."""
        return self.statistics.size

    @cached_property
    def needed_for_gradient(self) -> np.ndarray:
        """`(coordinates, leaves)`: whether a leaf's gradient needs a coordinate's derivative."""
        reads = abs(np.hstack([self.input_map, self.weight_map])) @ self.passes_gradient > 0
        return reads & self.light_cones.any(0, keepdims=True).T

    def coordinates(self, inputs: Tensor, weights: Tensor) -> np.ndarray:
        """`(rows * copies, coordinates)`, from `(rows, copies, inputs)` and `(copies, weights)`."""
        x, w = finite("inputs", inputs), finite("weights", weights)
        coordinates = x @ self.input_map.T + w @ self.weight_map.T + self.offsets
        return coordinates.reshape(-1, len(self.offsets))

    def angles(self, coordinates: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """`(settings, slots)`, for each setting's coordinates and basis."""
        angles, amplitudes = np.split(coordinates, [self.num_slots], 1)
        if amplitudes.size:
            angles = angles + preparing_angles(amplitudes, self.is_complex) @ self.state_map.T
        return angles + self.changes[bases]

    def shares(self, means: np.ndarray, coordinates: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """What each setting adds to the trace's columns, from the means of its statistics."""
        shares, amplitudes = self.statistics.shares(means, bases), coordinates[:, self.num_slots :]
        # The device prepares a unit vector, and expectations are quadratic in the amplitudes.
        return shares * np.square(amplitudes).sum(1, keepdims=True) if amplitudes.size else shares


@lru_cache(maxsize=64)
def compile_circuit(traced: TracedCircuit, spec: DeviceSpec) -> CompiledCircuit:
    """Compile for a device, or raise `DeviceLimitError` with the reason."""
    forms = linear_forms(traced.nodes)
    _, real, imaginary = traced.amplitudes or ((), (), ())
    is_complex = any(constant_of(forms[node]) != 0 for node in imaginary)
    amplitudes = [forms[node] for node in (real + imaginary if is_complex else real)]
    gates, wires = _device_gates(traced, forms, is_complex, spec)

    rotations = [angle for gate in gates for angle in gate.values]
    coordinates, slots = rotations + amplitudes, count()
    used_nodes = {number for form in coordinates for kind, number in form if kind is TermKind.NODE}
    terms = NodeValues(traced, used_nodes)
    nodes = [*terms.with_rows, *terms.shared]
    linear = coefficients(coordinates, TermKind.NODE, nodes)
    masks, leaves = leaves_read(traced.nodes, gradients=True), range(len(traced.leaves))
    passes = np.array([[masks[node] >> leaf & 1 for leaf in leaves] for node in nodes], bool)
    bases = traced.bases or (Basis((), ()),)
    light_cones = np.ones((len(bases), len(coordinates)), bool)
    # A barrier keeps gates that cannot change an outcome, but they need no gradient.
    if len(bases) > 1 or has_barrier(gates):
        light_cones[:, : len(rotations)] = [
            _slots_in_light_cone(gates, number, basis) for number, basis in enumerate(bases)
        ]
    # n amplitudes take n - 1 angles for their magnitudes, and n - 1 more for any phases.
    state_angles = range(len(amplitudes) - (2 if is_complex else 1))
    return CompiledCircuit(
        num_wires=len(wires),
        gates=tuple(
            Gate(name, tuple(wires[wire] for wire in on), angle).mapped(lambda _: next(slots))
            for name, on, angle in gates
        ),
        terms=terms,
        input_map=linear[:, : len(terms.with_rows)].copy(),
        weight_map=linear[:, len(terms.with_rows) :].copy(),
        offsets=coefficients(coordinates, TermKind.ONE, [0])[:, 0],
        passes_gradient=passes.reshape(len(nodes), len(leaves)),
        light_cones=light_cones,
        changes=coefficients(rotations, TermKind.BASIS, range(len(bases))).T,
        state_map=coefficients(rotations, TermKind.STATE, state_angles),
        is_complex=is_complex,
        statistics=Statistics(bases, traced.columns, wires),
        trace=traced,
        labels=tuple(wires),
    )


def _device_gates(
    traced: TracedCircuit, forms: Sequence[LinearForm], is_complex: bool, spec: DeviceSpec
) -> tuple[list[LinearGate], dict[int, int]]:
    """The lowered and simplified gates, and a program's number for each wire that they use."""
    cone = cast(Sequence[Gate[int]], light_cone(traced).gates)
    # A form whose terms all cancel is the constant 0.
    linear = [gate.mapped(lambda node: forms[node] or forms[0]) for gate in cone]
    every_gate = chain(
        preparing_gates(traced.amplitudes.wires if traced.amplitudes else (), is_complex),
        lowered([*linear, *changes_of_basis(traced)]),
    )
    most = GIVE_UP_FACTOR * spec.max_gates
    gates = list(islice(every_gate, most + 1))
    if len(gates) > most:
        raise too_long(f"more than {most:,}", spec)
    observed = {wire for basis in traced.bases for wire in basis.wires}
    # A `Circuit` keeps all its wires, and is simplified in one round only. The journal identifies a
    # task by a hash of its programs, so those must not change between releases.
    if not traced.declared_wires:
        gates = fully_simplified(gates, observed)
    gates = simplify(gates, observed, ZZ in spec.gates)
    used = {wire for gate in gates if gate.name != BARRIER for wire in gate.wires}
    every_wire = sorted({*range(traced.declared_wires), *observed, *used} or {0})
    gates = [gate for gate in gates if gate.target in every_wire]  # Idle wires' barriers go.
    # Braket measures only the qubits that have a gate, and IonQ has no identity gate.
    gates += [Gate(RZ, (wire,), {}) for wire in every_wire if wire not in used]
    _check([gate for gate in gates if gate.name != BARRIER], len(every_wire), spec)
    return gates, {wire: number for number, wire in enumerate(every_wire)}


def _slots_in_light_cone(gates: list[LinearGate], number: int, basis: Basis) -> list[bool]:
    """Whether each rotation lies in the light cone of one basis."""

    def changes_another_basis(gate: LinearGate) -> bool:
        terms = gate.angle or {}
        return bool(terms) and all(kind is TermKind.BASIS and k != number for kind, k in terms)

    acting = [
        position
        for position, gate in enumerate(gates)
        if gate.name != BARRIER and not changes_another_basis(gate)
    ]
    cone = in_light_cone([gates[position] for position in acting], basis.wires)
    inside = {acting[k] for k in cone}
    return [position in inside for position, gate in enumerate(gates) if gate.values]


def _check(gates: Sequence[LinearGate], wires: int, spec: DeviceSpec) -> None:
    if wires > spec.qubits:
        raise too_wide(wires, spec)
    if len(gates) > spec.max_gates:
        raise too_long(f"{len(gates):,}", spec)
    if missing := sorted({gate.name for gate in gates} - spec.gates):
        raise DeviceLimitError(
            f"This layer's circuit needs the gates {', '.join(missing)}, but {spec.name} offers "
            f"only {', '.join(sorted(spec.gates))}. Choose another device."
        )


def finite(name: str, tensor: Tensor) -> np.ndarray:
    """A circuit's inputs or weights in NumPy, or `DeviceLimitError` if any is not finite."""
    values = tensor.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise DeviceLimitError(
            f"The circuit's {name} hold NaN or infinity, or its angles turn them into that, but a "
            "gate needs a finite angle. Check the data for missing values, and the training for "
            "divergence."
        )
    return values


def too_wide(qubits: int, spec: DeviceSpec) -> DeviceLimitError:
    """The error for a circuit of so many qubits."""
    return DeviceLimitError(
        f"This layer's circuit needs {qubits} qubits, but {spec.name} has {spec.qubits}. Split it "
        "into narrower circuits: more groups or fewer repeats for a FourierQNN, "
        "circuit='separate' for a QSP layer."
    )


def too_long(gates: str, spec: DeviceSpec) -> DeviceLimitError:
    """The error for a circuit of so many gates."""
    return DeviceLimitError(
        f"This layer's circuit needs {gates} gates, but {spec.name} runs at most "
        f"{spec.max_gates:,}. Lower the depth or the degree, or embed fewer amplitudes; for a QSP "
        "layer use circuit='separate' and coherent=False."
    )
