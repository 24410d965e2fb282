"""Users' circuits with shots, on other devices and on the emulator."""

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch.backends import IonQEmulator, PennyLane, Simulator
from tests.hardware.exact import Exact
from tests.layers.torch_layer.pairs import assert_agree, pair, rows, with_gradients

SHAPES = {"weights": (1, 2, 3)}


class Plain(qtorch.backends.Backend):
    """A backend of a user's own, which knows only `run`."""

    def run(self, circuit, inputs, weights):
        return Simulator().run(circuit, inputs, weights)


def circuit(inputs, weights):
    qml.AngleEmbedding(torch.tanh(inputs), ["a", "b"], rotation="Y")
    qml.StronglyEntanglingLayers(weights, ["a", "b"])
    qml.CRX(0.4, ["b", "a"])
    return [
        qml.expval(qml.Z("a")),
        qml.probs("a"),
        qml.expval(qml.X("a") @ qml.Y("b")),
        qml.var(qml.Z("b")),
    ]


@pytest.mark.parametrize("own", [True, False])
def test_shots_have_the_right_mean_and_spread(own):
    exact = pair(circuit, SHAPES)[0]
    sampled = pair(circuit, SHAPES, **({"shots": 50} if own else {}))[0]
    sampled.backend = None if own else Simulator(shots=50)
    sampled.load_state_dict(exact.state_dict())
    x = rows(2).detach()
    mean, samples = exact(x), sampled(x.expand(20_000, 2))
    assert_close(samples.mean(0)[:4], mean[:4], atol=4e-3, rtol=0)
    assert_close(samples.mean(0)[4], mean[4] * 49 / 50, atol=4e-3, rtol=0)
    assert_close(50 * samples.var(0)[[0, 3]], 1 - mean[[0, 3]] ** 2, atol=0.04, rtol=0)
    assert_close(samples[:, 0], samples[:, 1] - samples[:, 2])  # They come from the same shots.
    found = torch.autograd.grad(samples.mean(0)[3], sampled.weights)
    assert_close(found, torch.autograd.grad(mean[3], exact.weights), atol=4e-3, rtol=0)


def test_shots_that_are_set_later_take_effect():
    ours, x = pair(circuit, SHAPES)[0], rows(4, 2)
    exact = [ours(x) for _ in range(3)][-1]
    with qtorch.use_backend(ours, Simulator(shots=10)):
        assert not torch.allclose(ours(x), exact)
    assert torch.equal(ours(x), exact)
    ours.qnode = qml.set_shots(ours.qnode, 10)
    assert not torch.allclose(ours(x), exact)


