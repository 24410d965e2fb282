"""Every form of network: its options, its backends and rows that it has never seen."""

import json
from dataclasses import asdict

import pytest
import torch

import qtorch
from qtorch.training import UsageError
from qtorch.training.defaults import Recipe, build_network, plan, training_loss
from qtorch.training.model_options import ModelOptions
from tests.training.defaults.training import prepared

FOURIER = {"architecture": "fourier-qnn"}
FORMS = {
    "default": {},
    "learned": {"mixing": "learned", "degree": 1},
    "edge": {"mixing": "edge"},
    "widths": {"widths": [3, 2, 2]},
    "coherent": {"coherent": True, "degree": 1},
    "fourier": FOURIER,
    "sequential": FOURIER | {"layout": "sequential", "encoding": [1, 2.5], "groups": 3},
    "golomb": FOURIER | {"encoding": "golomb", "groups": 1},
}
every_form = pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)


@pytest.fixture
def table():
    x = torch.cat([torch.randn(40, 2), torch.randint(2, (40, 1))], 1)
    return x, torch.randn(40, 2)


@every_form
def test_plain_data_and_a_state_dict_rebuild_the_network(table, options):
    network, recipe = prepared(*table, **options)
    stored = Recipe(**json.loads(json.dumps(asdict(recipe))))
    rebuilt = build_network(stored.network)
    rebuilt.load_state_dict(network.state_dict())
    assert stored == recipe
    assert torch.equal(rebuilt.eval()(table[0]), network.eval()(table[0]))


@every_form
def test_every_parameter_gets_a_gradient(table, options):
    network, recipe = prepared(*table, **options)
    training_loss(network, *table, recipe).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any(), name


@every_form
def test_rows_far_out_of_range_level_off(table, options):
    network = prepared(*table, **options)[0].eval()
    directions = torch.randn(8, 3).sign()
    torch.testing.assert_close(network(1e30 * directions), network(1e3 * directions))


@pytest.mark.parametrize("form", ["default", "widths", "fourier"])
def test_circuits_give_the_simulators_outputs(table, form):
    network = prepared(*table, **FORMS[form])[0].double().eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    x = table[0][:2].double()
    exact = network(x)
    with qtorch.use_backend(network, "default.qubit"):
        torch.testing.assert_close(network(x), exact, atol=1e-9, rtol=0)


def test_the_reported_loss_is_the_plain_one(table):
    x, y = table
    network, recipe = prepared(x, y)
    expected = (network.eval()(x) - y).square().mean()
    torch.testing.assert_close(training_loss(network, x, y, recipe), expected)


def test_options_reach_the_layers(table):
    kan = prepared(*table, widths=[3, 7, 2], degree=6, mixing="learned")[0].core
    assert (kan.widths, kan.degree, kan.mixing) == ([3, 7, 2], 6, "learned")
    circuit = {"encoding": "ternary", "repeats": 3, "layout": "sequential", "depth": 4, "groups": 5}
    qnn = prepared(*table, **FOURIER, **circuit, trainable_scales=True)[0].core
    assert {name: getattr(qnn, name) for name in circuit} == circuit
    assert qnn.scales is not None


def test_lm_gets_a_bare_kan_in_float64(table):
    network = prepared(*table, solver="lm")[0]
    assert (type(network), network.dtype, network.mixing) == (qtorch.QSPKAN, torch.float64, "edge")


def test_only_columns_of_more_than_two_values_cost_a_circuit(table):
    assert prepared(*table)[0].curved.unique().tolist() == [0, 1]
    assert prepared(table[0].sign()[:, :2], table[1])[0].curves is None


def test_a_wide_table_needs_no_more_qubits():
    x = torch.randn(30, 500)
    assert prepared(x, x[:, :1], **FOURIER)[0].core.num_qubits == 2


@pytest.mark.parametrize("rows", [1, 2, 129, 2000, 1_000_000])
def test_the_steps_stay_bounded(rows):
    x = torch.randn(rows, 1)
    recipe = plan(ModelOptions(), x, x, None)
    assert 30 <= recipe.max_epochs * -(-rows // recipe.batch_size) <= 3000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": [4, 2]}, "must start with 3"),
        ({"widths": []}, "must start with 3"),
        ({"repeats": 3}, "option of fourier-qnn"),
        (FOURIER | {"solver": "lm"}, "option of qsp-kan"),
        ({"widths": [3, 2], "dropout": 0.5}, "weight_decay"),
        ({"widths": [3, 2], "views": 4}, "sized for you"),
        ({"dropout": 1.0}, "below 1"),
        ({"degree": 0}, "above 0"),
        ({"learning_rate": float("nan")}, "above 0"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(table, options, message):
    with pytest.raises(UsageError, match=message):
        plan(ModelOptions(**options), *table, None)
