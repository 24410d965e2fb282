"""The command line and the analyses under a noise model."""

import warnings
from dataclasses import replace

import pennylane as qml
import pytest
import torch
from torch import nn

import qtorch
from qtorch import analysis
from qtorch.analysis.models import exact_evaluation
from qtorch.backends import Simulator
from qtorch.training import load
from tests.simulator.density.test_devices import GARNET, PERFECT
from tests.training.commands import refusal, succeed, train


def test_the_command_trains_and_predicts_under_a_devices_noise(tmp_path):
    noisy = "--backend.noise_model Cepheus"
    clean, run = (train(tmp_path, "--trainer.max_epochs 3", extra) for extra in ("", noisy))
    first, second = (load(each.last).network.state_dict() for each in (clean, run))
    assert not all(map(torch.equal, first.values(), second.values()))
    assert "noise_model: Cepheus" in (run.folder / "config.yaml").read_text()
    scores = (succeed("test --ckpt_path", run.best, extra).out for extra in ("", noisy))
    assert len(set(scores)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--backend.noise_model Granite", "Garnet"),
        ("--backend.noise_model Garnet --backend.name ionq-emulator", "is for the simulator"),
        ("--backend.noise_model Garnet --model.solver lm", "--model.solver lm"),
    ],
)
def test_the_command_refuses_a_noise_model_that_it_cannot_use(tmp_path, options, message):
    assert message in refusal("fit --trainer.default_root_dir", tmp_path, options)


def test_analyses_that_run_a_model_keep_its_noise_and_drop_its_shots():
    model, x = (
        nn.Sequential(qtorch.FourierQNN(2), qtorch.QSPKAN([1, 1], degree=2)),
        torch.rand(9, 2),
    )
    qtorch.set_backend(model, Simulator(noise_model="Cepheus"))
    expected = model(x)
    qtorch.set_backend(model, Simulator(10, noise_model="Cepheus"))
    with exact_evaluation(model):
        torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("layer", "analyse"),
    [
        (qtorch.FourierQNN(1), analysis.spectrum),
        (qtorch.QSPKANLayer(1, 1), analysis.activations),
    ],
)
def test_those_that_describe_the_ideal_circuit_say_so(layer, analyse):
    layer.backend = Simulator(noise_model="Garnet")
    with pytest.warns(UserWarning, match="without the noise model"):
        analyse(layer)
    with warnings.catch_warnings(action="error"), qtorch.use_backend(layer, None):
        analyse(layer)


@pytest.mark.parametrize(
    "model",
    [
        replace(GARNET, **PERFECT | {"readout_fidelity": 0.75}),
        qml.NoiseModel({}, {qml.noise.wires_in(0): qml.noise.partial_wires(qml.BitFlip, 0.25)}),
    ],
    ids=["device", "rules"],
)
def test_misreading_a_quarter_of_the_bits_halves_coefficients_and_gradients(model):
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(inputs, weight):
        qml.RY(weight, 0)
        qml.RX(inputs[..., 0], 0)
        return qml.expval(qml.Z(0))

    def found():
        variances = (analysis.gradient_variance(each, 20, x=1) for each in (users, fourier))
        return analysis.spectrum(users, x=1).coefficients, *variances

    users, fourier = qtorch.TorchLayer(circuit, {"weight": ()}), qtorch.FourierQNN(1)
    coefficients, *variances = found()
    users.backend = fourier.backend = Simulator(noise_model=model)
    torch.testing.assert_close(found(), (coefficients / 2, *(each / 4 for each in variances)))
