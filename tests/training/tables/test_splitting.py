"""The split is seeded and stratified, and nothing leaks across it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch.training.errors import UsageError
from qtorch.training.tables import TableOptions, prepare
from qtorch.training.tables.splitting import TEST, SplitFractions, split_rows
from tests.training.tables.samples import clean_frame


def labelled(counts):
    labels = np.repeat([f"class {n}" for n in range(len(counts))], counts)
    return pd.DataFrame({"a": np.sqrt(np.arange(len(labels)) + 0.5), "y": labels})


@given(st.lists(st.integers(3, 60), min_size=2, max_size=5), st.integers(0, 2**32 - 1))
def test_every_row_is_on_one_side_and_every_class_has_its_share(counts, seed):
    splits = prepare(labelled(counts), seed=seed, val_fraction=0.1, test_fraction=0.2)
    parts = (splits.train, splits.val, splits.test)
    assert sorted(np.concatenate([part.positions for part in parts])) == list(range(sum(counts)))
    assert all(len(part) for part in parts)
    assert len(set(splits.train.y)) == len(counts)
    for part, share in zip(parts, (0.7, 0.1, 0.2), strict=True):
        found = np.bincount(part.y, minlength=len(counts))
        np.testing.assert_allclose(found, share * np.array(counts), atol=2)


def test_the_seed_decides_and_a_stored_codec_finds_the_same_rows():
    first, again, other = (prepare(clean_frame(), seed=seed) for seed in (1, 1, 2))
    stored = prepare(clean_frame(), seed=1, codec=first.codec)
    assert list(first.test.positions) == list(again.test.positions) != list(other.test.positions)
    np.testing.assert_array_equal(stored.test.x, first.test.x)


def test_repeats_stay_together_even_under_different_identifiers():
    frame = pd.concat([labelled([50, 50])] * 3, ignore_index=True).rename_axis("id")
    splits = prepare(frame)
    train, val, test = (
        set(part.positions % 100) for part in (splits.train, splits.val, splits.test)
    )
    assert len(train) + len(val) + len(test) == 100
    assert "repeated in 200 rows of 300" in "".join(splits.notes)


def test_a_truth_table_is_split_by_rows():
    frame = pd.DataFrame({"a": [0, 0, 1, 1] * 50, "b": [0, 1] * 100, "y": [0, 1, 1, 0] * 50})
    assert len(np.unique(prepare(frame).train.x, axis=0)) == 4


def test_only_training_rows_are_fitted():
    frame = clean_frame()
    splits = prepare(frame)
    held_out = np.concatenate([splits.val.positions, splits.test.positions])
    frame.loc[held_out, "mass"] = 1e6
    frame.loc[held_out, "site"] = "west"
    assert prepare(frame).codec == splits.codec
    train = frame.iloc[splits.train.positions]
    np.testing.assert_allclose(splits.codec.target_center, train["yield"].mean())


def test_rows_without_a_target_are_counted():
    frame = clean_frame()
    frame.loc[[3, 8], "yield"] = None
    splits = prepare(frame)
    assert len(splits.train) + len(splits.val) + len(splits.test) == 38
    assert "Left out 2 rows without a target." in splits.notes


def test_separate_tables_replace_the_fractions():
    frame = labelled([20, 20])
    splits = prepare(frame, val_source=frame[["y", "a"]][:5], test_source=frame[-3:])
    assert (len(splits.train), list(splits.val.y), list(splits.test.y)) == (40, [0] * 5, [1] * 3)
    with pytest.raises(UsageError, match="'class 7' is not a class"):
        prepare(frame, test_source=frame.assign(y="class 7"))


@pytest.mark.parametrize("fraction", [-0.1, 0.9, 20, float("nan")])
def test_impossible_fractions(fraction):
    with pytest.raises(UsageError, match=r"`test_fraction`"):
        prepare(clean_frame(), test_fraction=fraction)


def split_frames(frame, *args, **options):
    splits = prepare(frame, *args, **options)
    return [frame.iloc[part.positions] for part in (splits.train, splits.val, splits.test)]


@given(st.integers(0, 2**32 - 1), st.floats(0.05, 0.6), st.sampled_from([0.0, 0.1, 0.5]))
@settings(max_examples=25)
def test_a_common_kind_of_row_is_in_every_part_with_its_outcomes(seed, common, rate):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"deck": random.choice(["a", "b"], 1200), "age": random.integers(1, 70, 1200)}
    )
    frame["y"] = random.random(1200) < 0.5
    kind = np.arange(1200) < common * 1200
    frame.loc[kind, ["deck", "age"]] = "b", np.nan
    frame.loc[kind, "y"] = random.random(kind.sum()) < rate
    test = split_frames(frame, seed=seed)[2]
    assert len(test) / 1200 == pytest.approx(0.15, abs=0.01)
    assert test.y.mean() == pytest.approx(frame.y.mean(), abs=0.05)
    assert test.age.isna().mean() == pytest.approx(common, abs=0.12)


@given(st.integers(0, 2**32 - 1), st.integers(30, 120), st.integers(1, 6), st.floats(0, 0.8))
@settings(max_examples=25)
def test_copied_rows_never_leak_or_move_the_shares(seed, rows, copies, extra):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "y"])
    frame = frame.iloc[
        random.permutation([*range(rows)] * copies + [0] * int(extra * rows * copies))
    ]
    train, val, test = split_frames(frame, seed=seed)
    assert sum(part.a.nunique() for part in (train, val, test)) == rows
    assert len(test) / len(frame) == pytest.approx(0.15, abs=0.05)


def series(rows=200):
    random = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=rows // 2).repeat(2)
    return pd.DataFrame({"day": days, "a": random.normal(size=rows), "y": random.normal(size=rows)})


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda frame: frame, {}),
        (lambda frame: frame[::-1], {}),
        (lambda frame: pd.concat([frame[::2], frame[1::2]]), {}),
        (lambda frame: frame, {"options": TableOptions(ignore="day")}),
        (lambda frame: frame.sample(frac=1, random_state=0), {"split": "time"}),
        (lambda f: f.assign(day=1900 + f.index // 2).rename(columns={"day": "Year"}), {}),
        (lambda frame: frame.drop(columns="day"), {"split": "time"}),
    ],
)
def test_dated_rows_are_tested_on_the_latest(change, options):
    parts = [sorted(part.index) for part in split_frames(change(series()), **options)]
    assert parts == [list(range(140)), list(range(140, 170)), list(range(170, 200))]


def test_dates_in_no_order_and_a_random_split_are_shuffled():
    for parts in (
        split_frames(series(), split="random"),
        split_frames(series().sample(frac=1, random_state=0)),
    ):
        assert parts[2].day.min() < parts[0].day.median()


@given(st.integers(0, 2**32 - 1), st.integers(3, 40))
@settings(max_examples=15)
def test_a_group_stays_on_one_side_and_is_no_feature(seed, groups):
    frame = labelled([60, 60]).assign(site=np.random.default_rng(seed).integers(0, groups, 120))
    parts = split_frames(frame, "y", group="SITE", seed=seed)
    assert all(len(part) for part in parts)
    assert sum(part.site.nunique() for part in parts) == frame.site.nunique()
    assert prepare(frame, "y", group="site").codec.n_features == 1


@given(st.integers(0, 2**32 - 1), st.integers(2, 6))
@settings(max_examples=15)
def test_folds_test_each_row_once(seed, folds):
    frame = pd.concat([labelled([40, 20])] * 2, ignore_index=True)
    tested = [split_frames(frame, seed=seed, fold=(k, folds))[2] for k in range(folds)]
    assert sorted(pd.concat(tested).index) == list(range(120))
    assert sum(part.a.nunique() for part in tested) == 60


@given(st.lists(st.integers(8, 30), min_size=4, max_size=8), st.integers(0, 99), st.integers(0, 2))
@settings(max_examples=15)
def test_folds_test_each_group_once_however_uneven_they_are(sizes, seed, spare):
    groups, folds = np.repeat(np.arange(len(sizes)), sizes), len(sizes) - spare
    y = np.random.default_rng(seed).normal(size=(len(groups), 1))
    found = [
        split_rows(groups, y, SplitFractions(0, 1 / folds, (k, folds)), seed) for k in range(folds)
    ]
    assert ((np.array(found) == TEST).sum(0) == 1).all()
    with pytest.raises(UsageError, match="fewer folds"):
        split_rows(groups, y, SplitFractions(0.1, 0.1, (0, len(sizes) + 1)), seed)


def test_folds_in_time_train_only_on_the_past():
    for k in range(3):
        train, val, test = split_frames(series(), fold=(k, 3))
        assert train.day.max() < val.day.min() <= val.day.max() < test.day.min()
        assert list(test.index) == list(range(50 * (k + 1), 50 * (k + 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "group"}, "without `group`"),
        ({"split": "time", "group": "a"}, "with `group`"),
        ({"group": "half"}, "2 groups"),
        ({"group": "nowhere"}, "nowhere"),
    ],
)
def test_impossible_splits(options, message):
    with pytest.raises(UsageError, match=message):
        prepare(series().assign(half=[0, 1] * 100), "y", **options)
