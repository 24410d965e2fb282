import re
from pathlib import Path

import torch

import qtorch
from qtorch.backends import IonQEmulator

PAGE = Path(__file__).parents[2] / "docs" / "ionq-planning.md"
COLUMNS = [
    (IonQEmulator(pack=False, interpolate=False), False),
    (IonQEmulator(), False),
    (IonQEmulator(), True),
    (IonQEmulator(gradient="spsa"), True),
]


def test_the_manuals_prices_are_the_estimates():
    rows = re.findall(r"^\| `(\w+\(.*\))` \| (.*) \|$", PAGE.read_text("utf-8"), re.MULTILINE)
    assert rows
    for expression, cells in rows:
        count, *prices = map(float, cells.replace(",", "").split("|"))
        model = eval(f"qtorch.{expression}")
        x = torch.zeros(int(count), model.in_features)
        assert [qtorch.estimate_cost(model, x, *column).dollars for column in COLUMNS] == prices
