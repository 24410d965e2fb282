"""Whole models as ONNX files, from the command and from Python."""

import dataclasses
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pennylane as qml
import pytest
import torch
from torch import nn

import qtorch
from qtorch.backends.backend import Backend
from qtorch.training import ModelOptions, UsageError, fit, load
from qtorch.training.exporting.network_export import to_onnx
from qtorch.training.exporting.onnx_graph import OnnxGraph
from tests.training import networks
from tests.training.commands import refusal, succeed, train
from tests.training.exporting.serving import served

RELEASED = Path(__file__).parents[2] / "fixtures" / "checkpoints"
pytestmark = pytest.mark.filterwarnings("ignore:.*(training|Imputed)")


def shop(rows, seed):
    """Its names are those that a graph might use itself."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": random.normal(50, 9, rows),
            "_0": np.where(random.random(rows) < 0.2, np.nan, random.exponential(3, rows)),
            "town / size": random.choice(["Ash", "Birch", "Cedar", None], rows),
            "day": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        }
    )
    return table.assign(sales=1e4 + 90 * table.x, cost=np.sin(table.x), busy=table.x > 50)


def assert_serves_as_it_predicts(model, file, table, tolerance=1e-4):
    found, expected = served(file, table), model.predict(table)
    if not model.classes:
        found, expected = (frame / model.codec.target_scale for frame in (found, expected))
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=tolerance)


@pytest.fixture
def small():
    """A model whose network exports in no time."""
    model = load(RELEASED / "plain-qsp-kan.ckpt")
    return dataclasses.replace(model, network=nn.Linear(model.codec.n_features, 1))


@pytest.mark.parametrize(
    "name", ["qsp-kan", "plain-qsp-kan", "solved-qsp-kan", "fourier-qnn", "bare-fourier-qnn"]
)
def test_a_released_checkpoint_exports_to_the_predictions_of_its_release(name, tmp_path):
    file = tmp_path / "new" / "model.onnx"
    result = succeed("export --ckpt_path", RELEASED / f"{name}.ckpt", "--output", file)
    assert "'x'" in result.out
    assert not result.err
    onnx.checker.check_model(file, full_check=True)
    table = pd.read_csv(RELEASED / "table.csv")
    expected = pd.read_csv(RELEASED / f"{name}.predictions.csv")
    tolerance = 1e-12 if name == "solved-qsp-kan" else 2e-5
    for rows in (len(table), 1):
        found = served(file, table[:rows])
        pd.testing.assert_frame_equal(found, expected[:rows], rtol=0, atol=tolerance)
    assert served(file, table[:0]).shape == (0, expected.shape[1])
    for private in (".py", "site-packages", "table.csv", str(Path(qtorch.__file__).parent)):
        assert private.encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["sales", "cost"], ModelOptions()),
        (["busy"], ModelOptions(coherent=True, mixing="edge", degree=2)),
    ],
    ids=["default", "coherent"],
)
def test_a_model_of_every_kind_of_column_serves_new_rows(targets, options, tmp_path, capfd, caplog):
    table = shop(120, 0)
    model = fit(table[[*table.columns[:4], *targets]], targets, options, max_epochs=3)
    model.export(tmp_path / "model.onnx")
    new = shop(3000, 1).replace({"Ash": " ASH", "Cedar": "Dogwood"})
    capfd.readouterr()
    assert_serves_as_it_predicts(model, tmp_path / "model.onnx", new)
    assert not capfd.readouterr().err
    assert not [record for record in caplog.records if "onnx" in record.name]


def test_a_network_in_float64_keeps_its_precision(small, tmp_path):
    width = small.codec.n_features
    network = qtorch.QSPKAN([width, 3, 7, 1], 2, mixing="edge", dtype=torch.float64)
    model = dataclasses.replace(small, network=network)
    model.export(tmp_path / "model.onnx")
    table = pd.read_csv(RELEASED / "table.csv")
    assert_serves_as_it_predicts(model, tmp_path / "model.onnx", table, 1e-13)


class Forbidden(Backend):
    def run(self, circuit, inputs, weights):
        raise AssertionError("exporting ran on the layer's own backend")


@pytest.mark.slow
def test_a_users_own_circuit_exports_exactly_and_is_left_as_it_was(small, tmp_path):
    @qml.qnode(qml.device("default.qubit"), shots=10)
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(6))
        for wire, turn in enumerate([torch.atan, torch.asin, torch.acos, torch.tan]):
            qml.RY(turn(torch.tanh(inputs[..., wire]) / 2), wire)
        qml.BasicEntanglerLayers(weights, range(6))
        return [qml.expval(qml.Z(0) + qml.Z(1) @ qml.Z(5)), qml.var(qml.X(2))]

    layers = [qtorch.TorchLayer(circuit, {"weights": (1, 6)}), qtorch.FourierQNN(2, repeats=1)]
    layers[1].backend = forbidden = Forbidden()
    network = nn.Sequential(nn.Linear(small.codec.n_features, 6), nn.Dropout(), *layers)
    model = dataclasses.replace(small, network=network)
    model.export(tmp_path / "model.onnx")
    assert layers[1].backend is forbidden
    assert all(module.training for module in network.modules())

    qtorch.set_backend(network, qtorch.backends.Simulator())
    table = pd.read_csv(RELEASED / "table.csv")
    assert_serves_as_it_predicts(model, tmp_path / "model.onnx", table, 1e-5)
    # On several threads it now and then loses a term, which no comparison is sure to catch.
    assert b"ScatterND" not in (tmp_path / "model.onnx").read_bytes()


def test_the_command_exports_a_users_network_for_pictures(tmp_path):
    x = np.random.default_rng(0).random((40, 1, 4, 4), np.float32)
    np.savez(tmp_path / "pictures.npz", x=x, y=x.mean((1, 2, 3)) > 0.5)
    network, file = "--model.network tests.training.networks.Images", tmp_path / "model.onnx"
    run = train(
        tmp_path, "--data.path", tmp_path / "pictures.npz", network, "--trainer.max_epochs 1"
    )
    assert "name it again" in refusal("export --ckpt_path", run.best, "--output", file)
    succeed("export --config", run.folder / "config.yaml", network, "--output", file)
    expected = load(run.best, networks.Images).predict(x)
    for rows in (40, 1):
        found = served(file, {"x": x[:rows]})
        pd.testing.assert_frame_equal(found, expected[:rows], rtol=0, atol=1e-6)


@pytest.mark.parametrize("tokens", [True, False])
def test_arrays_of_tokens_and_standardised_arrays(tokens, tmp_path):
    x = np.random.default_rng(0).integers(0, 5, (40, 2, 3))
    if tokens:
        network = nn.Sequential(nn.Embedding(5, 1), nn.Flatten(), nn.Linear(6, 1))
        model = fit({"x": x, "y": np.sin(x.sum((1, 2)))}, network=network, max_epochs=1)
    else:
        x = 1e4 + x / 7
        model = fit({"x": x, "y": np.sin(x.sum((1, 2)))}, max_epochs=1)
        model.network = nn.Linear(6, 1)
    model.export(tmp_path / "model.onnx")
    assert_serves_as_it_predicts(model, tmp_path / "model.onnx", {"x": x}, 1e-6)


@pytest.mark.parametrize("shape", [(7,), (3, 8), (3, 1)])
def test_searchsorted_is_translated_for_ties_and_either_side(shape):
    knots = torch.randint(5, shape).float().sort().values

    class Places(nn.Module):
        def forward(self, x):
            x = x.T.contiguous()
            return torch.cat([torch.searchsorted(knots, x, right=r) for r in (False, True)]).T

    x = torch.arange(-1, 6, 0.5)[:, None].repeat(1, 3)
    graph = OnnxGraph(["x"])
    places = graph.call(to_onnx(Places(), x), graph.input("x", np.float32, "", [3]), 4)
    graph.output("places", places, np.int64, [6])
    (found,) = onnxruntime.InferenceSession(graph.serialised()).run(None, {"x": x.numpy()})
    np.testing.assert_array_equal(found, Places()(x))


@pytest.mark.parametrize("most_rows", [1, 4, 7])
def test_a_network_gets_any_number_of_rows_in_parts_of_bounded_size(most_rows):
    class WithCount(nn.Module):
        def forward(self, x):
            return torch.cat([x, torch.ones_like(x).sum(0).expand_as(x)], 1)

    graph = OnnxGraph(["x"])
    network = to_onnx(WithCount(), torch.zeros(3, 1))
    x = graph.input("x", np.float32, "", [1])
    graph.output("y", graph.call(network, x, most_rows), np.float32, [2])
    session = onnxruntime.InferenceSession(graph.serialised())
    for rows in range(30):
        (found,) = session.run(None, {"x": np.arange(rows, dtype=np.float32)[:, None]})
        assert found[:, 0].tolist() == list(range(rows))
        assert (found[:, 1] <= most_rows).all()


def test_an_output_gives_way_to_a_column_of_its_name(tmp_path):
    table = pd.DataFrame({"prediction": np.sin(np.arange(40)), "y": np.cos(np.arange(40))})
    model = dataclasses.replace(fit(table, max_epochs=1), network=nn.Linear(1, 1))
    model.export(tmp_path / "model.onnx")
    found = served(tmp_path / "model.onnx", table)["prediction_"]
    np.testing.assert_allclose(found, model.predict(table)["prediction"], atol=1e-6)


class Then(nn.Linear):
    def __init__(self, width, function):
        super().__init__(width, 1)
        self.function = function

    def forward(self, x):
        return self.function(super().forward(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y: y + 0.01 * torch.compiler.is_compiling(), "differs from predict by 1.0e-02"),
        (lambda y: y - y.mean(), "differs from predict"),
        (lambda y: y * torch.nan, "differs from predict by nan"),
        (lambda y: y if y.sum() > 0 else -y, "cannot be exported"),
    ],
)
def test_a_failure_leaves_the_old_file_in_place(function, message, small, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_text("the old model")
    with pytest.raises(UsageError, match=message):
        dataclasses.replace(small, network=Then(small.codec.n_features, function)).export(file)
    assert file.read_text() == "the old model"
    assert list(tmp_path.iterdir()) == [file]


def test_mistakes_are_named_and_no_input_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED / "qsp-kan.ckpt", "best.ckpt")
    Path("link.onnx").symlink_to("best.ckpt")
    assert "needs --ckpt_path" in refusal("export --output model.onnx")
    command = "export --ckpt_path best.ckpt"
    assert "needs --output" in refusal(command)
    assert "does not end in .onnx" in refusal(command, "--output best.ckpt")
    assert "overwrite an input" in refusal(command, "--output link.onnx")
    assert "overwrite an input" in refusal("export --ckpt_path . --output link.onnx")
    assert "exact simulation" in refusal(command, "--output model.onnx --backend.shots 100")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install 'qtorch-layers[export]'" in refusal(command, "--output model.onnx")
    assert Path("best.ckpt").read_bytes() == (RELEASED / "qsp-kan.ckpt").read_bytes()
    assert not Path("model.onnx").exists()
