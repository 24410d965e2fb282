"""Scores that can be believed: the right metrics, on rows that were not trained on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from qtorch.training import DataOptions, fit, load
from qtorch.training.command.summary import score_table, verdicts
from qtorch.training.known_rows import earlier_split_ids, row_hashes
from qtorch.training.metrics import model_scores
from qtorch.training.tables import Rows
from qtorch.training.tables.splitting import UNUSED
from tests.training.commands import bills, houses_table, refusal, succeed, train

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"


@given(st.integers(0, 2**32 - 1))
@settings(max_examples=10)
def test_class_scores_are_scikit_learns(classification, seed):
    random, model = np.random.default_rng(seed), load(classification.best)
    y = np.append(random.choice(3, 50, p=[0.8, 0.15, 0.05]), [0, 1, 2])
    logits = torch.tensor(random.normal(size=(20, 3)))[random.integers(0, 20, len(y))]  # With ties.
    found, predicted = model_scores(model, logits, torch.tensor(y))["model"], logits.argmax(1)
    auc = metrics.roc_auc_score(y, logits.softmax(1), multi_class="ovr")
    assert found["auc"] == pytest.approx(auc, abs=1e-6)
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, predicted)
    )
    recalls = [found[f"recall_{label}"] for label in model.classes]
    np.testing.assert_allclose(recalls, metrics.recall_score(y, predicted, average=None))


def test_a_model_that_finds_no_buyer_says_so():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": random.normal(size=600), "buys": np.where(np.arange(600) % 20, "no", "yes")}
    )
    table.to_csv("t.csv", index=False)
    out = train("runs", "--data.path t.csv --trainer.max_epochs 3").out
    assert "no 1.0000, yes 0.0000" in out
    assert "finds no row of 'yes'" in out


def test_a_class_without_test_rows_has_no_recall_in_the_summary():
    table = score_table({"model": {"auc": 1.0, "recall_a": 0.5, "recall_b": float("nan")}})
    assert table.endswith("Recall of each class: a 0.5000")


def test_losing_to_a_baseline_is_said_for_each_target():
    r2 = {"model: a": 0.5, "model: b": 0.9, "linear baseline: a": 0.7, "linear baseline: b": 0.8}
    assert list(verdicts({name: {"r2": value} for name, value in r2.items()})) == [
        "The model has lost to the linear baseline on a, with R2 0.5000 against 0.7000."
    ]


@pytest.mark.parametrize(
    "leak",
    [
        lambda t: t.assign(tell=np.log(t.price)),
        lambda t: t.assign(tell=t.price.where(t.price > 4e5), price=t.price > 4e5),
        lambda t: t.assign(tell=t.town + "!", price=t.town).drop(columns="town"),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(leak):
    notes = fit(leak(houses_table()), "price", max_epochs=1).notes
    assert [note.split()[0] for note in notes if "gives the target away" in note] == ["'tell'"]


def test_a_strong_column_is_not_reported_as_leakage(regression):
    assert "gives the target away" not in regression.out


def test_a_sorted_table_gives_the_same_test_and_a_part_of_it_only_new_rows(regression, houses):
    table, split = pd.read_csv(houses), load(regression.best).split
    table.sort_values("price").to_csv("sorted.csv", index=False)
    out = succeed("test --ckpt_path", regression.best, "--data.path sorted.csv").out
    assert "the 36 test rows" in out
    assert f"{regression.scores['model']['r2']:.4f}" in out
    pd.concat([table.iloc[split["train"][:50]], houses_table(20, 5)]).to_csv(
        "part.csv", index=False
    )
    out = succeed("test --ckpt_path", regression.best, "--data.path part.csv").out
    assert "Left out 50 rows" in out
    assert "on 20 rows" in out


def test_rows_that_any_earlier_run_trained_on_are_never_tested(regression, houses):
    first, other = pd.read_csv(houses), houses_table(100, 7)
    trained = set(first.price.iloc[load(regression.best).split["train"]])
    both = pd.concat([first, other, houses_table(60, 8)]).sort_values("area")
    run = regression
    for name, table in {"other.csv": other, "both.csv": both}.items():
        table.to_csv(name, index=False)
        run = train("runs", "--ckpt_path", run.best, "--data.path", name, "--trainer.max_epochs 1")
        split = load(run.best).split
        assert len(split["test"]) >= 15
        assert not trained & set(table.price.iloc[split["test"]])
        trained |= set(table.price.iloc[split["train"]])


def test_a_checkpoint_of_format_1_knows_its_rows_in_a_sorted_table():
    table, best = pd.read_csv(FIXTURES / "table.csv"), FIXTURES / "qsp-kan.ckpt"
    Path("table.csv").write_bytes((FIXTURES / "table.csv").read_bytes())
    table[::-1].to_csv("turned.csv", index=False)
    own, turned = (
        succeed("test --ckpt_path", best, "--data.path", f).out for f in ("table.csv", "turned.csv")
    )
    assert own.partition("epochs:")[2] == turned.partition("epochs:")[2]


def test_new_rows_of_a_table_with_few_kinds_are_not_taken_for_old_ones():
    rows = Rows(np.arange(800.0)[:, None] % 4, np.arange(800) // 4 % 2, np.arange(800))
    kinds = torch.tensor(row_hashes(rows)[:8])
    split_ids, whole = earlier_split_ids(rows, {"train": kinds.repeat(20), "test": kinds})
    assert not whole
    assert (split_ids == UNUSED).all()
    assert "the 800 that equal" in rows.notes[0]


def test_fine_tuning_can_do_without_the_groups():
    table = houses_table()
    model = fit(table, "price", data=DataOptions(group="town"), max_epochs=1)
    assert "Left out: 'town' (`group`)." in model.notes
    model.save("m.ckpt")
    houses_table(60, 1).drop(columns="town").to_csv("t.csv", index=False)
    options = "--ckpt_path m.ckpt --data.path t.csv --data.split random --trainer.max_epochs 1"
    assert "the 9 test rows" in train("runs", options).out


def test_rows_are_known_once_their_copies_have_been_dropped():
    table = houses_table(100)
    fit(pd.concat([table] * 3), max_epochs=1).save("m.ckpt")
    table.to_csv("once.csv", index=False)
    assert "on 15 rows" in succeed("test --ckpt_path m.ckpt --data.path once.csv").out


def test_folds_and_repeats_give_the_mean_and_spread_of_their_fits(houses):
    options = "--folds 2 --repeats 2 --data.split_seed 5 --trainer.max_epochs 2"
    run = train("runs", "--data.path", houses, options)
    fits = sorted(run.folder.glob("run_*"))
    each = pd.DataFrame([json.loads((f / "scores.json").read_text())["model"] for f in fits]).r2
    assert (run.scores["model"]["r2"], run.scores["model"]["r2_std"]) == pytest.approx(
        (each.mean(), each.std())
    )
    assert f"{each.mean():.4f} ± {each.std():.4f}" in run.out
    assert run.scores["linear baseline"]["r2_std"] > 0
    tested = [load(folder).split["test"].tolist() for folder in fits]
    assert tested[:2] == tested[2:]
    assert sorted(tested[0] + tested[1]) == list(range(240))
    assert each.nunique() == 4
    assert train("runs", "--config", run.folder / "config.yaml").scores == run.scores


def test_repeats_are_priced_together():
    once, twice = (
        bills(train("runs", "--trainer.max_epochs 1 --backend.name ionq-emulator", more).out)
        for more in ("", "--repeats 2")
    )
    assert twice[0] == twice[1] != once[0]


@pytest.mark.parametrize("options", ["--folds 1", "--repeats 0", "--folds 3"])
def test_impossible_folds(options):
    assert "--folds" in refusal("fit", options)
