"""Rounding alone refuses no call, and hides no shortfall from a message."""

import re

import pytest
import torch

import qtorch
from qtorch.backends import BudgetExceeded, Emulator, IonQ, IonQEmulator
from tests.hardware.braket import service
from tests.training.commands import succeed, train

braket = service.braket
#: Three tasks of $8.30, less the rounding of this sum.
CAP = 33.2 - 8.3 - 1e-14
GARNET = "--backend.name emulator --backend.device Garnet --backend.shots 99"


@pytest.mark.parametrize("kind", [IonQEmulator, IonQ])
def test_a_cap_that_is_short_by_rounding_alone_is_met(braket, kind):
    layer = qtorch.FourierQNN(1, backend=kind(max_cost=CAP))
    for _ in range(3):
        layer(torch.zeros(1))
    assert layer.backend.spent.dollars == 24.90 > CAP
    with pytest.raises(BudgetExceeded, match=r"only \$0.00 of max_cost=\$24.90 "):
        layer(torch.zeros(1))


def test_a_refusal_shows_a_shortfall_of_less_than_a_cent():
    layer = qtorch.FourierQNN(1, backend=Emulator("Garnet", shots=99, max_cost=0.44))
    with pytest.raises(BudgetExceeded, match=r"cost \$0.44355 .* only \$0.44 of"):
        layer(torch.zeros(1))


def test_the_command_does_not_warn_of_a_cap_that_is_met():
    options = "fit --trainer.max_epochs 1 --backend.name ionq-emulator --backend.gradient simulated"
    assert "more than" not in succeed(options, "--estimate_only --backend.max_cost", CAP).out
    out = succeed(options, "--estimate_only --backend.max_cost 24.899").out
    assert "$24.90 is more than --backend.max_cost $24.899," in out


def test_the_cap_that_the_command_asks_for_pays_for_a_step(tmp_path):
    options = "--trainer.max_epochs 1 --backend.gradient simulated", GARNET, "--backend.max_cost"
    refused = train(tmp_path, *options, 0.1, status=1)
    cap = re.search(r"at least \$([\d.]+):", refused.err)[1]
    assert (
        f"would have cost ${float(cap):.2f} (1 task" in train(tmp_path, *options, cap, status=1).out
    )
