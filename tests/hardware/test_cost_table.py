import re
from pathlib import Path

import pytest
import torch

import qtorch
from qtorch.backends import Emulator
from qtorch.hardware.presets import CURRENT, PRESETS

PAGE = (Path(__file__).parents[2] / "docs" / "hardware-planning.md").read_text("utf-8")


def numbers(cells):
    return [float(found) for found in re.findall(r"[\d.]+", cells.replace(",", ""))]


def test_the_manuals_prices_are_the_estimates():
    devices = re.search(r"^\| Model \| Rows \| (.*) \|$", PAGE, re.MULTILINE)[1].split(" | ")
    rows = re.findall(r"^\| `(\w+\(.*\))` \| (.*) \|$", PAGE, re.MULTILINE)
    assert rows
    for expression, cells in rows:
        count, *prices = numbers(cells)
        model = eval(f"qtorch.{expression}")
        x = torch.zeros(int(count), model.in_features)
        costs = [
            qtorch.estimate_cost(model, x, Emulator(device), backward)
            for device in devices
            for backward in (False, True)
        ]
        assert [round(cost.dollars, 2) for cost in costs] == prices


@pytest.mark.parametrize("name", CURRENT)
def test_the_manuals_devices_are_the_presets(name):
    spec = PRESETS[name]
    fidelities = spec.one_qubit_fidelity, spec.two_qubit_fidelity, spec.readout_fidelity
    figures = [spec.qubits, spec.min_shots, spec.max_shots, spec.shot_price]
    cells = re.search(rf"^\| `{name}` (.*)", PAGE, re.MULTILINE)[1]
    assert numbers(cells) == pytest.approx(figures + [100 * each for each in fidelities])
