"""What PennyLane's layer offers besides its values, and what runs through PennyLane."""

import copy
import io
import pickle
import warnings

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch.backends import FallbackWarning
from tests.layers.torch_layer.pairs import assert_agree, pair, rows, with_gradients

SHAPES = {"weights": (2, 2, 3), "gain": 2, "shift": 1, "unused": ()}


def circuit(inputs, weights, gain, shift, unused):
    qml.AngleEmbedding(inputs * gain + shift, range(2))
    qml.StronglyEntanglingLayers(weights, range(2))
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1))]


def qnode(device="default.qubit", **settings):
    return qml.QNode(circuit, qml.device(device, wires=2), **settings)


@pytest.mark.parametrize(
    "init_method",
    [None, nn.init.normal_, dict.fromkeys(SHAPES, nn.init.uniform_) | {"gain": torch.ones(2)}],
)
def test_the_same_seed_gives_the_same_layer(init_method):
    layers, after = [], []
    for layer_class in (qtorch.TorchLayer, qml.qnn.TorchLayer):
        torch.manual_seed(3)
        layers.append(layer_class(qnode(), SHAPES, init_method))
        layers[-1](torch.rand(3, 2)).sum().backward()
        after.append(torch.rand(()))
    ours, theirs = layers
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert_close(dict(ours.qnode_weights), theirs.qnode_weights)
    assert ours.unused.grad is theirs.unused.grad is None
    assert after[0] == after[1]
    assert (repr(ours), ours.input_arg, ours.interface) == (repr(theirs), "inputs", "auto")
    assert ours.device is ours.qnode.device


def test_it_can_be_drawn_and_counted():
    (ours, theirs), x = pair(circuit, SHAPES), rows(2)
    assert qml.draw(ours)(x) == qml.draw(theirs)(x)
    assert qml.specs(ours)(x).resources == qml.specs(theirs)(x).resources


