"""What every analysis promises: no spending, no side effects, and names drawn as they are."""

import copy
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qml
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import nn

import qtorch
from qtorch import QSPKAN, FourierQNN, analysis
from qtorch.backends.backend import Backend

# As a formula, this fails to parse.
NAME = r"_cost $\notacommand{ in $"
X = torch.linspace(-1, 1, 40).reshape(20, 2).sin()


class Forbidden(Backend):
    def run(self, circuit, inputs, weights):
        raise AssertionError("analysis ran on the layer's own backend")


def squared(weights, wires):
    qml.RY(weights[0, 0, 0] ** 2, wires[0])


NAMED = {"feature_names": [NAME, "b"]}
PLOTS = {
    "spectrum": lambda m, ax: analysis.plot_spectrum(m, **NAMED, ax=ax),
    "phases": lambda m, ax: analysis.plot_phases(m, samples=5, ax=ax),
    "variance": lambda m, ax: analysis.plot_gradient_variance({NAME: [m]}, 5, ax=ax),
    "activations": lambda m, ax: analysis.plot_activations(m, X, **NAMED, ax=ax),
    "importance": lambda m, ax: analysis.plot_importance(m, X, **NAMED, ax=ax),
    "dependence": lambda m, ax: analysis.plot_partial_dependence(m, NAME, X, **NAMED, ax=ax),
    "kan": lambda m, ax: analysis.plot_kan(m, X, **NAMED, ax=ax),
    "circuit": lambda m, ax: analysis.plot_circuit(m[3], feature_names=[r"$\no{ $", "b"], ax=ax),
    "curves": lambda m, ax: analysis.plot_learning_curves({f"val_{NAME}": [1]}, NAME, ax=ax),
    "predictions": lambda m, ax: analysis.plot_predictions([1, 2], [1, 3], name=NAME, ax=ax),
    "confusion": lambda m, ax: analysis.plot_confusion([NAME, "b"], ["b", "b"], ax=ax),
}


@pytest.fixture
def model():
    parts = nn.BatchNorm1d(2), QSPKAN([2, 2, 2]), nn.Dropout(), FourierQNN(2, repeats=1)
    network = nn.Sequential(*parts)
    qtorch.set_backend(network, Forbidden())
    network[1].eval()
    return network


def surroundings(model):
    modules = [
        (m.training, getattr(m, "backend", None), len(m._forward_hooks)) for m in model.modules()
    ]
    random = torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state())
    return modules, random, [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_draws_on_the_given_axes_and_touches_nothing_else(
    name, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    before, weights = surroundings(model), copy.deepcopy(model.state_dict())
    ax = Figure().subplots()
    assert PLOTS[name](model, ax) is ax
    ax.figure.draw_without_rendering()
    assert surroundings(model) == before
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert not plt.get_fignums()
    assert not list(tmp_path.iterdir())
    named = [text for text in ax.findobj(Text) if text.get_text().count("$") == 2]
    assert named or name == "phases"
    assert not any(text.get_parse_math() for text in named if r"\no" in text.get_text())


@pytest.mark.parametrize("ansatz", [qml.StronglyEntanglingLayers, squared])
def test_numbers_are_the_same_in_any_gradient_mode_and_leave_no_trace(ansatz):
    layer = FourierQNN(1, repeats=1, ansatz=ansatz, backend=Forbidden())

    def numbers():
        sizes = analysis.spectrum(layer).coefficients.abs().tolist()
        return sizes, analysis.jacobian_rank(layer), analysis.gradient_variance(layer, 4)

    before, expected = surroundings(layer), numbers()
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert numbers() == expected
    assert surroundings(layer) == before


def test_a_circuits_own_shots_are_not_used():
    @qml.qnode(qml.device("default.qubit"), shots=3)
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0], 0)
        qml.RZ(weight, 0)
        return qml.expval(qml.Z(0))

    layer = qtorch.TorchLayer(circuit, {"weight": ()})
    backend = layer.backend
    means = analysis.partial_dependence(layer, "x0", X, values=[0.5, 2])
    np.testing.assert_allclose(means["y"], np.cos([0.5, 2]), atol=1e-6)
    assert layer.backend is backend


def test_a_failure_still_gives_the_model_its_backend_and_modes_back(model):
    before = surroundings(model)
    with pytest.raises(RuntimeError):
        analysis.plot_kan(model, torch.ones(4, 3))
    assert surroundings(model) == before
