"""The one test that uses AWS. It spends $8.30 and can wait for hours, so it is off by default:

QTORCH_TEST_REAL_IONQ=1 pytest -s tests/ionq/test_real_service.py
"""

import math
import os
from unittest import mock

import pytest
import torch

import qtorch
from conftest import REAL_ENVIRONMENT
from tests.ionq.stand_in import stand_in


def measure_one_curve():
    layer, x = qtorch.FourierQNN(1), torch.linspace(0, 2 * math.pi, 100)[:, None]
    backend = qtorch.backends.IonQ(max_cost=9.99)
    estimate = qtorch.estimate_cost(layer, x, backend)
    with torch.no_grad():
        exact = layer(x)
        with qtorch.use_backend(layer, backend):
            error = (layer(x) - exact).square().mean().sqrt()
    print(f"RMS error {error:.3f} for {backend.spent}")
    assert backend.spent == estimate
    # Shot noise is about 0.07, and the gates add theirs. Guessing zero would not pass.
    assert error < 0.2 < exact.square().mean().sqrt()


@pytest.mark.enable_socket
@pytest.mark.skipif(not os.getenv("QTORCH_TEST_REAL_IONQ"), reason="spends $8.30 on AWS")
def test_the_curve_on_forte():
    with mock.patch.dict(os.environ, REAL_ENVIRONMENT, clear=True):
        measure_one_curve()


def test_the_same_steps_on_the_stand_in():
    with stand_in():
        measure_one_curve()
