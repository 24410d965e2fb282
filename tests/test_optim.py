"""The natural gradient: its step, and its manners as a torch optimiser."""

import copy
import gc
import pickle

import lightning
import pennylane as qml
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import qtorch
from qtorch.analysis import kernel, metric_tensor
from qtorch.optim import NaturalGradient
from tests.analysis.states.reference import hardware_efficient, layer_of, rows


def hybrid():
    return nn.Sequential(nn.Linear(2, 1), qtorch.FourierQNN(1, depth=1), nn.Linear(1, 1)).double()


def vector(module):
    return parameters_to_vector(module.parameters()).detach()


def gradient(module):
    return parameters_to_vector(each.grad for each in module.parameters())


def train(model, optimiser, x, steps=1):
    for _ in range(steps):
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()


@pytest.mark.parametrize("damping", [0, 0.1])
def test_it_takes_pennylanes_steps(damping):
    def circuit(weights, inputs):
        qml.RY(weights[0], 0)
        qml.RX(weights[1] + inputs[..., 0], 1)
        qml.CNOT([0, 1])
        qml.RY(weights[2], 1)
        qml.RZ(weights[3], 0)
        return qml.expval(qml.X(0) @ qml.Z(1))

    layer, x = layer_of(circuit, {"weights": 4}, 2), rows(1).detach()
    qnode = qml.QNode(lambda w: circuit(w, x.numpy()), qml.device("default.qubit", wires=3))
    weights = qml.numpy.array(layer.weights.tolist())
    theirs, ours = qml.QNGOptimizer(0.05, None, damping), NaturalGradient(layer, damping=damping)
    for _ in range(2):
        weights = theirs.step(qnode, weights)
        ours.zero_grad()
        layer(x).backward()
        ours.step()
    assert layer.weights.tolist() == pytest.approx(weights.tolist(), abs=1e-7)


def test_a_hybrid_model_with_groups_and_accumulated_gradients():
    model, x = hybrid(), rows(6, 2)
    groups = [{"params": model[1].parameters(), "damping": 0.2}]
    groups.append({"params": [*model[0].parameters(), *model[2].parameters()], "lr": 0.3})
    optimiser = NaturalGradient(model, 0.1, params=groups)
    model(100 * x)  # No gradient passes through this call, so its rows do not count.
    for half in x.split(3):
        model(half).sum().backward()
    metric = metric_tensor(model, model[0](x), mean=True) + 0.2 * torch.eye(12).double()
    quantum = vector(model[1]) - 0.1 * torch.linalg.solve(metric, gradient(model[1]))
    classical, before = vector(model[0]) - 0.3 * gradient(model[0]), gradient(model)
    optimiser.step()
    assert_close((vector(model[1]), vector(model[0])), (quantum, classical))
    assert_close(gradient(model), before)


def test_frozen_and_tied_parameters():
    model, x = nn.Sequential(hardware_efficient(2, 1), hardware_efficient(2, 1)), rows(3, 2)
    model[1].weights = model[0].weights
    for layer in model:
        layer.gains.requires_grad_(False)
    optimiser = NaturalGradient(model, 1.0, damping=0.1)
    model(x).sum().backward()
    total = metric_tensor(model[0], x, mean=True) + metric_tensor(model[1], model[0](x), mean=True)
    step = torch.linalg.solve(total[:6, :6] + 0.1 * torch.eye(6), model[0].weights.grad.flatten())
    expected = model[0].weights.flatten() - step
    optimiser.step()
    assert_close(model[0].weights.flatten(), expected)


def test_state_dicts_copies_and_schedulers():
    model, x = hybrid(), rows(5, 2)
    optimiser = NaturalGradient(model, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.5)
    train(model, optimiser, x, 2)
    scheduler.step()
    restored = pickle.loads(pickle.dumps(model))
    resumed = NaturalGradient(restored, lr=7)
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    assert resumed.param_groups[0]["lr"] == 0.025
    pairs = [(model, optimiser), (restored, resumed), copy.deepcopy((model, optimiser))]
    for pair in pairs:
        train(*pair, x, 2)
    for other, _ in pairs[1:]:
        assert_close(vector(other), vector(model))


def test_its_hooks_can_be_removed():
    model, x = hybrid(), rows(2, 2)
    optimiser = NaturalGradient(model)
    copy.deepcopy(model)(x).sum().backward()
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    with pytest.raises(RuntimeError, match="seen no call"):
        optimiser.step()
    optimiser.remove_hooks()
    assert not model[1]._forward_hooks
    NaturalGradient(model)
    gc.collect()
    assert not model[1]._forward_hooks


def test_a_compiled_model_takes_the_same_steps():
    model, x = hybrid(), rows(4, 2).detach()
    twin = copy.deepcopy(model)
    train(model, NaturalGradient(model), x, 2)
    train(torch.compile(twin, backend="eager"), NaturalGradient(twin), x, 2)
    assert_close(vector(twin), vector(model))


def test_it_trains_a_kernel_from_observed_rows():
    layer, x = hardware_efficient(2, 1), rows(4, 2)
    optimiser, before = NaturalGradient(layer, 0.01), kernel(layer, x).mean()
    before.backward()
    optimiser.observe(layer, x)
    optimiser.step()
    assert kernel(layer, x).mean() < before


@pytest.mark.filterwarnings("ignore")
def test_under_lightning():
    class Task(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return NaturalGradient(self, momentum=0.5)

    model, x = hybrid(), rows(5, 2).detach()
    twin = copy.deepcopy(model)
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", **dict.fromkeys(quiet, False))
    trainer.fit(Task(model), torch.utils.data.DataLoader(x, batch_size=5))
    train(twin, NaturalGradient(twin, momentum=0.5), x, 3)
    assert_close(vector(model), vector(twin))


def test_refusals():
    with pytest.raises(TypeError, match="the model itself"):
        NaturalGradient(hybrid().parameters())
    with pytest.raises(TypeError, match="holds neither"):
        NaturalGradient(qtorch.QSPKAN([1, 1]))
    with pytest.raises(ValueError, match="damping=-1"):
        NaturalGradient(hybrid(), damping=-1)
