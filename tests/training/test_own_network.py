"""A user's own network, on a table or on arrays."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from sklearn.metrics import r2_score
from torch import nn

from qtorch.training import QuantumRegressor, TableData, TableModule, UsageError, fit, load
from tests.training import networks
from tests.training.callbacks import breaking
from tests.training.commands import (
    assert_same_weights,
    bills,
    houses_table,
    refusal,
    succeed,
    train,
)

HYBRID = "--model.network tests.training.networks.Hybrid"


def stripes(count=200):
    """Noisy pictures of 4 by 4 with a bright row or a bright column."""
    random = np.random.default_rng(0)
    x, upright = random.normal(0, 0.2, (count, 1, 4, 4)), np.arange(count) % 2 == 0
    x[upright, 0, :, 1] += 1
    x[~upright, 0, 2, :] += 1
    return x, np.where(upright, "upright", "flat")


def test_it_trains_on_a_table_and_is_named_again_to_be_used(houses):
    options = "--model.network.width 3 --trainer.max_epochs 60"
    run = train("runs", "--data.path", houses, HYBRID, options)
    assert "TorchLayer" in run.out
    assert run.scores["model"]["r2"] > run.scores["linear baseline"]["r2"]
    model = load(run.folder, networks.Hybrid)
    assert model.network[0].weight.shape == (3, 5)
    assert r2_score(*model.compare()) == pytest.approx(run.scores["model"]["r2"], abs=1e-5)
    assert "--model.network" in refusal("test --ckpt_path", run.best)
    assert (
        f"{run.scores['model']['r2']:.4f}"
        in succeed("test --config", run.folder / "config.yaml").out
    )
    assert "with 3" in refusal("test --ckpt_path", run.best, HYBRID, "--model.network.width 4")
    with pytest.raises(UsageError, match="do not fit"):
        load(run.folder, nn.Linear(5, 1))


def test_a_carelessly_written_network_predicts_the_same_after_loading():
    x = houses_table()
    y = x.pop("price")
    estimator = QuantumRegressor(network=networks.Careless, max_epochs=1).fit(x, y)
    estimator.save("m.ckpt")
    loaded = QuantumRegressor.load("m.ckpt", networks.Careless)
    np.testing.assert_array_equal(loaded.predict(x), estimator.predict(x))
    estimator.set_params(network_args={"last": nn.Identity}).fit(x, y)
    with pytest.raises(UsageError, match="Identity"):
        estimator.save("m.ckpt")
    load("m.ckpt", networks.Careless)


@pytest.mark.parametrize(
    ("target", "width", "last"), [("town", 3, nn.Softmax(1)), ("old", 1, nn.Sigmoid())]
)
def test_a_closing_softmax_or_sigmoid_gives_the_probabilities(target, width, last):
    table = houses_table().assign(old=lambda t: t.age > 40)
    network = nn.Sequential(nn.LazyLinear(width), last, nn.Unflatten(1, (width, 1)))
    fit(table, target, network=network, max_epochs=5).save("m.ckpt")
    model = load("m.ckpt", network)
    own = model.network(model.encode(table)).detach().flatten(1)
    np.testing.assert_allclose(model.predict(table).iloc[:, -width:], own, atol=1e-6)


def test_a_regressor_that_cannot_reach_its_targets_is_refused():
    with pytest.raises(UsageError, match="ends in a relu"):
        fit(houses_table(), network=nn.Sequential(nn.LazyLinear(1), nn.ReLU()))


def test_a_config_names_the_class_as_lightning_does(houses):
    network = "{class_path: tests.training.networks.Hybrid, init_args: {width: 3, dropout: 0.5}}"
    Path("run.yaml").write_text(f"model: {{network: {network}}}\ntrainer: {{max_epochs: 1}}")
    run = train("runs", "--config run.yaml --model.network.dropout 0.1 --data.path", houses)
    assert load(run.folder, networks.Hybrid).options.network_args == {"width": 3, "dropout": 0.1}


def test_a_checkpoint_does_not_import_its_class(houses):
    source = "import torch\nclass Net(torch.nn.Linear): ...\nopen('touched', 'w').close()\n"
    Path("local_net.py").write_text(source)
    run = train(
        "runs", "--data.path", houses, "--model.network local_net.Net --trainer.max_epochs 1"
    )
    Path("touched").unlink()
    del sys.modules["local_net"]
    assert "local_net.Net" in refusal("fit --ckpt_path", run.last)
    assert not Path("touched").exists()


def test_it_resumes_exactly_and_its_bill_is_the_estimate(houses):
    options = ("--data.path", houses, HYBRID, "--model.network.dropout 0.2")
    on_hardware = (*options, "--trainer.max_epochs 2 --backend.name ionq-emulator")
    whole = train("whole", *on_hardware)
    estimate, spent = bills(whole.out)
    assert estimate == spent
    broken = train("broken", *on_hardware, breaking(1, "interrupt"), status=130)
    assert HYBRID in broken.err
    resumed = train("broken", "--ckpt_path", broken.last, HYBRID, "--backend.name ionq-emulator")
    assert_same_weights(resumed.last, whole.last)


@pytest.mark.parametrize("network", ["--model.network tests.training.networks.Images", ""])
def test_pictures_in_an_npz_file(network):
    x, y = stripes()
    np.savez("pictures.npz", X=x, y=y)
    np.savez("new.npz", x=x[:1])
    run = train("runs", "--data.path pictures.npz --trainer.max_epochs 20", network)
    assert run.scores["model"]["auc"] > 0.95
    succeed("predict --ckpt_path", run.best, network, "--data.path new.npz --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == ["upright"]
    np.savez("turned.npz", x=x[::-1], y=y[::-1])
    assert (
        "the 30 test rows"
        in succeed("test --ckpt_path", run.best, network, "--data.path turned.npz").out
    )
    tuned = train(
        "runs", "--ckpt_path", run.best, network, "--data.path turned.npz --trainer.max_epochs 1"
    )
    tested = [pd.read_csv(r.folder / "split.csv").query("part == 'test'").row for r in (run, tuned)]
    assert set(tested[0]) == set(199 - tested[1])
    np.savez("flat.npz", x=x.reshape(200, -1))
    assert "(1, 4, 4)" in refusal(
        "predict --ckpt_path", run.best, network, "--data.path flat.npz --output o.csv"
    )


def test_whole_numbers_reach_an_embedding_and_the_given_module_is_left_alone():
    tokens = np.random.default_rng(0).integers(0, 5, (300, 6))
    torch.manual_seed(0)
    network = networks.Words()
    before = network.embedding.weight.clone()
    model = fit({"x": tokens, "y": tokens.sum(1) > 12}, network=network, max_epochs=40)
    assert model.scores["test"]["model"]["auc"] > 0.95
    assert len(model.predict(tokens[:3])) == 3
    assert torch.equal(network.embedding.weight, before)


def test_whole_numbers_stay_floats_beside_an_embedding_that_does_not_read_them():
    network = nn.Linear(3, 1)
    network.positions = nn.Embedding(3, 1)
    x = np.random.default_rng(0).integers(0, 256, (40, 3))
    model = fit({"x": x, "y": x.mean(1)}, network=network, max_epochs=1)
    assert model.encode(x).is_floating_point()


def test_examples_that_differ_only_in_their_last_digits_are_told_apart():
    steps = np.arange(100) / 7
    assert (
        fit({"x": 1e9 + steps, "y": steps.astype(">f8")}, max_epochs=60).scores["test"]["model"][
            "r2"
        ]
        > 0.9
    )


def test_targets_of_any_shape():
    x = np.random.default_rng(0).normal(size=(200, 3, 4))
    network = nn.Sequential(nn.Linear(4, 4))
    model = fit({"x": x, "y": 100 + 5 * x}, network=network, max_epochs=80)
    np.testing.assert_allclose(model.predict(x), 100 + 5 * x.reshape(200, -1), atol=2.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.network nowhere.Net", "cannot be imported"),
        ("--model.network torch.nn", "no class"),
        ("--model.network torch.nn.ReLU", "has parameters"),
        (f"{HYBRID} --model.network.depth 3", "'depth'"),
        (f"{HYBRID} --model.degree 3", "built-in"),
        (f"{HYBRID} --model.network.out_features 3", "one value for each target"),
        ("--model.network.width 3", "needs --model.network"),
    ],
)
def test_mistakes_are_named(houses, options, message):
    assert message in refusal("fit --data.path", houses, options)


def test_bad_arrays_are_named():
    x, y = stripes()
    files = {
        "named": {"images": x, "labels": y},
        "number of examples": {"x": x, "y": y[1:]},
        "finite": {"x": x * np.nan, "y": y},
        "cannot be read": {"x": x.astype(object), "y": y},
    }
    for message, contents in files.items():
        np.savez("bad.npz", **contents)
        assert message in refusal("fit --data.path bad.npz")
    with zipfile.ZipFile("bad.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 9 * 2**30  # Only declared, never written.
    assert "holds 9.0 GiB; the limit is 8 GiB" in refusal("fit --data.path bad.npz")
    model = fit(houses_table(), max_epochs=1)
    with pytest.raises(UsageError, match="DataFrame"):
        model.predict(x)


def test_a_table_module_needs_no_recipe_and_does_not_broadcast_flat_targets():
    torch.manual_seed(0)
    x = torch.randn(256, 2)
    rows = x, x @ torch.tensor([1.0, -0.5])
    module = TableModule(nn.Linear(2, 1))
    data = TableData({"train": rows, "validation": rows}, batch_size=16)
    Trainer(max_epochs=30, accelerator="cpu", barebones=True).fit(module, data)
    assert module.figures["val_r2"] > 0.99


@pytest.mark.parametrize("name", ["HoldsQNode", "CallsGlobalQNode"])
def test_a_bare_qnode_takes_the_commands_backend_within_its_estimate(houses, name):
    network = f"--model.network tests.training.networks.{name}"
    options = "--trainer.max_epochs 1 --backend.name ionq-emulator"
    run = train("runs", "--data.path", houses, network, options)
    estimate, spent = bills(run.out)
    assert estimate == spent
    assert "$0.00" not in str(spent)
    assert "TorchLayer" in refusal("export --ckpt_path", run.best, network, "--output model.onnx")
