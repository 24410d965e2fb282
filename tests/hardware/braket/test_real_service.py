"""The one test that uses AWS. It spends money and can wait for hours, so it is off by default:

QTORCH_TEST_REAL_DEVICE=Emerald pytest -s tests/hardware/braket/test_real_service.py

It costs $24.60 on a Forte, and about a dollar on IQM's and Rigetti's devices.
"""

import math
import os
from unittest import mock

import pytest
import torch

import qtorch
from conftest import REAL_ENVIRONMENT
from tests.hardware.braket.stand_in import stand_in

DEVICE = os.getenv("QTORCH_TEST_REAL_DEVICE")


def measure(layer, x, backend):
    estimate = qtorch.estimate_cost(layer, x, backend)
    with qtorch.use_backend(layer, backend):
        values = layer(x)
    assert backend.spent == estimate
    return values


@torch.no_grad()
def measure_a_curve_and_a_program_set(device):
    layer, x = qtorch.FourierQNN(1), torch.linspace(0, 2 * math.pi, 100)[:, None]
    exact, packed = layer(x), qtorch.backends.Braket(8.30, device)
    error = (measure(layer, x, packed) - exact).square().mean().sqrt()
    print(f"RMS error {error:.3f} for {packed.spent}")

    ends = torch.stack([exact.argmin(), exact.argmax()])
    in_a_set = qtorch.backends.Braket(16.30, device, pack=False, interpolate=False)
    low, high = measure(layer, x[ends], in_a_set).flatten().tolist()
    print(f"{low:.2f} and {high:.2f}, exactly {exact[ends].flatten()}, for {in_a_set.spent}")

    # Shot noise is about 0.07, and the gates add theirs. Guessing zero would not pass.
    assert error < 0.2 < exact.square().mean().sqrt()
    assert (in_a_set.spent.tasks, in_a_set.spent.circuits) == (1, 2)
    assert high - low > (exact.max() - exact.min()) / 2


@pytest.mark.enable_socket
@pytest.mark.skipif(not DEVICE, reason="spends up to $24.60 on AWS")
def test_on_a_real_device():
    with mock.patch.dict(os.environ, REAL_ENVIRONMENT, clear=True):
        measure_a_curve_and_a_program_set(DEVICE)


@pytest.mark.parametrize(("device", "bill"), [("Forte-1", 24.60), ("Emerald", 1.08)])
def test_the_same_steps_on_the_stand_in(device, bill):
    with stand_in(program_sets=True) as braket:
        measure_a_curve_and_a_program_set(device)
        assert braket.bill == bill
