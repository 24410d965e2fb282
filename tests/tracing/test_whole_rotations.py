"""An excitation or a Pauli rotation is one rotation for the simulator, with PennyLane's matrix."""

import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qtorch.ir.gates import ROTATIONS
from qtorch.tracing.pennylane.decomposition import Decomposer
from tests.layers.qnode.agreement import assert_agree, pair, trained

GATES = {
    "IsingYY": lambda angle: qml.IsingYY(angle, [3, 1]),
    "IsingXY": lambda angle: qml.IsingXY(angle, [3, 1]),
    "single": lambda angle: qml.SingleExcitation(angle, [4, 0]),
    "double": lambda angle: qml.DoubleExcitation(angle, [4, 0, 2, 1]),
    "fermionic single": lambda angle: qml.FermionicSingleExcitation(angle, [1, 2, 3, 4]),
    "neighbours": lambda angle: qml.FermionicSingleExcitation(angle, [2, 1]),
    "fermionic double": lambda angle: qml.FermionicDoubleExcitation(angle, [0, 1, 2], [3, 4, 5]),
    "short double": lambda angle: qml.FermionicDoubleExcitation(angle, [0, 1], [5, 4, 3]),
}


def assert_same_state(gate):
    def circuit(angle, weights):
        qml.StronglyEntanglingLayers(weights, range(7))
        gate(angle)
        qml.ctrl(gate, 6)(2 * angle)
        return qml.state()

    assert_agree(*pair(circuit), lambda: (trained(), trained(1, 7, 3)), calls=1)


def trained_rotations(gate):
    gates = Decomposer(torch.float64, True, None).gates([gate(torch.tensor(0.3))])
    return sum(each.name in ROTATIONS and torch.is_tensor(each.angle) for each in gates)


@pytest.mark.parametrize("name", GATES)
def test_excitations(name):
    assert_same_state(GATES[name])
    assert trained_rotations(GATES[name]) == 1


@given(st.text("IXYZ", min_size=1, max_size=5))
def test_pauli_words(word):
    def gate(angle):
        return qml.PauliRot(angle, word, range(len(word)))

    assert_same_state(gate)
    assert trained_rotations(gate) == (set(word) != {"I"})
