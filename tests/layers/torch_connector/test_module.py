"""The layer stands in for Qiskit's as a torch module."""

import copy
import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import QiskitMachineLearningError
from torch import nn

import qtorch
from tests.layers.torch_connector.networks import (
    QiskitConnector,
    assert_close,
    estimator,
    pair,
    sampler,
    small_circuit,
    step,
)

pytestmark = pytest.mark.filterwarnings("error::qtorch.backends.FallbackWarning")


@pytest.mark.parametrize("initial", [None, np.arange(4.0)])
def test_same_initial_weights_and_state_dict(initial):
    states = []
    for kind in (qtorch.TorchConnector, QiskitConnector):
        torch.manual_seed(1)
        layer = kind(estimator(), initial)
        states.append((layer.state_dict(), dict(layer.named_parameters()), torch.rand(1)))
    assert_close(*states, 0)


@pytest.mark.parametrize("shape", [(2,), (1, 2), (2, 3, 2), (1, 2, 1, 2)])
def test_any_rank(shape):
    ours, theirs = pair(sampler(interpret=lambda k: divmod(k, 2), output_shape=(2, 2)))
    x = torch.rand(shape)
    assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int64, torch.bool])
def test_any_input_dtype_gives_float32(dtype):
    ours, theirs = pair(estimator())
    x = (3 * torch.rand(2, 3)).to(dtype).T
    for _ in ("first call", "warm call"):
        assert_close(ours(x), theirs(x))


def test_no_input_no_weights_and_no_rows():
    ours, theirs = pair(sampler(real_amplitudes(2, reps=1)))
    assert_close(ours(), theirs())
    assert_close(step(ours, torch.zeros(2, 0))[::2], step(theirs, torch.zeros(2, 0))[::2])
    ours, theirs = pair(estimator(zz_feature_map(2)))
    x = torch.rand(1, 2)
    assert_close(step(ours, x)[:2], step(theirs, x)[:2])
    assert ours(torch.zeros(0, 2)).shape == (0, 1)


@pytest.mark.parametrize("x", [None, torch.zeros(3, 1), torch.zeros(())])
def test_wrong_width(x):
    with pytest.raises(QiskitMachineLearningError, match="has 2 inputs"):
        qtorch.TorchConnector(estimator())(x)


def test_layers_in_front_get_no_gradient_until_the_network_asks():
    qnn = estimator(input_gradients=False)
    ours, theirs = pair(qnn)
    x = torch.rand(1, 2)
    with pytest.warns(UserWarning, match="not being trained"):
        assert_close(step(ours, x), step(theirs, x))
    with warnings.catch_warnings(action="error"):
        assert step(ours, x)[1] is None
        ours.requires_grad_(False)(x.clone().requires_grad_()).sum().backward()
    qnn.input_gradients = True
    assert_close(step(ours.requires_grad_(), x), step(theirs, x))


def test_later_changes_to_a_sampler_are_seen():
    qnn, modulus = sampler(), 2
    ours, theirs = pair(qnn)
    x = torch.rand(2, 2)
    ours(x)
    qnn.set_interpret(lambda k: k % modulus, 3)
    assert_close(ours(x), theirs(x))
    modulus = 3
    assert_close(ours(x), theirs(x))


def test_later_changes_to_observables_are_seen_and_those_to_the_circuit_are_not():
    circuit, observables = small_circuit(), [SparsePauliOp("ZI")]
    ours, theirs = pair(estimator(circuit, observables=observables))
    x = torch.rand(2, 2)
    circuit.x(1)
    assert_close(ours(x), theirs(x))
    observables[0].coeffs[0] = 2
    assert_close(ours(x), theirs(x))
    observables[0] = SparsePauliOp("XZ")
    assert_close(ours(x), theirs(x))


def through_qiskit(layer, x):
    return layer.neural_network.forward(x.numpy(), layer.weight.detach().numpy()).astype("float32")


@pytest.mark.parametrize("make", [estimator, sampler])
def test_copies_and_pickles(make):
    layer, x = qtorch.TorchConnector(make()), torch.rand(3, 2)
    expected, file = step(layer, x), io.BytesIO()
    with qtorch.use_backend(layer, qtorch.backends.Simulator(shots=1)):
        torch.save(layer, file)
    file.seek(0)
    for duplicate in (copy.deepcopy(layer), torch.load(file, weights_only=False)):
        assert duplicate.weight is not layer.weight
        assert_close(step(duplicate, x), expected, 0)
        assert_close(expected[0].detach().numpy(), through_qiskit(duplicate, x))


def test_functional_call_and_transforms():
    ours, theirs = pair(estimator())
    x, weight = torch.rand(1, 2), torch.rand(4)
    ours(x)
    theirs.weight.data = weight

    def function(weight):
        return torch.func.functional_call(ours, {"weight": weight}, x)[0, 0]

    theirs(x).backward()
    assert_close(function(weight), theirs(x)[0, 0])
    assert_close(torch.func.grad(function)(weight), theirs.weight.grad)
    assert_close(torch.vmap(ours)(x), ours(x))


def test_double_has_exact_second_derivatives():
    layer = qtorch.TorchConnector(sampler()).double()
    assert torch.autograd.gradgradcheck(layer, torch.rand(1, 2).double().requires_grad_())


def test_compile_and_autocast():
    layer, x = qtorch.TorchConnector(estimator()), torch.rand(3, 2)
    expected = layer(x)
    assert_close(torch.compile(layer, backend="eager")(x), expected)
    with torch.autocast("cpu"):
        assert_close(layer(x), expected)


def test_sparse_outputs_and_gradients():
    qnn = sampler()
    dense, x = qtorch.TorchConnector(qnn), torch.rand(3, 2)
    qnn._sparse = True  # Asking the constructor would need the package `sparse`.
    sparse = qtorch.TorchConnector(qnn, dense.weight.detach().numpy())
    assert sparse(x).is_sparse
    assert_close(sparse(x).to_dense().float(), dense(x))
    for layer in (dense, sparse):
        layer(x).to_dense()[:, 0].sum().backward()
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)


def test_accelerate_and_backends_convert_qiskits_layers():
    class Derived(QiskitConnector):
        pass

    layer, x = QiskitConnector(estimator()), torch.rand(2, 2)
    expected, before = layer(x), dict(vars(layer))
    with qtorch.use_backend(layer, "simulator"):
        assert type(layer) is qtorch.TorchConnector
        assert_close(layer(x), expected)
    assert type(layer) is QiskitConnector
    assert vars(layer) == before
    model = nn.ModuleList([layer, Derived(estimator())])
    with pytest.warns(UserWarning, match="Derived is a subclass"):
        qtorch.accelerate(model)
    assert list(map(type, model)) == [qtorch.TorchConnector, Derived]


def test_qiskit_is_optional():
    script = """
import sys, qtorch
qtorch.set_backend(qtorch.QSPKAN([1, 1]), None)
assert not any(name.startswith("qiskit") for name in sys.modules)
sys.modules["qiskit"] = None
try:
    qtorch.TorchConnector
except ImportError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "qtorch-layers[qiskit]" in done.stdout, done.stderr
