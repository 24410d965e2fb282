"""`qml.SpecialUnitary` with parameters that change."""

import math

import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import qtorch
from qtorch.frontend.circuits import run_circuit
from tests.layers.torch_layer.pairs import assert_agree, pair, route, rows
from tests.tracing.routes import assert_routes, derivatives

SU = qml.SpecialUnitary
GATES = {
    "one wire": lambda x, w: SU(w[:3], 1),
    "two wires": lambda x, w: [SU(w[:15], [2, 0]), SU(w[15:30].sin(), [0, 1]), SU(w[:3], 2)],
    "three wires": lambda x, w: SU(w, [1, 2, 0]),
    "of the inputs": lambda x, w: [SU(x * w[:3], 0), SU(w[3:6], 1)],
    "controlled": lambda x, w: qml.ctrl(qml.adjoint(SU(w[:3], 0)), 2),
}


def around(gates):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), rotation="Y")
        gates(inputs, weights)
        return [qml.expval(qml.X(0) @ qml.Y(1)), qml.expval(weights[0] * qml.X(2))]

    return circuit


@pytest.mark.parametrize("name", GATES)
def test_it_is_traced(name):
    is_wide = name == "three wires"
    batches = [(2,)] if is_wide else [(), (4,)]
    assert_routes(around(GATES[name]), 63, order=1 if is_wide else 2, batches=batches)


def state(parameters):
    qml.Hadamard(0)
    qml.CRY(0.7, [0, 1])
    SU(parameters, range({3: 1, 15: 2, 63: 3}[len(parameters)]))
    return qml.state()


OURS, THEIRS = (kind(state, qml.device("default.qubit")) for kind in (qtorch.QNode, qml.QNode))
SPECIAL_VALUES = [math.pi / 4, math.pi / 2, -math.pi, 1e-9, 1.0, 50.0]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([3, 15, 63]),
    st.dictionaries(st.integers(0, 62), st.sampled_from(SPECIAL_VALUES), max_size=3),
)
def test_the_state_and_two_derivatives_where_the_matrix_is_sparse(count, entries):
    parameters = torch.zeros(count, dtype=torch.float64)
    for place, value in entries.items():
        parameters[place % count] = value
    found, expected = (derivatives(f, [parameters.requires_grad_()], 2) for f in (OURS, THEIRS))
    assert_close(found, expected, atol=1e-9, rtol=0)
    assert route(OURS) == "traced"


def test_in_float32_and_under_transforms():
    ours, theirs = pair(around(GATES["two wires"]), {"weights": 30})
    x = rows(4, 3)
    assert_close(torch.vmap(ours)(x), theirs(x))
    assert_close(torch.func.jacfwd(ours)(x[0]), torch.autograd.functional.jacobian(theirs, x[0]))
    assert_close(ours.float()(x.float()), theirs(x).float())


@pytest.mark.parametrize("expected", ["traced", "pennylane"])
def test_with_noise_it_is_traced_or_else_left_to_pennylane(expected):
    def gates(x, w):
        SU(w if expected == "traced" or w[0] > 3 else 2 * w, [0, 1])
        qml.AmplitudeDamping(0.2, 0)

    ours, theirs = pair(around(gates), {"weights": 15}, "default.mixed", 3)
    assert_agree(ours, theirs, rows(2, 3), expected)


def test_copies_of_a_circuit_each_have_their_own_matrices_and_share_its_coefficients():
    factor = rows(())

    class Turns(qtorch.Circuit):
        num_inputs, num_weights, num_wires = 1, 3, 1

        def apply(self, inputs, weights):
            SU(weights, 0)
            SU(weights.flip(0) * inputs[..., :1], 0)

        def observables(self):
            return [factor * qml.Z(0), qml.Y(0)]

    circuit, x, weights = Turns(), rows(4, 2), rows(2, 3)
    qnode = qml.QNode(circuit.__call__, qml.device("default.qubit"))
    expected = torch.stack([y for k in (0, 1) for y in qnode(x[:, k, None], weights[k])], -1)
    assert_close(run_circuit(circuit, qtorch.backends.Simulator(), x, weights), expected)
