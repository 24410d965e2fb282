"""New rows are read as the training table was, and predictions are written safely."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qtorch.training.errors import UsageError
from qtorch.training.tables import TableCodec, TableOptions, write_predictions
from tests.training.tables.samples import clean_frame, fit_all, in_user_units, save

FRAME = clean_frame()
FIXTURE = Path(__file__).parents[2] / "fixtures" / "table_codec_v1.json"


@pytest.fixture(scope="module")
def codec():
    return fit_all(FRAME).codec


def encoded(codec, folder, text, **options):
    x = codec.encode(save(folder, text, "new.csv"), TableOptions(**options), dtype="float64").x
    return in_user_units(codec, x)


@pytest.mark.parametrize(
    "text",
    [
        "mass,site,depth\n1500.5,north,2\n",
        " DEPTH ,extra,Site,Mass\n2,x,NORTH,1500.5",
        "depth;mass;site;yield\n2;1.500,5;north;\n",
        "New plots\n\nmass,site,depth\n1500.5,north,2\n,,\n",
        "1500.5,north,2\n",
        "1500.5,north,2,0.3\n",
    ],
)
def test_one_row_in_any_form(codec, tmp_path, text):
    np.testing.assert_allclose(encoded(codec, tmp_path, text), [[1500.5, 0, 1, 0, 2]])


def test_every_row_is_kept_in_order_and_surprises_are_reported(codec, tmp_path):
    path = save(tmp_path, "mass,site,depth\n100,west,2\n,,\n1e6,south,3\nNA,NA,NA\n")
    rows = codec.encode(path, dtype="float64")
    x = in_user_units(codec, rows.x)
    median = np.sort(FRAME["mass"])[19]
    np.testing.assert_allclose(x[:, 0], [100, median, 1e6, median])
    np.testing.assert_allclose(x[0, 1:4], pd.get_dummies(FRAME["site"]).mean())
    notes = " ".join(rows.notes)
    assert "unseen in training ('west'), first in row 1" in notes
    assert "1 row outside the training range" in notes
    assert "'mass' is 1000000 in row 3" in notes
    assert "6 missing values" in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mas,site,depth\n1,north,2\n", "lacks 1 column.*'mass'. Did you mean 'mas'"),
        ("mass,site,depth\nheavy,north,2\n", "line 2, column 'mass': 'heavy' is not a number"),
        ("mass,site,depth\n1e300,north,2\n", "Row 1: 'mass' is too far"),
        ("mass;site;depth\n1,500;north;2\n", "`decimal="),
        ("mass,site,depth\n", "no rows"),
        ("1,north\n", "unclear which is which"),
    ],
)
def test_faulty_new_rows(codec, tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        codec.encode(save(tmp_path, text))


def test_an_order_that_fits_two_ways_is_refused(tmp_path):
    codec = fit_all(FRAME[["mass", "depth", "yield"]].rename_axis("id")).codec
    with pytest.raises(UsageError, match="Add a header"):
        codec.encode(save(tmp_path, "1,2,3\n"))


def test_a_small_file_keeps_the_conventions_of_training(tmp_path):
    lines = [f"{n + 10}/01/1970;{n},5;{('007', '7', '012')[n % 3]};{n * n}\n" for n in range(9)]
    codec = fit_all(save(tmp_path, "day;mass;code;y\n" + "".join(lines))).codec
    x = encoded(codec, tmp_path, "day;mass;code\n02/01/1970;1,250;007\n03/01/1970;2;7\n")
    np.testing.assert_allclose(x, [[1, 1.25, 1, 0, 0], [2, 2, 0, 0, 1]], atol=1e-12)
    frame = pd.DataFrame({"day": pd.to_datetime(["1970-01-05"]), "mass": 3, "code": 12.0})
    x = in_user_units(codec, codec.encode(frame, dtype="float64").x)
    np.testing.assert_allclose(x, [[4, 3, 0, 1, 0]], atol=1e-12)


def test_tables_without_headers(tmp_path):
    path = save(tmp_path, FRAME.to_csv(header=False, index=False))
    splits = fit_all(path, 0)
    frame = pd.read_csv(path, header=None)
    for source in (path, frame, frame[[3, 2, 1]], FRAME.drop(columns="mass")):
        np.testing.assert_allclose(splits.codec.encode(source, dtype="float64").x, splits.train.x)
    numbered = save(tmp_path, frame[[1, 2, 3]].to_csv(index=False), "numbered.csv")
    with pytest.raises(UsageError, match=r"`header="):
        splits.codec.encode(numbered)
    assert len(splits.codec.encode(numbered, TableOptions(header=True))) == len(frame)


def test_a_single_column(tmp_path):
    frame = FRAME[["depth", "yield"]]
    codec = fit_all(save(tmp_path, frame.to_csv(index=False, sep=";", decimal=","))).codec
    for text in ("depth\n1,5\n2,5\n", "Depth\n1.5\n\n2.5\n\n", "1.5\n2.5\n"):
        np.testing.assert_allclose(encoded(codec, tmp_path, text), [[1.5], [2.5]])
    assert len(encoded(codec, tmp_path, 'depth\n1.5\n""\n2.5\n')) == 3
    with pytest.raises(UsageError, match=r"`separator="):
        encoded(codec, tmp_path, "1,5\n2,5\n")


def test_logits_become_labels_and_probabilities():
    frame = fit_all(FRAME, "site").codec.decode(np.log([[1, 2, 5], [6, 1, 1]]) + 900)
    assert list(frame.pop("prediction")) == ["south", "far east"]
    assert list(frame) == ["probability_far east", "probability_north", "probability_south"]
    np.testing.assert_allclose(frame, np.array([[1, 2, 5], [6, 1, 1]]) / 8)


@pytest.mark.parametrize("target", ["site", "flag", "yield", ["mass", "yield"]])
def test_the_codec_is_plain_data(target):
    def types(value):
        inner = value.values() if type(value) is dict else value if type(value) is list else []
        return {type(value)}.union(*map(types, inner))

    frame = FRAME.assign(flag=[0, 1] * 20, day=pd.date_range("2024-01-01", periods=40))
    codec = fit_all(frame, target).codec
    assert types(codec.to_dict()) <= {str, int, float, bool, type(None), list, dict}
    assert TableCodec.from_dict(json.loads(json.dumps(codec.to_dict()))) == codec


def test_the_first_format_still_opens():
    stored = json.loads(FIXTURE.read_text())
    codec = TableCodec.from_dict(stored)
    x = codec.encode(pd.DataFrame({"size": [5], "shade": ["pale"], "day": ["1970-01-01"]})).x
    np.testing.assert_allclose(x, [[2, 1, -1]])
    np.testing.assert_allclose(codec.decode([[1.0]]), [[30]])
    for change, message in [({"version": 2}, "Upgrade"), ({"targets": None}, "damaged")]:
        with pytest.raises(UsageError, match=message):
            TableCodec.from_dict(stored | change)


def test_no_cell_is_a_formula(tmp_path):
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "a;=A1", "-1", "plain"]
    frame = pd.DataFrame({"prediction": labels, "=name": -0.1})
    write_predictions(frame, tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["prediction", "'=name"]
    safe = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =A1", "a;'=A1", "-1", "plain"]
    assert rows == [[label, "-0.1"] for label in safe]
    write_predictions(frame, tmp_path / "new" / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "new" / "out.parquet"), frame)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = save(tmp_path, "old")
    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(UsageError, match=r"table\.csv cannot be written: No space left"):
        write_predictions(FRAME, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_unfit_outputs_are_refused(tmp_path):
    path = save(tmp_path, "input")
    (tmp_path / "link.csv").symlink_to(path)
    for output, message in [
        (path, "overwrite an input"),
        (tmp_path / "link.csv", "overwrite an input"),
        (tmp_path, "is a folder"),
        (tmp_path / "out.xlsx", "Use .csv"),
        (path / "out.csv", "not a writable folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_predictions(FRAME, output, inputs=[path])
    assert path.read_text() == "input"
