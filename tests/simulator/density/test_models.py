"""`Simulator(noise_model=qml.NoiseModel(...))`, against `qml.add_noise` on default.mixed."""

import copy
import pickle

import pennylane as qml
import pytest
import torch
from pennylane import noise
from torch.testing import assert_close

import qtorch
from qtorch.backends import FallbackWarning, Simulator
from tests.layers.torch_layer.pairs import assert_agree, pair, rows, with_gradients


def damped(op, **metadata):
    for wire in op.wires:
        qml.AmplitudeDamping(metadata["gamma"], wire)


def before_and_after(op, **_):
    qml.PhaseFlip(0.1, op.wires[0])
    qml.apply(op)
    qml.BitFlip(0.05, op.wires[-1])


def turned_too_far(op, **_):
    qml.RX(0.1 * op.data[0], op.wires)


def misread(measurement, **_):
    for wire in measurement.wires:
        qml.GeneralizedAmplitudeDamping(0.2, 0.3, wire)


EVERY_GATE = qml.BooleanFn(lambda op: True)
MODELS = {
    "by gate and wire": qml.NoiseModel(
        {
            noise.op_eq(qml.Rot) & noise.wires_in([0, 1]): noise.partial_wires(
                qml.PhaseDamping, 0.2
            ),
            noise.op_in([qml.CNOT, qml.RX]): damped,
        },
        gamma=0.1,
    ),
    "around a gate": qml.NoiseModel(
        {EVERY_GATE: before_and_after, noise.op_eq("CNOT"): damped}, gamma=0.3
    ),
    "coherent": qml.NoiseModel({noise.op_eq(qml.RX): turned_too_far}),
    "readout": qml.NoiseModel({}, {noise.meas_eq(qml.expval) | noise.meas_eq(qml.var): misread}),
    "coherent readout": qml.NoiseModel({}, {noise.wires_in([0]): noise.partial_wires(qml.RY, 0.4)}),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def circuit(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.adjoint(qml.S(1))
    words = [qml.Z(0), qml.Z(0) @ qml.Z(1), qml.X(0), qml.Y(1) @ qml.X(2)]
    return [qml.var(qml.X(1)), *map(qml.expval, words)]


def noisy_pair(model, function=circuit, shots=None):
    ours, theirs = pair(function, {"weights": (1, 3, 3)}, "default.mixed", 3)
    ours.backend = Simulator(shots, seed=0, noise_model=model)
    theirs.qnode = qml.add_noise(theirs.qnode, model)
    return ours, theirs


def through_add_noise(layer, model, x):
    """A paper's layer, with each copy of its circuit on default.mixed."""
    each = layer.quantum_circuit
    qnode = qml.add_noise(qml.QNode(lambda x, w: each(x, w), qml.device("default.mixed")), model)
    inputs, weights = layer.before(x)
    copies = zip(inputs.unbind(1), weights, strict=True)
    return layer.after(torch.stack([torch.stack(list(qnode(*own)), -1) for own in copies], 1))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_applied_as_add_noise_applies_it(name):
    assert_agree(*noisy_pair(MODELS[name]), rows(2, 3))


LAYERS = {
    "Fourier": lambda: qtorch.FourierQNN(2, 2, groups=2, depth=1),
    "activation": lambda: qtorch.QSPActivation(2, degree=2),
    "KAN layer": lambda: qtorch.QSPKANLayer(2, 1, degree=2),
    "coherent KAN": lambda: qtorch.QSPKAN([2, 1, 1], degree=1, coherent=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_papers_layers_take_no_shortcut_past_the_noise(name):
    model = qml.NoiseModel({EVERY_GATE: damped}, {EVERY_GATE: misread}, gamma=0.01)
    layer, x = LAYERS[name]().double(), rows(3, 2)
    clean, tensors = layer(x), [x, *(each for each in layer.parameters() if each.requires_grad)]
    expected = with_gradients(through_add_noise(layer, model, x), tensors)
    qtorch.set_backend(layer, Simulator(noise_model=model))
    assert_close(with_gradients(layer(x), tensors), expected, atol=1e-9, rtol=0)
    assert_close(torch.func.vmap(layer)(x), expected[0])
    assert (expected[0] - clean).abs().max() > 1e-3


def test_an_ansatz_may_hold_channels():
    def ansatz(weights, wires):
        qml.BasicEntanglerLayers(weights, wires)
        qml.AmplitudeDamping(0.3, wires[0])

    ansatz.shape = qml.BasicEntanglerLayers.shape
    layer, x = qtorch.FourierQNN(1, ansatz=ansatz).double(), rows(4, 1)
    assert_close(layer(x), layer.torch_layer("default.mixed")(x))


def test_changes_to_a_model_or_a_backend_are_followed():
    gamma = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    model = qml.NoiseModel({EVERY_GATE: damped}, gamma=gamma)
    (ours, theirs), x = noisy_pair(model), rows(2, 3)
    assert_agree(ours, theirs, x, outer=[gamma])
    model.metadata["gamma"] = 0.4
    assert_agree(ours, theirs, x)
    model.meas_map[EVERY_GATE] = misread
    assert_agree(ours, theirs, x)
    noisy, theirs.qnode = ours.backend, ours.qnode
    for backend in (Simulator(), Simulator(noise_model=qml.NoiseModel({}))):
        ours.backend = backend
        assert_agree(ours, theirs, x)
    ours.backend = noisy
    assert (ours(x) - theirs(x)).abs().max() > 0.01


def test_shots_scatter_about_the_noisy_mean():
    def z(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return [qml.expval(qml.Z(0)), qml.expval(qml.X(1))]

    (ours, theirs), x = noisy_pair(MODELS["by gate and wire"], z, shots=50), rows(1, 3)
    drawn, exact = ours(x.expand(4000, 3)), theirs(x)
    assert_close(drawn.mean(0), exact[0], atol=0.01, rtol=0)
    assert_close(drawn.var(0), (1 - exact[0] ** 2) / 50, atol=0, rtol=0.1)
    measured = with_gradients(drawn.mean(0, keepdim=True), [x])[1]
    assert_close(measured, with_gradients(exact, [x])[1], atol=0.02, rtol=0)


def test_what_falls_back_on_pennylane_keeps_its_noise():
    def purity(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        qml.QubitUnitary(0.999 * torch.eye(2).double(), 0)  # The engine has only unitary gates.
        return qml.purity(range(3))

    (ours, theirs), x = noisy_pair(MODELS["by gate and wire"], purity), rows(2, 3)
    with pytest.warns(FallbackWarning):
        assert_close(ours(x), theirs(x))
    assert ours(x).max() < 0.9


def test_copies_keep_the_noise_or_refuse_to_run():
    x, picklable = torch.rand(4, 1), qml.NoiseModel({noise.op_eq("CNOT"): damped}, gamma=0.2)
    for model in (picklable, "Garnet"):
        layer = qtorch.FourierQNN(1, backend=Simulator(noise_model=model))
        assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x))
        assert_close(copy.deepcopy(layer)(x), layer(x))
    layer.backend = Simulator(noise_model=MODELS["by gate and wire"])
    assert_close(copy.deepcopy(layer)(x), layer(x))
    with pytest.warns(UserWarning, match="saved without its noise model"):
        loaded = pickle.loads(pickle.dumps(layer))
    with pytest.raises(RuntimeError, match="saved without its noise model"):
        loaded(x)
    qtorch.set_backend(loaded, layer.backend)
    assert_close(loaded(x), layer(x))


@pytest.mark.slow
@pytest.mark.parametrize("model", [MODELS["by gate and wire"], "Garnet"])
def test_compiled_and_exported_layers_keep_their_noise(model):
    users = qtorch.TorchLayer(
        qml.QNode(circuit, qml.device("default.qubit")), {"weights": (1, 3, 3)}
    )
    for layer in (
        users,
        qtorch.FourierQNN(3, repeats=1, depth=1),
        qtorch.QSPActivation(3, degree=2),
    ):
        layer.backend, x = Simulator(noise_model=model), torch.rand(4, 3)
        assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))
        assert_close(torch.compile(layer, backend="eager")(x), layer(x))


@pytest.mark.parametrize("given", [0.1, {EVERY_GATE: damped}, "Granite"])
def test_other_noise_models_are_refused(given):
    with pytest.raises((TypeError, ValueError), match="Garnet"):
        Simulator(noise_model=given)
