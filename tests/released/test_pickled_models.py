"""Models that the second release pickled still open, and give that release's numbers."""

import copy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import qtorch
from tests.hardware.braket.stand_in import stand_in
from tests.released.layers import evaluate
from tests.released.models import MODELS
from tests.released.test_pickled_layers import repickled

FOLDER = Path(__file__).parents[1] / "fixtures" / "pickled-layers-v2"
EXPECTED = torch.load(FOLDER / "expected.pt")

pytestmark = pytest.mark.filterwarnings("ignore::qtorch.backends.FallbackWarning")


def load(name):
    return torch.load(FOLDER / f"{name}.pt", weights_only=False)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("duplicate", [lambda model: model, repickled, copy.deepcopy])
def test_values_gradients_and_state(name, duplicate):
    model, expected = duplicate(load(name)), EXPECTED[name]
    torch.manual_seed(1)
    found = evaluate(model, expected["x"]) | {"state": model.state_dict()}
    if name == "own-shots":  # A QNode's own shots now measure its gradients.
        assert_close(found.pop("gradients"), expected["gradients"], atol=0.6, rtol=0)
    assert_close(found, {key: expected[key] for key in found}, atol=1e-10, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_its_state_dict_loads_into_a_new_model(name):
    model, state = MODELS[name]().double(), EXPECTED[name]["state"]
    model.load_state_dict(state)
    assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert type(model) is type(load(name))


def test_a_layer_on_braket_keeps_its_cap(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = torch.linspace(0, 6, 20)[:, None]
    with stand_in() as braket:
        layer = load("on-braket")
        layer(x)
        with pytest.raises(qtorch.backends.BudgetExceeded):
            layer(x)
        assert braket.bill == layer.backend.spent.dollars == 8.3
