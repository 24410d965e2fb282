"""qtorch fit, from the table to the summary."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, mean_absolute_error, mean_squared_error, r2_score

from qtorch.training import load
from tests.training.commands import assert_same_weights, houses_table, stored, succeed, train

CONFIGS = Path(__file__).parents[2] / "training"
FILES = "best.ckpt config.yaml last.ckpt metrics.csv plot.png scores.json split.csv"


def top_hat_floor(frequencies):
    """The least mean squared error of a Fourier series on the top-hat, by Parseval's theorem."""
    spectrum = np.fft.fft(np.arange(100) < 50) / 100
    return np.sum(np.abs(spectrum[frequencies + 1 : 100 - frequencies]) ** 2)


def test_no_arguments_trains_the_top_hat_in_the_default_folder():
    result = succeed("fit")
    folder = Path("qtorch_runs/run_1")
    assert [entry.name for entry in Path().iterdir()] == ["qtorch_runs"]
    assert sorted(file.name for file in folder.iterdir()) == FILES.split()
    true, predicted = load(folder).compare()
    assert np.mean((true - predicted) ** 2) == pytest.approx(top_hat_floor(4), rel=0.03)
    assert str(folder) in result.out
    assert all("Training" in line for line in result.err.splitlines() if line)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "frequencies"),
    [("sequential-linear", 2), ("parallel-linear", 2), ("parallel-exponential", 4)],
)
def test_the_papers_configs_reach_their_floors(name, frequencies):
    run = train("runs", "--config", CONFIGS / f"{name}.yaml")
    assert run.scores["model"]["mse"] == pytest.approx(top_hat_floor(frequencies), rel=0.03)


def test_one_qubit_gains_from_four_frequencies_but_cannot_set_them_freely():
    """As Fig. 3 and Appendix C of the paper have it."""
    run = train("runs", "--config", CONFIGS / "sequential-exponential.yaml")
    assert 1.03 * top_hat_floor(4) < run.scores["model"]["mse"] < top_hat_floor(2)


@pytest.mark.slow
def test_the_kan_config_beats_four_frequencies():
    run = train("runs", "--config", CONFIGS / "qsp-kan.yaml")
    assert run.scores["model"]["mse"] < top_hat_floor(4)


def test_regression_scores_are_those_of_the_test_rows_in_the_users_units(regression, houses):
    model, table = load(regression.best), pd.read_csv(houses)
    test = table.iloc[model.split["test"]]
    predicted = model.predict(test)["prediction"]
    expected = {
        "r2": r2_score(test.price, predicted),
        "rmse": mean_squared_error(test.price, predicted) ** 0.5,
        "mae": mean_absolute_error(test.price, predicted),
        "mse": mean_squared_error(test.price, predicted),
    }
    assert regression.scores["model"] == pytest.approx(expected, rel=1e-4)
    assert f"{expected['r2']:.3f}"[:-1] in regression.out


def test_regression_baselines_match_scikit_learn(regression, houses):
    table, split = pd.read_csv(houses), load(regression.best).split
    x, y = pd.get_dummies(table.drop(columns="price")).to_numpy(float), table.price.to_numpy()
    train_rows, test = split["train"], split["test"]
    linear = LinearRegression().fit(x[train_rows], y[train_rows]).score(x[test], y[test])
    mean = r2_score(y[test], np.full(len(test), y[train_rows].mean()))
    scores = regression.scores
    assert scores["linear baseline"]["r2"] == pytest.approx(linear, abs=0.02)  # It has a penalty.
    assert scores["mean baseline"]["r2"] == pytest.approx(mean, abs=1e-5)
    assert scores["model"]["r2"] > linear + 0.05


def test_classification_scores_and_baselines(classification, flowers):
    model, table = load(classification.best), pd.read_csv(flowers)
    train_rows, test = (table.iloc[model.split[part]] for part in ("train", "test"))
    columns = ["petal", "sepal"]
    linear = LogisticRegression().fit(train_rows[columns], train_rows.kind)
    accuracy = {name: found["accuracy"] for name, found in classification.scores.items()}
    assert accuracy == pytest.approx(
        {
            "model": accuracy_score(test.kind, model.predict(test)["prediction"]),
            "linear baseline": linear.score(test[columns], test.kind),
            "most frequent baseline": (test.kind == train_rows.kind.mode()[0]).mean(),
        }
    )
    assert accuracy["model"] > 0.9


def test_the_split_covers_each_row_once_and_scaling_uses_the_training_rows(regression, houses):
    model, table = load(regression.best), pd.read_csv(houses)
    listed = pd.read_csv(regression.folder / "split.csv")
    assert sorted(listed.row) == list(range(len(table)))
    for part, rows in model.split.items():
        assert listed.row[listed.part == part].tolist() == rows.tolist()
    assert model.codec.target_center[0] == pytest.approx(table.price[model.split["train"]].mean())


def test_best_holds_the_weights_of_the_lowest_validation_loss(regression):
    history, model = regression.history, load(regression.best)
    assert history.epoch.tolist() == list(range(1, 61))
    assert model.epochs == history.epoch[history.val_loss.idxmin()]
    r2 = history.val_r2[model.epochs - 1]
    assert f"{r2:.4f}" in succeed("validate --ckpt_path", regression.best).out
    pd.testing.assert_frame_equal(model.history, history)


