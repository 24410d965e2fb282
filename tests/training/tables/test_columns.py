"""Which columns are used, which is the target, and what task it poses."""

import numpy as np
import pandas as pd
import pytest

from qtorch.training.errors import UsageError
from qtorch.training.tables import codec as codec_module
from qtorch.training.tables import prepare
from tests.training.tables.samples import clean_frame, fit_all, save

N = 200
RANDOM = np.random.default_rng(0)
BASE = pd.DataFrame({"a": RANDOM.normal(size=N), "y": RANDOM.normal(size=N)})


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("no", np.arange(1, N + 1), "a row number"),
        ("customer", np.arange(N) + 10_001, "a row number"),
        ("PassengerId", RANDOM.permutation(N) + 900, "an identifier"),
        ("Sample Number", np.arange(N) % 70, "an identifier"),
        ("tag", [f"N{n // 2}A" for n in range(N)], "an identifier"),
        ("ticket", [f"PC {n}" if n % 4 == 0 else str(7 * n) for n in range(N)], "an identifier"),
        ("story", [f"it rained for {n % 50} days" for n in range(N)], "free text"),
        ("region", ["Anvers"] * N, "constant"),
        ("gain", [0.1] * N, "constant"),
        ("spare", [None] * N, "empty"),
    ],
)
def test_useless_columns_are_left_out_with_a_note(name, cells, reason):
    splits = fit_all(BASE.assign(**{name: cells}), "y")
    assert [feature.name for feature in splits.codec.features] == ["a"]
    assert f"{name!r} ({reason})" in splits.notes[-1]


@pytest.mark.parametrize(
    ("name", "cells", "features"),
    [
        ("time", np.arange(N), ["time"]),
        ("row", np.arange(N) % 28, ["row"]),
        ("room", ["1A", "2A"] * 100, ["room=2A"]),
        ("price", RANDOM.permutation(N) * 3, ["price"]),
        ("refractive index", RANDOM.permutation(N), ["refractive index"]),
        ("store_id", np.arange(N) % 3, ["store_id=0", "store_id=1", "store_id=2"]),
        ("doors", ["2", "4", "4", "5more"] * 50, ["doors=2", "doors=4", "doors=5more"]),
        ("zip", ["007", "120"] * 100, ["zip=120"]),
        ("member", [True, False] * 100, ["member=True"]),
        ("gene", ["AA", "Aa", "aa", "aa"] * 50, ["gene=AA", "gene=Aa", "gene=aa"]),
        ("town", ["Orléans", "ORLE\u0301ANS ", "Orléans", "Lyon"] * 50, ["town=Orléans"]),
        ("ticked", ["x", None] * 100, ["ticked is missing"]),
        ("dose", [1.5, None, 2.5, 4] * 50, ["dose", "dose is missing"]),
    ],
)
def test_useful_columns_are_kept(tmp_path, name, cells, features):
    frame = BASE.assign(**{name: cells})
    splits = fit_all(frame, "y")
    assert [feature.name for feature in splits.codec.features] == ["a", *features]
    from_file = fit_all(save(tmp_path, frame.to_csv(index=False)), "y")
    np.testing.assert_array_equal(from_file.train.x, splits.train.x)


def test_a_counter_is_kept_when_it_is_the_only_input():
    assert fit_all(BASE.assign(a=range(N))).codec.n_features == 1


def test_options_overrule_the_rules():
    frame = BASE.assign(id=range(N), size=np.arange(N) % 2 + 3)
    splits = fit_all(frame, "y", numeric=["ID"], categorical="size", ignore=[0])
    assert [feature.name for feature in splits.codec.features] == ["id", "size=4"]
    with pytest.raises(UsageError, match=r"both `target` and `ignore`"):
        fit_all(frame, "y", ignore=["y"])


def test_a_repeated_typo_is_still_a_typo():
    with pytest.raises(UsageError, match=r"index '0'.*'1\.2\.3'.*19 more such cells"):
        fit_all(BASE.assign(a=["1.2.3" if n % 10 == 0 else n / 8 for n in range(N)]))


