"""The scikit-learn estimators."""

import os
import signal
import warnings
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning import Callback
from scipy.stats import norm
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qtorch
from qtorch.training import (
    DataOptions,
    ModelOptions,
    QuantumClassifier,
    QuantumRegressor,
    UsageError,
    fit,
)
from tests.training.commands import flowers_table, houses_table, succeed


@pytest.mark.slow
@parametrize_with_checks([QuantumRegressor(max_epochs=30), QuantumClassifier(max_epochs=30)])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


def test_every_model_option_is_an_argument_with_the_same_default():
    arguments = QuantumRegressor().get_params()
    assert {f.name: arguments[f.name] for f in fields(ModelOptions)} == vars(ModelOptions())


@pytest.mark.parametrize(
    ("kind", "table"), [(QuantumRegressor, houses_table), (QuantumClassifier, flowers_table)]
)
def test_weights_that_are_nan_do_not_predict(kind, table):
    x, y = table().iloc[:, :-1], table().iloc[:, -1]
    estimator = kind(max_epochs=1).fit(x, y)
    for parameter in estimator.model_.network.parameters():
        parameter.data.fill_(np.nan)
    with pytest.raises(UsageError, match="hold NaN"):
        estimator.predict(x)


def test_a_raw_frame_trains_as_in_fit_and_the_saved_model_serves_the_command(capfd):
    table = houses_table()
    table.loc[::7, "age"] = None
    x = table.drop(columns="price")
    estimator = QuantumRegressor(max_epochs=10).fit(x, table.price)
    assert (capfd.readouterr(), os.listdir()) == (("", ""), [])
    expected = (
        fit(table, data=DataOptions(test_fraction=0), max_epochs=10).predict(table).prediction
    )
    np.testing.assert_allclose(estimator.predict(x), expected, rtol=1e-5)
    estimator.save("model.ckpt")
    table.to_csv("t.csv", index=False)
    succeed("predict --ckpt_path model.ckpt --data.path t.csv --output out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, rtol=1e-5)
    with warnings.catch_warnings(action="error"):
        loaded = QuantumRegressor.load("model.ckpt").predict(x)
    np.testing.assert_array_equal(loaded, estimator.predict(x))
    with pytest.raises(UsageError, match="regression"):
        QuantumClassifier.load("model.ckpt")


def test_labels_that_a_table_would_merge_or_drop_are_kept_and_saved():
    table = flowers_table()
    x, y = (
        table[["petal", "sepal"]].to_numpy(),
        table.kind.map({"iris": "NA", "lily": "Yes", "rose": "yes"}),
    )
    QuantumClassifier(max_epochs=30).fit(x, y).save("model.ckpt")
    assert QuantumClassifier.load("model.ckpt").predict(x).tolist() == y.tolist()


def test_neither_an_index_nor_a_weighted_identifier_becomes_a_feature():
    x = houses_table(60).rename_axis("rank").assign(owner=[f"p{k}" for k in range(60)])
    estimator = QuantumRegressor(max_epochs=1).fit(x[["area", "owner"]], x.price, [3] * 60)
    assert estimator.model_.features == ["area"]


def test_truth_values_and_options_from_numpy_train_and_can_be_loaded():
    x = np.random.default_rng(0).random((40, 2)) < 0.5
    data = DataOptions(val_fraction=np.float64(0.2))
    for options in {"widths": [2, np.int64(2), 1]}, {"data": data}:
        estimator = QuantumRegressor(max_epochs=np.int64(1), **options).fit(x, x.sum(1))
        estimator.save("m.ckpt")
        loaded = QuantumRegressor.load("m.ckpt")
        np.testing.assert_array_equal(loaded.predict(x), estimator.predict(1.0 * x))
    with pytest.raises(UsageError, match="1 features, but 2"):
        loaded.predict(x[:, :1])


def test_a_grid_search_over_a_pipeline():
    table = flowers_table()
    pipeline = make_pipeline(StandardScaler(), QuantumClassifier(max_epochs=20))
    grid = {"quantumclassifier__degree": np.arange(2, 4)}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc_ovr", error_score="raise")
    assert search.fit(table[["petal", "sepal"]], table.kind).best_score_ > 0.99
    search.best_estimator_[-1].save("best.ckpt")
    assert Path("best.ckpt").exists()
    assert QuantumClassifier.load("best.ckpt").degree in (2, 3)


def test_weights_move_the_fit_to_the_weighted_mean():
    # Noise says nothing of y, so the best prediction is the weighted mean of its two values.
    x, y = np.random.default_rng(0).normal(size=(1000, 1)), np.arange(1000) % 10 == 0
    weighted = QuantumRegressor(max_epochs=20).fit(x, y * 1.0, np.where(y, 2.7, 0.1))
    assert weighted.predict(x).mean() == pytest.approx(0.75, abs=0.06)
    for class_weight, share in [(None, 0.1), ("balanced", 0.5), ({True: 3, False: 1}, 0.25)]:
        found = QuantumClassifier(max_epochs=20, class_weight=class_weight).fit(x, y)
        assert found.predict_proba(x)[:, 1].mean() == pytest.approx(share, abs=0.06)


def test_balancing_a_rare_class_does_not_fit_its_rows_one_by_one():
    # Unit Gaussians 1.5 apart: the best balanced accuracy is the normal distribution at 0.75.
    y = np.arange(4400) % 10 == 0
    x = np.random.default_rng(0).normal(size=(4400, 6)) + np.outer(y, np.full(6, 1.5 / 6**0.5))
    found = QuantumClassifier(class_weight="balanced").fit(x[:400], y[:400]).predict(x[400:])
    assert balanced_accuracy_score(y[400:], found) == pytest.approx(norm.cdf(0.75), abs=0.04)


def test_missing_labels_are_counted():
    with pytest.raises(UsageError, match="2 labels are missing"):
        QuantumClassifier().fit(np.eye(6), pd.Series(["a", "b", None] * 2))


def test_the_backend_fits_and_predicts_under_one_bill():
    backend, x = qtorch.backends.IonQEmulator(gradient="spsa"), np.linspace(0, 3, 40)[:, None]
    settings = {"bare": True, "max_epochs": 2, "backend": backend}
    estimator = QuantumRegressor("fourier-qnn", **settings).fit(x, np.sin(x))
    after_fit = backend.spent.dollars
    estimator.predict(x)
    assert backend.spent.dollars > after_fit > 0


def test_ctrl_c_stops_a_fit_and_still_works_afterwards():
    class Interrupt(Callback):
        def on_train_start(self, *_):
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(houses_table(), callbacks=[Interrupt()])
    assert signal.getsignal(signal.SIGINT) is handler
