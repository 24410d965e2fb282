"""Weights that the parent module holds count as the layer's own do, in every feature."""

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch import analysis
from qtorch.optim import NaturalGradient

X = torch.rand(20, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def gates(inputs, angles, last, traced):
    qml.AngleEmbedding(inputs if traced else inputs.cumsum(-1), [0, 1])
    qml.StronglyEntanglingLayers(angles, [0, 1])
    qml.RY(last, 0)
    return qml.expval(qml.Z(0))


class Parent(nn.Module):
    def __init__(self, weights, traced):
        super().__init__()
        self.angles, self.last = (nn.Parameter(each.detach().clone()) for each in weights)
        self.unread, self.traced = nn.Parameter(torch.ones(2)), traced
        self.layer = qtorch.TorchLayer(qml.QNode(self.circuit, qml.device("default.qubit")), {})

    def circuit(self, inputs):
        return gates(inputs, self.angles, self.last, self.traced)

    def forward(self, x):
        return self.layer(x)


@pytest.fixture(params=[True, False], ids=["traced", "recorded"])
def models(request):
    traced = request.param
    qnode = qml.QNode(
        lambda inputs, angles, last: gates(inputs, angles, last, traced),
        qml.device("default.qubit"),
    )
    layer = qtorch.TorchLayer(qnode, {"angles": (1, 2, 3), "last": ()}).double()
    return layer, Parent(layer.parameters(), traced)


ANALYSES = {
    "expressibility": lambda model: analysis.expressibility(model, 2, samples=30),
    "entangling_capability": lambda model: analysis.entangling_capability(model, 2, samples=20),
    "effective_dimension": lambda model: analysis.effective_dimension(model, X, 1000, samples=2),
    "jacobian_rank": lambda model: analysis.jacobian_rank(model, x=2),
    "current rank": lambda model: analysis.jacobian_rank(model, x=2, current=True),
    "gradient_variance": lambda model: analysis.gradient_variance(model, 20, x=2),
    "metric_tensor": lambda model: analysis.metric_tensor(model, X),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_gives_the_same_figure_and_leaves_the_module_alone(models, name):
    layer, parent = models
    parent.angles.register_hook(lambda _: pytest.fail("The user's hook was run."))
    assert_close(ANALYSES[name](parent), ANALYSES[name](layer))
    assert_close([parent.angles, parent.last], list(layer.parameters()))
    assert parent.angles.grad is None


def test_the_natural_gradient_takes_the_same_steps(models):
    for model in models:
        optimiser = NaturalGradient(model, lr=0.1)
        for _ in range(2):
            optimiser.zero_grad()
            model(X).mean().backward()
            optimiser.step()
    layer, parent = models
    assert_close([parent.angles, parent.last], list(layer.parameters()))


def test_the_natural_gradient_asks_for_rows_that_it_has_not_seen(models):
    _, parent = models
    optimiser = NaturalGradient(parent)
    parent.layer.state(X).real.sum().backward()
    with pytest.raises(RuntimeError, match="observe"):
        optimiser.step()


def test_float32_weights_are_varied_in_float64(models):
    layer, parent = models
    assert analysis.jacobian_rank(parent.float(), x=2) == analysis.jacobian_rank(layer, x=2)


def test_the_natural_gradient_says_that_a_tensor_from_outside_is_like_an_input():
    weight = nn.Parameter(torch.ones(1, 2, 3))
    doubled = 2 * weight
    qnode = qml.QNode(lambda inputs: gates(inputs, doubled, 0.0, True), qml.device("default.qubit"))
    layer = qtorch.TorchLayer(qnode, {})
    optimiser = NaturalGradient(layer, params=[weight])
    layer(X).sum().backward()
    with pytest.warns(UserWarning, match="computed outside"):
        optimiser.step()
