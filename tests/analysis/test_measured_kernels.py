"""On a backend with shots or noise, a kernel's overlaps are measured there."""

import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

import qtorch
from qtorch.analysis import kernel
from qtorch.backends import BudgetExceeded, Emulator, PennyLane, Simulator
from tests.accelerators.models import damped, layer


def reuploading(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.IQPEmbedding(inputs, range(3))
    return qml.expval(qml.Z(0))


def by_row(inputs, weights):
    for wire in range(3):
        qml.RY(inputs[wire] * weights[0, 0, wire], wire)
    return qml.probs()


def amplitudes(inputs, weights):
    qml.AmplitudeEmbedding(inputs, range(2), pad_with=0.3)
    qml.RY(weights[0, 0, 0], 0)
    return qml.probs()


LAYERS = {
    "reuploading": lambda: layer(reuploading),
    "by row": lambda: layer(by_row),
    "amplitudes": lambda: layer(amplitudes),
    "channel": lambda: layer(damped, "default.mixed"),
    "groups": lambda: qtorch.FourierQNN(3, 3, groups=3, repeats=2, layout="sequential"),
    "scales": lambda: qtorch.FourierQNN(3, repeats=1, trainable_scales=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_many_shots_give_the_exact_kernel_and_its_gradients(name):
    model, x = LAYERS[name](), torch.rand(4, 3) + 0.1

    def results():
        matrices = kernel(model, x), kernel(model, x[:2], x)
        return matrices, torch.autograd.grad(matrices[0].sum(), list(model.parameters()))

    exact = results()
    with qtorch.use_backend(model, Simulator(10**12)):
        assert_close(results(), exact, atol=1e-4, rtol=0)
    with qtorch.use_backend(model, Simulator(10)):
        first, second = kernel(model, x, x), kernel(model, x)
    assert torch.equal(first, first.T)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("backend", [None, PennyLane("default.qubit", shots=7)])
def test_a_qnodes_shots_and_pennylanes_count_too(backend):
    qnode = qml.QNode(reuploading, qml.device("default.qubit"), shots=7)
    model = qtorch.TorchLayer(qnode, {"weights": (1, 3, 3)}, backend=backend)
    counts = torch.from_numpy(7 * kernel(model, torch.rand(5, 3).numpy()))
    assert_close(counts, counts.round())


@torch.no_grad()
def test_the_emulator_scatters_around_the_noisy_simulator():
    model, x = layer(reuploading), torch.rand(4, 3)
    exact = kernel(model, x)
    with qtorch.use_backend(model, Simulator(noise_model="Forte-1")):
        mean = kernel(model, x)
    with qtorch.use_backend(model, Emulator("Forte-1", shots=5000)):
        assert_close(kernel(model, x), mean, atol=0.03, rtol=0)
    assert (exact - mean).diagonal().min() > 0.03


@torch.no_grad()
def test_a_kernel_over_the_cap_spends_nothing():
    model, x = LAYERS["groups"](), torch.rand(4, 3)
    model.backend = free = Emulator("Garnet")
    kernel(model, x)
    model.backend = capped = Emulator("Garnet", max_cost=free.spent.dollars - 0.01)
    with pytest.raises(BudgetExceeded):
        kernel(model, x)
    assert capped.spent.dollars == 0
