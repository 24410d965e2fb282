"""Passes keep what a circuit measures, by PennyLane's account of the same gates."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag, hadamard

from qtorch.ir.gates import CNOT, CZ, ROTATIONS, RX, RY, RZ, ZZ, Gate, X, multiplexed
from qtorch.ir.passes import in_light_cone

WIRES = 4
ROTATION_CLASSES = {RX: qml.RX, RY: qml.RY, RZ: qml.RZ}


def operator(gate):
    if gate.name == ZZ:
        return qml.IsingZZ(gate.angle, gate.wires)
    if gate.name in ROTATIONS:
        base = ROTATION_CLASSES[gate.name](gate.angle, gate.target)
    else:
        base = qml.Z(gate.target) if gate.name == CZ else qml.X(gate.target)
    return qml.ctrl(base, gate.controls) if gate.controls else base


def unitary(gates, wires=WIRES):
    operators = [qml.Identity(0), *map(operator, gates)]
    return qml.matrix(qml.tape.QuantumScript(operators), wire_order=range(wires))


@st.composite
def any_gate(draw):
    name = draw(st.sampled_from([*ROTATIONS, X, CNOT, ZZ]))
    width = {X: 1, CNOT: 2, ZZ: 2}.get(name) or draw(st.integers(1, 3))
    wires = tuple(draw(st.permutations(range(WIRES)))[:width])
    return Gate(name, wires, None if name in (X, CNOT) else draw(st.floats(0.3, 2.8)))


@given(st.lists(any_gate(), max_size=12), st.booleans())
def test_gates_outside_the_light_cone_change_no_measurement(gates, reads_x):
    kept = in_light_cone(gates, measured=[0, 1], rotated=[1] if reads_x else [])
    observable = qml.matrix(qml.Z(0) @ (qml.X(1) if reads_x else qml.Z(1)), range(WIRES))
    whole, cone = unitary(gates), unitary([gates[position] for position in kept])
    assert np.allclose(whole.conj().T @ observable @ whole, cone.conj().T @ observable @ cone)


def test_the_light_cone_drops_other_wires_and_final_phases():
    gates = [Gate(RY, (0,), 1.0), Gate(RY, (1,), 1.0), Gate(CNOT, (0, 1)), Gate(RZ, (0,), 1.0)]
    assert in_light_cone(gates, measured=[0]) == [0]
    assert in_light_cone(gates, measured=[1]) == [0, 1, 2]


@pytest.mark.parametrize("name", ROTATIONS)
@pytest.mark.parametrize("controls", range(4))
def test_a_multiplexer_rotates_by_its_controls_angle(name, controls):
    terms = np.random.default_rng(controls).normal(size=2**controls)
    gates = multiplexed(name, controls, range(controls), terms.__getitem__)
    angles = hadamard(2**controls) @ terms
    expected = block_diag(*map(ROTATION_CLASSES[name].compute_matrix, angles))
    assert np.allclose(unitary(gates, controls + 1), expected)