def test_the_same_seed_gives_the_same_weights_and_no_run_overwrites_another(houses):
    options = ("--data.path", houses, "--trainer.max_epochs 3 --model.batch_size 50")
    first, second, other = (train("runs", *options, f"--seed_everything {n}") for n in (5, 5, 6))
    assert [run.folder.name for run in (first, second, other)] == ["run_1", "run_2", "run_3"]
    assert_same_weights(first.last, second.last)
    with pytest.raises(AssertionError):
        assert_same_weights(first.last, other.last)
    again = train("runs", "--config", first.folder / "config.yaml")
    assert_same_weights(first.last, again.last)


def test_separate_files_and_several_targets():
    for seed, name in enumerate(["train", "val", "test"]):
        table = houses_table(120 - 40 * seed, seed)
        table.assign(rent=table.area * 11).to_csv(f"{name}.csv", index=False)
    files = "--data.path train.csv --data.val_path val.csv --data.test_path test.csv"
    run = train("runs", files, "--data.target [price,rent] --trainer.max_epochs 5")
    model, test = load(run.best), pd.read_csv("test.csv")
    assert [len(rows) for rows in model.split.values()] == [120, 80, 40]
    for target in ("price", "rent"):
        r2 = r2_score(test[target], model.predict(test)[f"prediction_{target}"])
        assert run.scores[f"model: {target}"]["r2"] == pytest.approx(r2, abs=1e-5)
    assert "40 test rows" in succeed("test --ckpt_path", run.best).out


def test_a_run_without_held_out_rows_says_which_rows_it_scored(houses):
    fractions = "--data.val_fraction 0 --data.test_fraction 0"
    run = train("runs", "--data.path", houses, fractions, "--trainer.max_epochs 3")
    assert "Scores on the 240 train rows" in run.out
    assert_same_weights(run.best, run.last)


def test_patience_stops_a_run_that_no_longer_improves(houses):
    options = "--model.learning_rate 0.3 --model.patience 2 --trainer.max_epochs 300"
    run = train("runs", "--data.path", houses, options)
    assert len(run.history) == load(run.best).epochs + 2 < 300


def test_the_solver_fits_a_formula_far_below_float32_precision():
    x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "f": np.exp(np.sin(x[:, 0]) + x[:, 1] ** 2)})
    table.to_csv("formula.csv", index=False)
    run = train("runs", "--data.path formula.csv --model.solver lm --model.widths [2,1,1]")
    succeed("predict --ckpt_path", run.best, "--data.path formula.csv --output out.csv")
    errors = pd.read_csv("out.csv").prediction - table.f
    assert errors.abs().median() < 1e-9
    assert run.scores["model"]["rmse"] < 1e-7


def test_double_precision_is_kept_by_the_checkpoint(houses):
    run = train("runs", "--data.path", houses, "--trainer.max_epochs 2 --trainer.precision 64-true")
    assert {p.dtype for p in load(run.best).network.parameters()} == {torch.float64}


def test_lightnings_own_loggers_and_callbacks_work(houses):
    callbacks = [
        {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val_loss", "dirpath": "own"}},
        {"class_path": "EarlyStopping", "init_args": {"monitor": "val_r2", "mode": "max"}},
    ]
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}
    trainer = {"callbacks": callbacks, "logger": logger, "max_epochs": 3}
    Path("mine.yaml").write_text(yaml.safe_dump({"trainer": trainer}))
    run = train("runs", "--config mine.yaml --data.path", houses)
    logged = pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert logged.val_loss.dropna().tolist() == pytest.approx(run.history.val_loss.tolist())
    own = next(Path("own").glob("*.ckpt"))
    assert_same_weights(own, run.best)
    assert load(own).targets == ["price"]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("--trainer.max_steps 7", 7),
        ("--trainer.fast_dev_run true", 1),
        ("--trainer.max_epochs 0", 0),
        ("--trainer.max_epochs 2 --trainer.accumulate_grad_batches 2", 4),
        ("--trainer.max_epochs 2 --trainer.limit_val_batches 0", 8),
        ("--trainer.max_epochs 3 --trainer.check_val_every_n_epoch 2", 12),
        ("--trainer.max_epochs 1 --trainer.num_sanity_val_steps 2", 4),
        ("--trainer.max_epochs 1 --backend.shots 100", 4),
    ],
)
def test_trainer_options_decide_the_number_of_steps(houses, options, steps):
    run = train("runs", "--data.path", houses, "--model.batch_size 50", options)
    assert stored(run.last)["global_step"] == steps


def test_a_pennylane_device_trains_like_the_simulator():
    simulated = train("runs", "--trainer.max_epochs 2")
    device = train("runs", "--trainer.max_epochs 2 --backend.name default.qubit")
    assert device.scores["model"] == pytest.approx(simulated.scores["model"], abs=2e-2)
    assert device.history.train_loss[0] == pytest.approx(simulated.history.train_loss[0], rel=1e-5)