def test_writing_to_qnode_weights_sets_the_parameter():
    ours = qtorch.TorchLayer(qnode(), SHAPES)
    ours.qnode_weights["gain"] = gain = nn.Parameter(torch.zeros(2))
    assert ours.gain is gain
    assert_close(ours(torch.rand(2)), ours(torch.rand(2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_outputs_have_the_dtype_of_the_inputs(dtype):
    ours, x = qtorch.TorchLayer(qnode(), SHAPES), torch.rand(3, 2).to(dtype)
    for _ in range(3):
        assert_close(ours(x), copy.deepcopy(ours).double()(x.double()).to(dtype))


def test_accelerate_keeps_the_optimiser_and_the_hooks():
    def build():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 2), qml.qnn.TorchLayer(qnode(), SHAPES)).double()
        model[1].register_forward_hook(lambda module, inputs, output: 2 * output)
        return model, torch.optim.Adam(model.parameters(), lr=0.1)

    x, results = rows(4, 3), []
    for accelerated in (True, False):
        model, optimizer = build()
        for step in range(5):
            if step == 1 and accelerated:
                assert qtorch.accelerate(model) is model
                assert type(model[1]) is qtorch.TorchLayer
                copy.deepcopy(model)
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
        results.append(model.state_dict())
    assert_close(*results, atol=1e-8, rtol=0)


def test_accelerate_says_what_it_leaves():
    class Own(qml.qnn.TorchLayer):
        pass

    with pytest.warns(UserWarning, match="Derive it from qtorch.TorchLayer"):
        assert type(qtorch.accelerate(Own(qnode(), SHAPES))) is Own


@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed", "reference.qubit"])
def test_exact_local_simulators_run_on_the_engine(device):
    ours, theirs = pair(circuit, SHAPES, device, 2)[0], pair(circuit, SHAPES)[1]
    theirs.load_state_dict(ours.state_dict())
    assert_agree(ours, theirs, rows(3, 2))


def with_gate(gate, measure=lambda: qml.expval(qml.Z(0))):
    def function(inputs, weights):
        qml.RX(inputs[..., 0], 0)
        qml.CRY(weights[0], [0, 1])
        gate(weights)
        return measure()

    return function


def noisy_device():
    return qml.noise.insert(qml.device("default.mixed", wires=2), qml.AmplitudeDamping, 0.2)


PLAIN = with_gate(lambda w: None)
FALLBACKS = {
    "no exact local": lambda: pair(PLAIN, SIZE, noisy_device()),
    "trainable": lambda: pair(
        with_gate(lambda w: qml.QubitUnitary(qml.SpecialUnitary.compute_matrix(w, 1), 0)), SIZE
    ),
    "postselects": lambda: pair(with_gate(lambda w: qml.measure(1, postselect=0)), SIZE),
    "mid-circuit": lambda: pair(with_gate(lambda w: qml.measure(1), lambda: qml.purity(0)), SIZE),
    "finite-diff": lambda: pair(PLAIN, SIZE, diff_method="finite-diff"),
}
SIZE = {"weights": 3}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_a_fallback_is_exact_and_says_once_why(reason):
    ours, theirs = FALLBACKS[reason]()
    x = rows(3, 1).detach()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [with_gradients(ours(x), [ours.weights]) for _ in range(2)]
    assert_close(found, [with_gradients(theirs(x), [theirs.weights])] * 2, atol=1e-9, rtol=0)
    (warning,) = (each for each in said if each.category is FallbackWarning)
    assert reason in str(warning.message)
    assert reason in repr(ours)


def test_a_transform_that_adds_noise_is_kept():
    ours, theirs = pair(PLAIN, SIZE, "default.mixed", 2)
    ours(rows(3, 1))
    ours.qnode = theirs.qnode = qml.noise.insert(ours.qnode, qml.BitFlip, 0.2, "end")
    assert_agree(ours, theirs, rows(3, 1), "pennylane")


@pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")
def test_mistakes_get_pennylanes_errors():
    with pytest.raises(qml.exceptions.WireError):
        pair(with_gate(lambda w: qml.X(5)), SIZE, wires=2)[0](rows(3, 1))
    with pytest.raises(RuntimeError, match="size of tensor"):
        pair(circuit, SHAPES)[0](rows(4, 3))


def test_too_wide_a_circuit_is_refused_at_once():
    def wide(inputs, weights):
        qml.BasicEntanglerLayers(weights, range(40))
        return [qml.expval(qml.Z(wire)) for wire in range(40)]

    with pytest.raises(ValueError, match="needs 40 qubits"):
        pair(wide, {"weights": (1, 40)})[0](rows(1))


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_copies_and_pickles_compute_the_same(device):
    ours, x = qtorch.TorchLayer(qnode(device), SHAPES), torch.rand(3, 2)
    expected = ours(x)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_close(twin(x), expected)
        assert twin.qnode_weights["gain"] is twin.gain is not ours.gain


class Remote(qml.devices.DefaultQubit):
    def __init__(self):
        super().__init__(wires=2)
        self.api_key = "a secret key"


@pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")
@pytest.mark.parametrize("device", [noisy_device, Remote])
@pytest.mark.parametrize(
    "make",
    [
        lambda device: qtorch.FourierQNN(2, repeats=1, backend=device),
        lambda device: qtorch.TorchLayer(qml.QNode(circuit, device), SHAPES),
    ],
)
def test_a_file_neither_holds_a_key_nor_drops_noise_in_silence(make, device):
    layer, x = make(device()), torch.rand(3, 2)
    expected = layer(x)
    assert_close(copy.deepcopy(layer)(x), expected)
    if device is noisy_device:
        assert_close(pickle.loads(pickle.dumps(layer))(x), expected)
        return
    with pytest.warns(UserWarning, match="saved without its device"):
        torch.save(layer, file := io.BytesIO())
    assert b"secret" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    with pytest.raises(RuntimeError, match="saved without its device"):
        loaded(x)
    qtorch.set_backend(loaded, device())
    assert_close(loaded(x), expected)


def test_a_compiled_layer_follows_what_its_circuit_reads():
    settings, gain = {"depth": 1}, nn.Parameter(torch.rand(()).double())

    def function(inputs, weights):
        for _ in range(settings["depth"]):
            qml.RX(inputs[..., 0] * gain + weights[0], 0)
        return qml.expval(qml.Z(0))

    if torch.__version__ < "2.13":
        pytest.skip("compilation is supported from torch 2.13")
    torch.compiler.reset()
    (ours, theirs), x = pair(function, SIZE), rows(3, 1)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for settings["depth"] in (1, 2, 2, 1):
        gain.data += 1
        found = with_gradients(compiled(x), [x, gain, ours.weights])
        assert_close(found, with_gradients(theirs(x), [x, gain, theirs.weights]))


def test_a_circuit_without_a_trace_runs_outside_the_compiled_graph():
    torch.compiler.reset()
    ours, theirs = pair(with_gate(lambda w: qml.RY(w[1].item(), 0)), SIZE)
    x = rows(3, 1)
    assert_close(torch.compile(ours, backend="aot_eager")(x), theirs(x))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="export is supported from torch 2.13")
def test_export_says_when_a_circuit_has_no_trace_for_every_batch():
    def untraceable(inputs, weights):
        qml.RX(inputs.logcumsumexp(-1)[..., 1] * weights, 0)
        return qml.expval(qml.Z(0))

    (ours, theirs), x = pair(untraceable, {"weights": ()}), rows(3, 2).detach()
    with pytest.raises(RuntimeError, match="cannot be exported with dynamic shapes"):
        torch.export.export(ours, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(torch.export.export(ours, (x,)).module()(2 * x), theirs(2 * x))
