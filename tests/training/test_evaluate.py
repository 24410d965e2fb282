"""qtorch validate, test and predict."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import r2_score

from qtorch.training import load
from tests.training.commands import houses_table, refusal, succeed, train


def test_the_checkpoint_alone_repeats_the_test(regression):
    shutil.copy(regression.best, "alone.ckpt")
    out = succeed("test --ckpt_path alone.ckpt").out
    assert f"the {len(load(regression.best).split['test'])} test rows" in out
    assert f"{regression.scores['model']['r2']:.4f}" in out


def test_the_training_table_is_never_scored_whole_even_when_it_has_moved(regression, houses):
    shutil.copy(houses, "moved.csv")
    out = succeed("test --ckpt_path", regression.best, "--data.path moved.csv").out
    assert f"the {len(load(regression.best).split['test'])} test rows" in out
    assert f"{regression.scores['model']['r2']:.4f}" in out


@pytest.mark.parametrize("command", ["validate", "test"])
def test_another_table_is_scored_on_all_its_rows(regression, command):
    table = houses_table(50, seed=9)
    table.to_csv("new.csv", index=False, sep=";")
    out = succeed(command, "--ckpt_path", regression.best, "--data.path new.csv").out
    assert "all 50 rows" in out
    assert f"{r2_score(table.price, load(regression.best).predict(table)):.4f}" in out


def test_the_training_table_is_known_in_another_format_and_with_more_rows(regression):
    table = houses_table()
    table.to_csv("again.csv", index=False, sep=";", decimal=",")
    pd.concat([table, houses_table(9, seed=4)]).to_parquet("longer.parquet", index=False)
    scores = succeed("test --ckpt_path", regression.best).out.splitlines()[-1]
    for file in ("again.csv", "longer.parquet"):
        out = succeed("test --ckpt_path", regression.best, "--data.path", file).out
        assert f"test rows of {file}" in out
        assert out.splitlines()[-1] == scores


def test_without_its_table_a_checkpoint_reports_the_scores_that_it_stores(monkeypatch):
    table = Path("table.csv").resolve()
    houses_table().to_csv(table, index=False)
    run = train("runs", "--data.path table.csv --trainer.max_epochs 4 --model.learning_rate 0.5")
    monkeypatch.chdir("runs")
    jobs = [(c, "--ckpt_path", f) for c in ("test", "validate") for f in (run.best, run.last)]
    jobs.append(("test --config", run.folder / "config.yaml"))
    computed = [succeed(*job).out for job in jobs]
    assert not any("stored" in out for out in computed)

    houses_table(seed=1).to_csv(table, index=False)
    assert "has changed" in succeed(*jobs[0]).out
    assert "may still hold training rows" in succeed(*jobs[0], "--data.path", table).out
    assert "has changed" in refusal("fit --ckpt_path", run.last)
    table.unlink()
    for job, before in zip(jobs, computed, strict=True):
        out = succeed(*job).out
        assert "stored in the checkpoint" in out
        assert out.splitlines()[-1] == before.splitlines()[-1]
    assert "--data.path" in refusal(*jobs[0], "--backend.shots 10")


def test_separate_files_are_found_by_every_route():
    for seed, name in enumerate(("train", "val", "test")):
        houses_table(40 + seed, seed).to_csv(f"{name}.csv", index=False)
    files = "--data.path train.csv --data.val_path val.csv --data.test_path test.csv"
    run = train("runs", files, "--trainer.max_epochs 1")
    config = f"--config {run.folder.relative_to(Path.cwd().resolve())}/config.yaml"
    for options in ("", files, config, "--data.path train.csv", "--data.path test.csv"):
        out = succeed("test --ckpt_path", run.best, options).out
        assert f"{run.scores['model']['r2']:.4f}" in out
    assert "all 41 rows" in succeed("test", config, "--data.test_path val.csv").out
    Path("train.csv").rename("new.csv")
    assert "41 rows of" in succeed("validate", config).out
    assert "overwrite" in refusal("predict", config, "--data.path new.csv --output test.csv")


@pytest.mark.parametrize("options", ["", "--trainer.devices 1"])
def test_predict_keeps_every_row_in_order(classification, flowers, options):
    table = pd.concat([pd.read_csv(flowers)] * 30).sample(frac=1, random_state=0)
    table[["sepal", "petal"]].rename(columns=str.upper).to_csv("new.csv", index=False)
    files = "--data.path new.csv --output out.csv"
    succeed("predict --ckpt_path", classification.best, files, options)
    written, expected = pd.read_csv("out.csv"), load(classification.best).predict(table)
    assert expected.index.equals(table.index)
    pd.testing.assert_frame_equal(written, expected.reset_index(drop=True), atol=1e-6)
    assert (written.prediction.to_numpy() == table.kind.to_numpy()).mean() > 0.9


def test_unseen_categories_are_reported(regression):
    table = houses_table(5).assign(town="Dogwood")
    table.to_csv("new.csv", index=False)
    files = "--data.path new.csv --output out.csv"
    assert "Dogwood" in succeed("predict --ckpt_path", regression.best, files).out
    with pytest.warns(UserWarning, match="Dogwood"):
        load(regression.best).predict(table)


def test_the_saved_config_is_accepted_by_every_command(regression):
    config = regression.folder / "config.yaml"
    for command in ("validate", "test"):
        with_config = succeed(command, "--config", config, "--ckpt_path", regression.best)
        assert with_config.out == succeed(command, "--ckpt_path", regression.best).out
    succeed("predict --config", config, "--output out.csv")
    assert len(pd.read_csv("out.csv")) == 240
    resumed = train("runs", "--config", config, "--ckpt_path", regression.last)
    assert resumed.scores == regression.scores


def test_the_top_hat_is_tested_and_predicted_in_radians():
    run = train("runs", "--trainer.max_epochs 3")
    out = succeed("test --config", run.folder / "config.yaml").out
    assert f"{run.scores['model']['r2']:.4f}" in out
    angles = pd.DataFrame({"x": [0.5, 2.0, 6.0]})
    assert load(run.best).encode(angles)[:, 0].tolist() == pytest.approx([0.5, 2.0, 6.0])