@pytest.mark.parametrize(
    "backend",
    [
        lambda: "lightning.qubit",
        lambda: PennyLane("default.qubit", diff_method="parameter-shift"),
        Exact,
        Plain,
    ],
)
def test_other_backends_give_the_same_values_and_gradients(backend):
    (ours, theirs), x = pair(circuit, SHAPES), rows(3, 2)
    ours.backend = backend()
    expected = with_gradients(theirs(x), [x, theirs.weights])
    for _ in range(2):
        assert_close(with_gradients(ours(x), [x, ours.weights]), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("layer_class", [qtorch.TorchLayer, qml.qnn.TorchLayer])
@pytest.mark.parametrize("backward", [False, True])
def test_the_estimate_is_the_bill(layer_class, backward):
    model = nn.Sequential(layer_class(qml.QNode(circuit, qml.device("default.qubit")), SHAPES))
    x, emulator = torch.rand(4, 2), IonQEmulator(seed=0)
    exact = model(x)
    estimate = qtorch.estimate_cost(model, x, emulator, backward=backward)
    assert type(model[0]) is layer_class
    with qtorch.use_backend(model, emulator):
        y = model(x)
        y.sum().backward() if backward else None
    assert type(model[0]) is layer_class
    assert torch.equal(model(x), exact)
    assert emulator.spent == estimate
    assert 1e-3 < (y - exact).abs().max() < 0.3


def test_rows_that_are_recorded_one_by_one_share_their_tasks():
    def by_row(inputs, weights):
        qml.RX(inputs[0].item() * weights, 0)
        return qml.expval(qml.Z(0))

    ours = pair(by_row, {"weights": ()})[0]
    assert qtorch.estimate_cost(ours, rows(20, 1), IonQEmulator()).tasks == 1


def test_a_subclass_of_pennylanes_layer_is_not_skipped():
    class Own(qml.qnn.TorchLayer):
        pass

    model = nn.Sequential(qtorch.FourierQNN(2, 2), Own(pair(circuit, SHAPES)[0].qnode, SHAPES))
    with pytest.raises(TypeError, match="Own is a subclass"):
        qtorch.set_backend(model, Simulator(shots=10))
    assert model[0].backend.shots is None


@pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")
def test_shots_reach_a_circuit_that_falls_back():
    def noisy(inputs, weights):
        qml.RX(inputs[..., 0] * weights, 0)
        qml.QubitUnitary(qml.SpecialUnitary.compute_matrix(weights * torch.ones(3), 1), 0)
        return qml.expval(qml.Z(0))

    ours = pair(noisy, {"weights": ()}, "default.mixed", 1)[0]
    qtorch.set_backend(ours, Simulator(shots=4))
    assert set(ours(rows(30, 1)).tolist()) <= {-1, -0.5, 0, 0.5, 1}


@pytest.mark.parametrize("wires", [None, [1, 0, 2]])
@pytest.mark.parametrize("device", ["default.qubit", "default.mixed", "reference.qubit"])
def test_probabilities_of_all_wires_are_in_the_devices_order(device, wires):
    def shuffled(inputs, weights):
        qml.AngleEmbedding(inputs, [2, 0, 1])
        qml.CRY(weights, [2, 1])
        return qml.probs()

    route = "pennylane" if (device, wires) == ("reference.qubit", None) else "traced"
    assert_agree(*pair(shuffled, {"weights": ()}, device, wires), rows(3), route)


def test_a_device_by_name_has_room_for_a_wire_that_is_measured_and_reused():
    def reusing(inputs, weights):
        qml.RX(inputs[..., 0], 0)
        qml.cond(qml.measure(0, reset=True), qml.RY)(weights, 0)
        return qml.expval(qml.Z(0))

    ours, x = pair(reusing, {"weights": ()}, wires=1)[0], rows(3, 1)
    expected = (x[:, 0] / 2).cos() ** 2 + (x[:, 0] / 2).sin() ** 2 * ours.weights.cos()
    assert_close(ours(x), expected)
    qtorch.set_backend(ours, "default.mixed")
    assert_close(ours(x), expected)


@pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")
@pytest.mark.parametrize(
    ("device", "settings", "is_right"),
    [
        ("default.qubit", {}, True),
        ("default.mixed", {}, True),
        ("default.qubit", {"diff_method": "parameter-shift", "max_diff": 2}, True),
        ("default.qubit", {"diff_method": "parameter-shift"}, False),
        ("default.qubit", {"diff_method": "finite-diff"}, False),
        ("default.qubit", {"diff_method": "adjoint"}, False),
        ("lightning.qubit", {"max_diff": 2}, False),
    ],
)
def test_a_fallbacks_second_derivative_is_right_or_refused(device, settings, is_right):
    def circuit(inputs, weight):
        qml.RY(inputs[0] * weight, 0)
        return qml.expval(qml.Z(0))

    layer, _ = pair(circuit, {"weight": ()}, device, 1, **settings)
    x = rows(1)
    with qml.Tracker(layer.qnode.device):  # This sends any circuit through PennyLane.
        layer(x).backward()
        (slope,) = torch.autograd.grad(layer(x), x, create_graph=True)
        if not is_right:
            with pytest.raises(RuntimeError, match="wrong second derivatives"):
                torch.autograd.grad(slope, layer.weight)
            return
        (found,) = torch.autograd.grad(slope, layer.weight)
    angle = x[0] * layer.weight
    torch.testing.assert_close(found, -angle.sin() - angle * angle.cos())
