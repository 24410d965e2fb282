"""A function without a trace goes to its own device where that has far less to do."""

import pennylane as qml
import pytest
import torch
from scipy.stats import unitary_group
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import qtorch
from qtorch.frontend.usage import USAGES
from tests.layers.torch_layer.pairs import route

pytestmark = pytest.mark.filterwarnings("error")


def heavy(inputs, weights):
    qml.QubitUnitary(unitary_group.rvs(16, random_state=int(1000 * inputs[0])), range(4))
    return light(inputs, weights)


def light(inputs, weights):
    qml.RX(float(inputs[0]), 0)
    qml.StronglyEntanglingLayers(weights, range(4))
    return qml.expval(qml.Z(0))


@pytest.fixture(autouse=True)
def _nothing_known_yet():
    USAGES.clear()


def layers(function, device="lightning.qubit", **settings):
    qnode = qml.QNode(function, qml.device(device, wires=4), **settings)
    ours, theirs = (
        kind(qnode, {"weights": (2, 4, 3)}) for kind in (qtorch.TorchLayer, qml.qnn.TorchLayer)
    )
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("device", ["lightning.qubit", "default.qubit"])
@pytest.mark.parametrize(
    ("function", "expected_route"), [(heavy, "pennylane"), (light, "recorded")]
)
def test_every_call_has_pennylanes_results_on_either_route(function, expected_route, device):
    layer, theirs = layers(function, device)
    bare = qtorch.QNode(function, theirs.qnode.device)
    for x in torch.rand(7, 1):
        results = layer(x), bare(x, layer.weights).float(), theirs(x)
        weights = layer.weights, layer.weights, theirs.weights
        *found, expected = zip(results, map(torch.autograd.grad, results, weights), strict=True)
        assert_close(found, [expected] * 2)
    assert route(layer) == route(bare) == expected_route
    assert f" at {__file__}:" in repr(layer)


def test_a_wide_circuit_stays_where_its_arithmetic_is_quick():
    def wide(inputs, weights):
        qml.AngleEmbedding(inputs.repeat(18), range(18))
        qml.StronglyEntanglingLayers(weights, range(18))
        qml.QubitUnitary(unitary_group.rvs(16, random_state=int(1000 * inputs[0])), range(4))
        return qml.expval(qml.Z(0))

    qnode = qtorch.QNode(wide, qml.device("lightning.qubit", wires=18))
    for x in torch.rand(3, 1):
        qnode(x, torch.rand(4, 18, 3, requires_grad=True))
    assert route(qnode) == "recorded"


def test_a_circuit_that_is_too_wide_for_its_device_stays_on_the_engine():
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs.repeat(1100), range(1100))
        return heavy(inputs, weights)

    qnode = qtorch.QNode(circuit, qml.device("default.qubit"))
    for x in torch.rand(3, 1):
        qnode(x, torch.rand(1, 4, 3))
    assert route(qnode) == "recorded"


def test_a_given_state_of_many_wires_is_left_to_pennylane():
    @qtorch.qnode(qml.device("default.qubit"))
    def circuit(amplitudes):
        qml.StatePrep(amplitudes, range(20))
        return qml.expval(qml.X(3))

    with pytest.warns(qtorch.backends.FallbackWarning, match="amplitudes of over 18 wires"):
        assert circuit(torch.full((2**20,), 2.0**-10)).item() == pytest.approx(1)


@pytest.mark.parametrize("settings", [{"diff_method": "parameter-shift"}, {"shots": 10}])
def test_a_device_that_would_shift_parameters_is_not_used(settings):
    layer, _ = layers(heavy, **settings)
    for x in torch.rand(7, 1):
        layer(x)
    assert route(layer) == "recorded"


def test_a_chosen_simulator_keeps_the_call_and_its_second_derivatives():
    (layer, _), (_, exact) = layers(heavy), layers(heavy, "default.qubit")
    exact.load_state_dict(layer.state_dict())
    layer.backend = "simulator"
    for x in torch.rand(7, 1):
        layer(x)

    def second_derivative(each):
        [slopes] = torch.autograd.grad(each(x), each.weights, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), each.weights)

    assert_close(second_derivative(layer), second_derivative(exact))


def test_a_checkpoint_takes_one_route_in_both_passes():
    layer, theirs = layers(heavy)
    for x in torch.rand(6, 1):
        checkpoint(layer, x, use_reentrant=False).backward()
        theirs(x).backward()
    assert_close(layer.weights.grad, theirs.weights.grad)
