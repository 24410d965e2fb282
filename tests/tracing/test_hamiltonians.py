"""Hamiltonians of thousands of terms, which are traced and yet never go stale."""

import itertools

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import route

WIRES = 6
LETTERS = list(itertools.product(range(4), repeat=WIRES))[1::2]
PAULIS = [qml.I, qml.X, qml.Y, qml.Z]
WORDS = [qml.prod(*(PAULIS[k](wire) for wire, k in enumerate(each))) for each in LETTERS]
ANGLES = torch.linspace(0.3, 2, WIRES, dtype=torch.float64, requires_grad=True)


def energy(coefficients):
    """After RY(a), the means of I, X, Y and Z are 1, sin a, 0 and cos a."""
    means = torch.stack([ANGLES**0, ANGLES.sin(), 0 * ANGLES, ANGLES.cos()])
    words = means[torch.tensor(LETTERS[: len(coefficients)]), range(WIRES)].prod(1)
    return words @ torch.as_tensor(coefficients, dtype=torch.float64)


def measure(angles, hamiltonian):
    qml.AngleEmbedding(angles, range(WIRES), rotation="Y")
    return qml.expval(hamiltonian)


def assert_energy(qnode, coefficients, *arguments):
    found, expected = qnode(ANGLES, *arguments), energy(coefficients)
    assert_close(*((each, *torch.autograd.grad(each, ANGLES)) for each in (found, expected)))
    assert route(qnode) == "traced", qnode


def bare(function):
    return qtorch.QNode(function, qml.device("default.qubit"))


def test_an_argument_whose_tensor_of_coefficients_is_edited():
    coefficients = torch.rand(len(WORDS), dtype=torch.float64)
    hamiltonian, qnode = qml.dot(coefficients, WORDS), bare(measure)
    assert_energy(qnode, coefficients, hamiltonian)
    coefficients[-1] = 5
    assert_energy(qnode, coefficients, hamiltonian)


def test_a_closure_that_is_replaced_or_given_another_coefficient():
    coefficients = np.linspace(-1, 1, len(WORDS))
    hamiltonian = qml.Hamiltonian(coefficients, WORDS)
    layer = qtorch.TorchLayer(bare(lambda inputs: measure(inputs, hamiltonian)), {})
    assert_energy(layer, coefficients)
    hamiltonian[1].data = (7.0,)
    assert_energy(layer, [coefficients[0], 7.0, *coefficients[2:]])
    hamiltonian = qml.Hamiltonian(coefficients[:9], WORDS[:9])
    assert_energy(layer, coefficients[:9])


def test_one_that_is_built_in_the_function_from_an_array_that_is_edited():
    coefficients = np.linspace(-1, 1, len(WORDS))
    qnode = bare(lambda angles: measure(angles, qml.Hamiltonian(coefficients, WORDS)))
    assert_energy(qnode, coefficients)
    coefficients[-1] = 5
    assert_energy(qnode, coefficients)


@pytest.mark.parametrize("kind", [np.array, qml.numpy.array, torch.tensor])
def test_a_coefficient_inside_a_product_that_is_edited(kind):
    scale = kind(0.5)
    hamiltonian = qml.sum(qml.prod(qml.s_prod(scale, qml.Z(0)), qml.Z(1)), qml.X(0))
    qnode = bare(lambda angles: measure(angles, hamiltonian))
    for value in (0.5, 2.0):
        scale[()] = value
        assert_close(qnode(ANGLES), value * ANGLES[:2].cos().prod() + ANGLES[0].sin())
        assert route(qnode) == "traced"


@pytest.mark.filterwarnings("ignore:__array_wrap__:DeprecationWarning")
@pytest.mark.parametrize("kind", [np.array, qml.numpy.array, torch.tensor, list])
def test_editing_what_a_hamiltonian_was_built_from_counts_where_it_does_in_pennylane(kind):
    coefficients = kind([0.5, -2.0])
    hamiltonian = qml.Hamiltonian(coefficients, [qml.Z(0), qml.X(1)])
    ours = bare(lambda angles: measure(angles, hamiltonian))
    theirs = qml.QNode(ours.func, ours.device)
    for value in (0.5, 3.0):
        coefficients[0] = value
        assert_close(ours(ANGLES), theirs(ANGLES))
