"""What PennyLane's layer lets users do, beyond calling it on real rows."""

import copy

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.layers.torch_layer.pairs import pair, route, rows

pytestmark = pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")


def rotation(inputs, weight):
    qml.RY(inputs[..., 0] + weight, 0)
    return qml.expval(qml.Z(0))


def entropy(inputs, weight):
    qml.RY(inputs[..., 0] + weight, 0), qml.CNOT([0, 1])
    return qml.vn_entropy(0)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("shape", [(4,), (3, 4), (4, 4), (2, 3, 4)])
@pytest.mark.parametrize("measure", [lambda: qml.expval(qml.Z(1)), lambda: qml.purity(0)])
def test_complex_inputs_are_states(shape, measure):
    def circuit(inputs, weights):
        qml.StatePrep(inputs, [0, 1], normalize=True)
        qml.StronglyEntanglingLayers(weights.real, [0, 1])
        return measure()

    x, found = torch.randn(shape, dtype=torch.complex128, requires_grad=True), []
    for layer in pair(circuit, {"weights": (1, 2, 3)}):
        y = layer(x)
        found.append((y, *torch.autograd.grad(y.real.sum(), [x, layer.weights])))
    assert_close(*found)


def test_complex_inputs_reach_states_the_metric_and_hardware():
    def circuit(inputs, weight):
        qml.StatePrep(inputs, 0), qml.RZ(weight, 0)
        return qml.expval(qml.Z(0))

    layer = qtorch.TorchLayer(qml.QNode(circuit, qml.device("default.qubit")), {"weight": ()})
    x = torch.tensor([[0.6, 0.8j], [1j, 0]])
    z = torch.tensor([0.36 - 0.64, 1])
    assert_close(layer(x), z.to(torch.complex64))
    assert layer(x[:0]).shape == (0,)
    assert_close(qtorch.analysis.kernel(layer, x), torch.tensor([[1, 0.36], [0.36, 1]]))
    assert_close(qtorch.analysis.metric_tensor(layer, x).flatten(), (1 - z**2) / 4)
    layer.backend = qtorch.backends.Emulator("Garnet", shots=4000, seed=0)
    assert_close(layer(x).real, z, atol=0.1, rtol=0)


def test_a_plain_tensor_in_qnode_weights_is_used_and_the_parameter_kept():
    x = rows(3, 1)
    for layer in pair(rotation, {"weight": ()}):
        parameter, before = layer.weight, layer(x)
        layer.qnode_weights["weight"] = 2 * parameter
        assert_close(layer(x), torch.cos(x[:, 0] + 2 * parameter))
        [slope] = torch.autograd.grad(layer(x).sum(), parameter)
        assert_close(slope, -2 * torch.sin(x[:, 0] + 2 * parameter).sum())
        assert list(layer.parameters()) == [parameter]
        layer.qnode_weights = {"weight": torch.tensor(0.25)}
        assert_close(copy.deepcopy(layer)(x), torch.cos(x[:, 0] + 0.25))
        layer.qnode_weights["weight"] = parameter
        assert_close(layer(x), before)


@pytest.mark.parametrize(
    ("device", "method"), [("default.qubit", "finite-diff"), ("lightning.qubit", "adjoint")]
)
def test_a_fallback_builds_a_graph_and_refuses_only_the_second_derivative(device, method):
    layer, _ = pair(rotation, {"weight": ()}, device, 1, diff_method=method)
    x = rows(1)
    with qml.Tracker(layer.qnode.device):
        (slope,) = torch.autograd.grad(layer(x), x, create_graph=True)
        assert route(layer) == "pennylane"
    assert_close(slope, -torch.sin(x + layer.weight), atol=1e-5, rtol=0)
    for leaf in (x, layer.weight):
        with pytest.raises(RuntimeError, match="wrong second derivatives"):
            torch.autograd.grad(slope, leaf, retain_graph=True)


def test_pennylanes_name_may_stand_for_our_class(monkeypatch):
    ours, theirs = pair(entropy, {"weight": ()})
    monkeypatch.setattr(qml.qnn, "TorchLayer", qtorch.TorchLayer)
    x, fourier = rows(3, 1), qtorch.FourierQNN(1).double()
    assert_close(ours(x), theirs(x))
    assert_close(fourier.torch_layer()(x), fourier(x))
    assert isinstance(qtorch.accelerate(theirs), qtorch.TorchLayer)


RESULTS = {
    "tuple": lambda z, x, y, i: (z(), x()),
    "tuple of one": lambda z, x, y, i: (z(),),
    "list": lambda z, x, y, i: [z(), x()],
    "tuple of lists": lambda z, x, y, i: ([z(), x()], [y(), i()]),
}


@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 3, 1)])
@pytest.mark.parametrize("name", RESULTS)
def test_results_have_the_installed_pennylanes_shape(name, shape):
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0], 0)
        qml.RZ(weight, 0)
        means = [lambda kind=kind: qml.expval(kind(0)) for kind in (qml.Z, qml.X, qml.Y, qml.I)]
        return RESULTS[name](*means)

    ours, theirs = pair(circuit, {"weight": ()})
    x = rows(*shape)
    assert_close(ours(x), theirs(x))
    assert route(ours) == "traced"


def test_a_state_of_complex_inputs_keeps_its_imaginary_part():
    def circuit(inputs):
        qml.StatePrep(inputs, 0)
        return qml.state()

    states = torch.tensor([[0.6, 0.8j]])
    assert_close(pair(circuit, {})[0](states), states)


def test_the_outputs_of_a_recorded_call_may_be_changed_in_place():
    def circuit(inputs, weight):
        return [rotation(torch.from_numpy(inputs.detach().numpy()), weight)]

    ours, theirs = pair(circuit, {"weight": ()})
    x = rows(4, 1)
    for layer in (ours, theirs):
        layer(x).relu_().sum().backward()
    assert route(ours) == "recorded"
    assert_close(ours.weight.grad, theirs.weight.grad)
