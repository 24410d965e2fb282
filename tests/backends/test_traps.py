"""Where PennyLane, left to itself, would give a wrong result or run out of memory."""

import math
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.nn.utils import prune
from torch.testing import assert_close

from qtorch import QSPKAN, FourierQNN, QSPActivation, QSPKANLayer
from qtorch.backends import PennyLane, Simulator
from tests.layers.conformance.table import every_layer, unless_users

METHODS = [
    ("default.qubit", "backprop"),
    ("default.qubit", "adjoint"),
    ("default.qubit", "parameter-shift"),
    ("lightning.qubit", "adjoint"),
]


def with_a_fixed_rot(weights, wires):
    for wire in wires:
        qml.Rot(0.3, 0.5, 0.7, wire)
        qml.RY(weights[wire], wire)
    qml.CRot(0.2, 0.4, 0.9, wires)


@pytest.mark.parametrize(("device", "method"), METHODS)
@pytest.mark.parametrize("trained", ["inputs", "weights", "both"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoding": "golomb"},
        {"encoding": "golomb", "trainable_scales": True},
        {"ansatz": with_a_fixed_rot, "ansatz_shape": 2},
    ],
    ids=["default", "golomb", "trained-golomb", "fixed-rot"],
)
def test_gradients_whatever_is_frozen(options, trained, device, method):
    layer = FourierQNN(1, 2, depth=1, dtype=torch.float64, **options)
    layer.requires_grad_(trained != "inputs")
    x = torch.randn(2, 1, dtype=torch.float64, requires_grad=trained != "weights")
    leaves = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]

    def first_order(y):
        return y, *torch.autograd.grad(y.square().sum(), leaves)

    found = first_order(layer.run_on(PennyLane(device, diff_method=method), x))
    assert_close(found, first_order(layer(x)), atol=1e-10, rtol=0)


def test_an_ansatz_of_exponentials():
    def ansatz(weights, wires, turn):
        qml.RY(weights[0], 0)
        turn(weights[1])

    layers = [
        FourierQNN(1, ansatz=partial(ansatz, turn=turn), ansatz_shape=2, dtype=torch.float64)
        for turn in (
            lambda angle: qml.evolve(qml.X(0) @ qml.X(1), angle),
            lambda angle: qml.exp(qml.X(0) @ qml.X(1), -1j * angle),
        )
    ]
    x = torch.randn(3, 1, dtype=torch.float64)
    for layer in layers:
        # exp(-it XX) is IsingXX(2t), followed here by the layer's own closing CNOT.
        @qml.qnode(qml.device("default.qubit"))
        def expected(first, second):
            ansatz(first, None, lambda angle: qml.IsingXX(2 * angle, [0, 1]))
            qml.RZ(x[:, 0], 0)
            qml.RZ(3 * x[:, 0], 1)
            ansatz(second, None, lambda angle: qml.IsingXX(2 * angle, [0, 1]))
            qml.CNOT([1, 0])
            return qml.expval(qml.Z(0))

        y = expected(*layer.weight[0])
        slopes = torch.autograd.grad(y.sum(), layer.weight)
        for method in ("backprop", "adjoint", "parameter-shift"):
            found = layer.run_on(PennyLane("default.qubit", diff_method=method), x)
            assert_close(torch.autograd.grad(found.sum(), layer.weight), slopes)
        assert_close(layer(x)[:, 0], y)


@every_layer
@pytest.mark.parametrize("route", ["torch_layer", "default.qubit", Simulator(shots=10**12)])
def test_pruned_weights_follow_training(make, route):
    layer = make(dtype=torch.float64)
    pruned = list(layer.named_parameters())
    for path, parameter in pruned:
        owner, _, name = path.rpartition(".")
        prune.custom_from_mask(layer.get_submodule(owner), name, torch.rand_like(parameter) > 0.2)
        parameter.detach().add_(0.2)
    x = torch.randn(2, layer.in_features, dtype=torch.float64)
    if route == "torch_layer":
        found = unless_users(layer, "is one already").torch_layer("default.qubit")(x)
    else:
        layer.backend = route
        found = layer(x)
        layer.backend = None
    assert_close(found, layer(x), atol=1e-4, rtol=0)


@every_layer
@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
@torch.no_grad()
def test_shots_do_not_hide_nan(make, device):
    layer = make(backend=PennyLane(device, shots=10))
    x = torch.zeros(2, layer.in_features)
    x[0] = math.nan
    y = layer(x)
    assert y[0].isnan().all()
    assert y[1].isfinite().all()
    for parameter in layer.parameters():
        parameter.fill_(math.nan)
    assert layer(x[1]).isnan().all()


@pytest.mark.parametrize(
    ("make", "device", "rows"),
    [
        (partial(FourierQNN, 784), "default.qubit", 1),
        (partial(FourierQNN, 10), "default.mixed", 1),
        (partial(FourierQNN, 600, 100, groups=100), "default.qubit", 100),
        (partial(QSPKANLayer, 4, 4, 10, circuit="qubitized"), "default.qubit", 1),
        (partial(QSPKANLayer, 256, 256, circuit="direct-sum"), "default.qubit", 100),
    ],
)
def test_too_much_memory_is_refused(make, device, rows):
    layer = make(backend=device)
    with pytest.raises(ValueError, match="the limit is 4 GiB"):
        layer(torch.zeros(rows, layer.in_features))


def test_an_exact_device_leaves_numpy_s_generator_alone():
    layer = FourierQNN(1, depth=1, backend="default.qubit")
    np.random.seed(0)
    layer(torch.zeros(1))
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_what_is_no_usable_device_is_named():
    with pytest.raises(ValueError, match="one number of shots"):
        PennyLane(qml.device("default.qubit", shots=[10, 10]))
    for backend in (None, Simulator()):
        with pytest.raises(TypeError, match="set_backend"):
            FourierQNN(1).torch_layer(backend)


@pytest.mark.parametrize("backend", [None, Simulator(shots=10**12), "default.qubit"])
def test_a_shared_activation_takes_a_lone_number(backend):
    sine = QSPActivation.from_function(torch.sin, 9, backend=backend)
    assert_close(sine(torch.tensor(0.3)), torch.tensor(0.3).sin(), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_coherent_stack_s_outputs_share_their_shots():
    model = QSPKAN([2, 2, 2], 1, coherent=True, dtype=torch.float64)
    model.layers[1].angles.copy_(torch.tensor([[1.0, 0.2], [0.2, 0.1]]))
    x = torch.randn(1, 2, dtype=torch.float64)
    exact = model(x)[0]
    samples = model.run_on(Simulator(shots=10), x.expand(40_000, -1))
    # The two observables multiply to Z on the index, whose values are equally likely.
    covariance = (torch.eye(2) - torch.outer(exact, exact)) / 10
    assert covariance[0, 1].abs() > 0.01
    assert_close(samples.mean(0), exact, atol=0.01, rtol=0)
    assert_close(samples.T.cov(), covariance, atol=0.003, rtol=0)
