"""Networks for the tests, and the comparison with Qiskit."""

import warnings

import numpy as np
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp, random_pauli_list
from qiskit_machine_learning.connectors.torch_connector import TorchConnector as QiskitConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

import qtorch


def small_circuit():
    return zz_feature_map(2, reps=1).compose(real_amplitudes(2, reps=1))


def network(kind, circuit=None, **options):
    """Parameters whose names start with x are the inputs."""
    circuit = small_circuit() if circuit is None else circuit
    inputs = [each for each in circuit.parameters if each.name.startswith("x")]
    weights = [each for each in circuit.parameters if each not in inputs]
    options = {"input_params": inputs, "weight_params": weights, "input_gradients": True} | options
    return kind(circuit=circuit, **options)


def estimator(circuit=None, **options):
    return network(EstimatorQNN, circuit, **options)


def sampler(circuit=None, **options):
    return network(SamplerQNN, circuit, **options)


def observables(qubits, seed=0):
    """Two sums of enough words to show a wrong phase anywhere in a small state."""
    factors = np.random.default_rng(seed).uniform(-0.5, 0.5, (2, 12))
    words = (random_pauli_list(qubits, 12, seed=seed + k, phase=False) for k in range(2))
    return list(map(SparsePauliOp, words, factors))


def pair(qnn, **options):
    """Our layer and Qiskit's, with the same weights."""
    ours, theirs = qtorch.TorchConnector(qnn, **options), QiskitConnector(qnn)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def step(layer, x):
    """The outputs, and the gradients of the inputs and the weights."""
    x = x.clone().requires_grad_()
    y = layer(x)
    loss = (y * torch.linspace(0.5, 1.5, y.numel()).view_as(y)).sum()
    return y, *torch.autograd.grad(loss, [x, layer.weight], allow_unused=True)


def assert_close(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def assert_reads(qnn, rows=2):
    """In float64, the outputs are Qiskit's and the gradients are the slopes of Qiskit's outputs.

    Qiskit's own gradients would take a hundred times as long, and it has none for some gates.
    """
    layer = qtorch.TorchConnector(qnn).double()
    assert layer.fallback_reason is None
    x = 0.1 + 0.8 * torch.rand(rows, qnn.num_inputs, dtype=torch.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("error", qtorch.backends.FallbackWarning)
        y, x_grad, weight_grad = step(layer, x)
    weight = layer.weight.detach()
    x_move, weight_move = torch.randn_like(x), torch.randn_like(weight)

    def by_qiskit(t):
        moved = (x + t * x_move).numpy(), (weight + t * weight_move).numpy()
        return torch.as_tensor(qnn.forward(*moved))

    assert_close(y, by_qiskit(0), 1e-7)
    slopes = (by_qiskit(1e-5) - by_qiskit(-1e-5)) / 2e-5
    expected = (slopes * torch.linspace(0.5, 1.5, y.numel()).view_as(y)).sum()
    assert_close((x_grad * x_move).sum() + weight_grad @ weight_move, expected, 1e-4)
