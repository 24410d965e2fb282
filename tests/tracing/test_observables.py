"""Observables whose coefficients or matrices are trained."""

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows
from tests.tracing.routes import assert_routes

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
    assert_agree(ours, theirs, rows(2))
    assert_agree(ours, theirs, rows(3, 2), by_row=by_row)


def entry_by_entry(c):
    matrix = torch.zeros(4, 4, dtype=torch.complex128)
    for k, (row, column) in enumerate(torch.tril_indices(4, 4).T.tolist()):
        matrix[row, column] = c[k] + 1j * c[-k]
    return qml.Hermitian(matrix + matrix.conj().T, [2, 0])


FIXED = qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), 1)
MORE_OBSERVABLES = {
    "dot": lambda c: qml.dot(c[:3].softmax(0), [Z(0), X(1) @ Y(2), Z(0)]),
    "hamiltonian": lambda c: qml.Hamiltonian([c[0], 0.5, c[1] ** 2], [X(0), Y(1), qml.H(2)]),
    "nested": lambda c: qml.s_prod(c[0], qml.sum(c[1] * X(0), Z(1), 2 * Y(2))) - c[2] * Z(2),
    "fixed matrices": lambda c: c[0] * FIXED + c[1] * qml.Projector([1, 0], [0, 2]) + X(0),
    "symmetric": lambda c: qml.Hermitian(c.view(4, 4) + c.view(4, 4).T, [1, 0]),
    "complex": lambda c: qml.Hermitian((a := (c[:4] + 1j * c[4:8]).view(2, 2)) @ a.mH, 0),
    "entry by entry": entry_by_entry,
    "matrix in a sum": lambda c: qml.Hermitian(torch.diag(c[:2]), 0) + c[2] * X(1),
}


def measuring(observable):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), rotation="Y")
        qml.StronglyEntanglingLayers(weights[-9:].view(1, 3, 3), range(3))
        return [qml.expval(observable(weights)), qml.expval(Z(1))]

    return circuit


@pytest.mark.parametrize("name", MORE_OBSERVABLES)
def test_trainable_observables_are_traced(name):
    assert_routes(measuring(MORE_OBSERVABLES[name]), 16, order=2)


@pytest.mark.parametrize(("scale", "expected"), [(None, "traced"), (2, "pennylane")])
def test_a_trainable_matrix_that_is_not_symmetric_is_read_as_in_pennylane(scale, expected):
    def observable(c):
        matrix = qml.Hermitian(c[:4].view(2, 2), 2)
        return scale * matrix if scale else matrix

    assert_agree(*pair(measuring(observable), {"weights": 16}), rows(2, 3), expected)


def test_a_coefficient_of_one_that_dot_drops_is_not_built_in():
    ours, theirs = pair(measuring(lambda c: qml.dot(c[:2], [X(0), Z(2)])), {"weights": 16})
    for value, expected_route in ((1, "recorded"), (0.5, None)):
        for layer in (ours, theirs):
            torch.nn.init.constant_(layer.weights, value)
        assert_agree(ours, theirs, x := rows(2, 3), expected_route)
        assert_close(torch.vmap(ours)(x), theirs(x))


@pytest.mark.parametrize("kind", [np.array, list, torch.tensor])
def test_coefficients_as_an_argument(kind):
    def circuit(angle, coefficients):
        qml.RY(angle, 0)
        return qml.expval(qml.Hamiltonian(coefficients, [Z(0), X(0)]))

    qnode, angle = qtorch.QNode(circuit, qml.device("default.qubit")), rows(())
    for a, b in [(0.5, 2.0), (1.0, 0.0), (-3.0, 0.25)]:
        assert_close(qnode(angle, kind([a, b])), a * angle.cos() + b * angle.sin())
    assert route(qnode) == "traced", qnode


def test_a_large_offset_costs_a_variance_no_digits():
    def circuit(inputs):
        qml.RY(inputs[..., 0], 0)
        return qml.var(-75 * qml.I(0) + 0.5 * qml.Z(0))

    x = torch.linspace(0, 1, 11)[:, None]
    variances = pair(circuit, {})[0](x)
    torch.testing.assert_close(variances, x[:, 0].sin() ** 2 / 4, atol=1e-6, rtol=0)
