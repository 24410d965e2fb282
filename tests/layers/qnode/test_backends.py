"""Backends, estimates and analyses reach the QNodes that a model holds or calls."""

import copy
from functools import partial

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch import analysis
from qtorch.backends import Emulator, Simulator

pytestmark = pytest.mark.filterwarnings("error")
X = torch.rand(4, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
FLIP = 0.1
NOISY = Simulator(
    noise_model=qml.NoiseModel(
        {qml.noise.op_eq(qml.RY): qml.noise.partial_wires(qml.BitFlip, FLIP)}
    )
)


def circuit(x, theta):
    qml.RY(x[..., 0] * theta, 0)
    return qml.expval(qml.Z(0))


DEVICE = qml.device("default.qubit", wires=1)
OURS, THEIRS = qtorch.QNode(circuit, DEVICE), qml.QNode(circuit, DEVICE)


class Model(nn.Module):
    def __init__(self, **held):
        super().__init__()
        self.theta = nn.Parameter(torch.tensor(0.7, dtype=torch.float64))
        vars(self).update(held)

    def exact(self):
        return torch.cos(X[:, 0] * self.theta)


class Holds(Model):
    def forward(self, x):
        return self.qnode(x, self.theta)


class HoldsInList(Model):
    def forward(self, x):
        return self.qnodes["all"][0](x, self.theta)


class CallsGlobal(Model):
    def forward(self, x):
        return OURS(x, self.theta)


class MakesItsOwn(Model):
    def forward(self, x):
        return qtorch.QNode(circuit, DEVICE)(x, self.theta)


class CallsPlainGlobal(Model):
    def forward(self, x):
        return THEIRS(x, self.theta)


MODELS = {
    "holds ours": lambda: Holds(qnode=qtorch.QNode(circuit, DEVICE)),
    "holds PennyLane's": lambda: Holds(qnode=qml.QNode(circuit, DEVICE)),
    "holds one in a list": lambda: HoldsInList(qnodes={"all": [qml.QNode(circuit, DEVICE)]}),
    "calls a global one": CallsGlobal,
    "makes one in forward": MakesItsOwn,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_block_reaches_the_qnode_and_then_leaves_it(kind):
    model = MODELS[kind]()
    assert_close(model(X), model.exact())
    with qtorch.use_backend(nn.Sequential(model), NOISY):
        for _ in range(2):
            assert_close(model(X), (1 - 2 * FLIP) * model.exact())
        with qtorch.use_backend(model, None):
            assert_close(model(X), model.exact())
        assert_close(model.forward(X), (1 - 2 * FLIP) * model.exact())
    assert_close(model(X), model.exact())


@pytest.mark.parametrize("kind", MODELS)
def test_the_estimate_is_the_emulators_bill(kind):
    model, emulator = MODELS[kind](), Emulator("Garnet")
    estimate = qtorch.estimate_cost(model, X, emulator, backward=True)
    assert emulator.spent.tasks == 0
    with qtorch.use_backend(model, emulator):
        model(X).sum().backward()
    assert estimate == emulator.spent
    assert estimate.tasks > 0


def test_models_that_share_a_global_qnode_keep_their_own_backends():
    noisy, exact = CallsGlobal(), CallsGlobal()
    qtorch.set_backend(noisy, NOISY)
    assert_close(noisy(X), (1 - 2 * FLIP) * noisy.exact())
    assert_close(exact(X), exact.exact())
    assert_close(OURS(X, exact.theta), exact.exact())


@pytest.mark.parametrize("kind", MODELS)
def test_a_deep_copy_keeps_a_lasting_backend(kind):
    model = MODELS[kind]()
    qtorch.set_backend(model, NOISY)
    assert_close(copy.deepcopy(model)(X), (1 - 2 * FLIP) * model.exact())


def test_a_block_gives_back_pennylanes_own_qnode():
    qnode = qml.QNode(circuit, DEVICE)
    before = dict(vars(qnode))
    with qtorch.use_backend(qnode, NOISY):
        assert_close(qnode(X, 0.0), torch.full((4,), 1 - 2 * FLIP, dtype=torch.float64))
    assert type(qnode) is qml.QNode
    assert vars(qnode).keys() == before.keys()


def test_accelerate_converts_held_qnodes_in_place():
    model = MODELS["holds one in a list"]()
    [qnode] = model.qnodes["all"]
    assert_close(qtorch.accelerate(model)(X), model.exact())
    assert type(qnode) is qtorch.QNode


@pytest.mark.parametrize("backend", [NOISY, Simulator(shots=10), Emulator("Garnet")], ids=repr)
def test_a_backend_that_reaches_no_circuit_says_so(backend):
    with pytest.warns(UserWarning, match=r"does not hold \(circuit\)"):
        qtorch.set_backend(CallsPlainGlobal(), backend)
    with pytest.warns(UserWarning, match="nothing will run on"):
        qtorch.set_backend(nn.Linear(1, 1), backend)


def test_accelerate_names_the_qnodes_that_it_leaves():
    with pytest.warns(UserWarning, match="stay at PennyLane's speed"):
        qtorch.accelerate(CallsPlainGlobal())
    assert type(THEIRS) is qml.QNode


def test_an_estimate_of_a_bare_qnode_is_that_of_a_model_around_it():
    model, emulator = CallsGlobal(), Emulator("Garnet")
    expected = qtorch.estimate_cost(model, X, emulator, backward=True)
    for qnode in (OURS, THEIRS):
        assert qtorch.estimate_cost(qnode, (X, model.theta), emulator, backward=True) == expected


def test_analyses_take_a_qnode_as_they_take_a_layer():
    def entangled(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.StronglyEntanglingLayers(weights, range(2))
        return qml.expval(qml.Z(0))

    qnode = qtorch.QNode(entangled, qml.device("default.qubit", wires=2))
    layer, x = qtorch.TorchLayer(qnode, {"weights": (2, 2, 3)}), torch.rand(20, 2)
    bound = partial(qnode, weights=layer.weights)
    for analyse in [
        lambda model: analysis.kernel(model, x),
        lambda model: analysis.metric_tensor(model, x),
        lambda model: analysis.expressibility(model, x=x[0]),
        lambda model: analysis.entangling_capability(model, x=x[0]),
        lambda model: analysis.gradient_variance(model, x=x),
        lambda model: analysis.feature_importance(model, x),
        lambda model: analysis.spectrum(model, x=x).frequencies,
    ]:
        assert_close(analyse(bound), analyse(layer))
    with pytest.raises(TypeError, match="only its input may be left open"):
        analysis.kernel(qnode, x)


@pytest.mark.parametrize("kind", MODELS)
def test_analyses_of_a_model_never_use_its_paid_backend(kind):
    model, emulator = MODELS[kind](), Emulator("Garnet")
    expected = analysis.feature_importance(model, X)
    qtorch.set_backend(model, emulator)
    assert_close(analysis.feature_importance(model, X), expected)
    assert emulator.spent.tasks == 0
    model(X)
    assert emulator.spent.tasks > 0