def test_limits(monkeypatch):
    towns = [f"town {n % 70}" for n in range(N)]
    splits = fit_all(BASE.assign(a=towns))
    assert splits.codec.n_features == 64
    assert "'a' has 70 categories" in "".join(splits.notes)
    many = pd.concat([BASE] * 15).assign(town=[f"town {n % 1000}" for n in range(15 * N)])
    assert "'town' (too many categories)" in fit_all(many, "y").notes[-1]
    with pytest.raises(UsageError, match="200 different values in 200 rows"):
        fit_all(BASE, task="classification")
    monkeypatch.setattr(codec_module, "MAX_ENCODED_CELLS", 1000)
    with pytest.raises(UsageError, match=r"limit of 1,000 values.*`ignore`"):
        fit_all(BASE.assign(a=towns))


@pytest.mark.parametrize(
    ("target", "names"),
    [
        (None, ["yield"]),
        (" MASS ", ["mass"]),
        (0, ["mass"]),
        ("-2", ["depth"]),
        (["Yield", "mass"], ["yield", "mass"]),
        ("depth, yield", ["depth", "yield"]),
    ],
)
def test_ways_to_name_the_target(target, names):
    splits = fit_all(clean_frame(), target)
    assert splits.codec.target_names == names
    np.testing.assert_allclose(splits.codec.decode(splits.train.y), clean_frame()[names])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("yeild", "Did you mean 'yield'"),
        ("colour", "The columns are 'mass', 'site'"),
        (4, "Positions run from 0 to 3"),
        (["site", "mass"], "one model for each column of classes"),
    ],
)
def test_a_wrong_target_gets_advice(target, message):
    with pytest.raises(UsageError, match=message):
        prepare(clean_frame(), target)


@pytest.mark.parametrize(
    ("name", "levels", "weights", "classes"),
    [
        ("y", [-1.0, 1.0], None, [-1, 1]),
        ("y", [False, True], None, [False, True]),
        ("y", ["None", "mild"], None, ["mild", "None"]),
        ("y", ["+", "-"], None, ["+", "-"]),
        ("y", ["007", "010"], None, ["007", "010"]),
        ("y", [0, 1, 2], None, [0, 1, 2]),
        ("y", range(10), None, list(range(10))),
        ("glass type", [1, 2, 5, 7], None, [1, 2, 5, 7]),
        ("y", range(3, 9), [1, 3, 42, 40, 12, 2], []),
        ("y", range(7), [40, 25, 15, 10, 5, 3, 2], []),
        ("rating", range(1, 6), None, []),
        ("y", [0.5, 1.5, 2.5], None, []),
    ],
)
def test_the_task_follows_from_the_target(tmp_path, name, levels, weights, classes):
    cells = np.resize(np.repeat(list(levels), weights or 1), N)
    frame = pd.DataFrame({"a": BASE["a"], name: cells})
    for source in (frame, save(tmp_path, frame.to_csv(index=False))):
        codec = fit_all(source).codec
        assert repr(codec.classes) == repr(classes)
        assert codec.task == ("classification" if classes else "regression")


def test_the_task_can_be_given():
    frame = BASE.assign(y=np.arange(N) % 3)
    assert fit_all(frame, task="regression").codec.task == "regression"
    assert fit_all(frame.eval("y = y + 5"), task="classification").codec.classes == [5, 6, 7]


@pytest.mark.parametrize(
    ("file", "target", "rows", "features", "outputs"),
    [
        ("penguins.csv", "species", 344, 9, 3),
        ("penguins_raw.csv", "species", 344, 17, 3),
        ("winequality-red.csv", "quality", 1599, 11, 1),
        ("Concrete_Data.csv", "Concrete compressive strength(MPa, megapascals)", 1030, 8, 1),
        ("airfoil_self_noise.dat", 5, 1503, 5, 1),
    ],
)
def test_public_tables(shared, file, target, rows, features, outputs):
    splits = prepare(shared / "data" / file, target)
    assert len(splits.train) + len(splits.val) + len(splits.test) == rows
    assert (splits.codec.n_features, splits.codec.n_outputs) == (features, outputs)


def test_public_benchmark_pairs(shared):
    files = sorted((shared / "data" / "qml-benchmarks").glob("*_train.csv"))
    assert len(files) == 8
    for file in files:
        test = str(file).replace("_train", "_test")
        splits = prepare(file, test_source=test)
        assert splits.codec.classes == [-1, 1]
        np.testing.assert_array_equal(2 * splits.test.y - 1, np.loadtxt(test, delimiter=",")[:, -1])
