"""Training takes a GPU only for a model that gains from it."""

from unittest import mock

import numpy as np
import pytest
from torch import nn

import qtorch
from qtorch.training import model_runner
from qtorch.training.gpu_choice import gains_from_gpu


@pytest.mark.parametrize(
    ("make", "batch", "expected"),
    [
        (lambda: qtorch.QSPKAN([10, 8, 1]), (256, 10), False),
        (lambda: qtorch.FourierQNN(2), (256, 2), False),
        (lambda: qtorch.FourierQNN(2, repeats=7), (256, 2), True),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 4)), (32, 1, 28, 28), False),
        (lambda: nn.Linear(1000, 1000), (256, 1000), True),
        (lambda: nn.Conv2d(3, 64, 3), (64, 3, 64, 64), True),
    ],
)
def test_only_large_models_gain(make, batch, expected):
    assert gains_from_gpu(make(), batch) == expected


def test_a_small_fit_stays_on_the_cpu_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(model_runner, "cuda", mock.Mock(is_available=lambda: True))
    x = np.random.default_rng(0).random((40, 2))
    with mock.patch.object(model_runner, "Trainer", wraps=model_runner.Trainer) as trainer:
        qtorch.training.QuantumRegressor(max_epochs=1).fit(x, x.sum(1))
    assert {call.kwargs["accelerator"] for call in trainer.call_args_list} == {"cpu"}
