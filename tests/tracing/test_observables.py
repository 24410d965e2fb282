"""Observables whose coefficients are trained."""

import pennylane as qml
import pytest

from tests.layers.torch_layer.pairs import assert_agree, pair, rows

X, Y, Z = qml.X, qml.Y, qml.Z
OBSERVABLES = {
    "hamiltonian": lambda c: qml.Hamiltonian(c, [X(0), Z(1) @ Y(0)]),
    "partly fixed": lambda c: c[0] * X(0) + 0.3 * Z(0) + c[1] * qml.I(1),
    "product": lambda c: (c[0] * X(0)) @ (c[1].sin() * Z(1)),
}


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("name", OBSERVABLES)
def test_trainable_coefficients_run_on_the_engine(name, by_row):
    def circuit(inputs, weights, factors):
        for wire in (0, 1):
            qml.RY(inputs[wire] if by_row else inputs[..., wire], wire)
        qml.StronglyEntanglingLayers(weights, [0, 1])
        observable = OBSERVABLES[name](factors * inputs[0] if by_row else factors)
        return [qml.var(Y(1)), qml.expval(observable), qml.probs(0)]

    ours, theirs = pair(circuit, {"weights": (1, 2, 3), "factors": 2})
    assert_agree(ours, theirs, rows(2), "recorded")
    assert_agree(ours, theirs, rows(3, 2), "recorded", by_row=by_row)
