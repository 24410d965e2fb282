"""However a table is saved, it gives the numbers of the clean one or a message with the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from qtorch.training.errors import UsageError
from qtorch.training.tables import TableOptions, prepare
from tests.training.tables.samples import ROWS, clean_frame, fit_all, save

FRAME = clean_frame()
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def with_line(line, at=10):
    return HEADER + "".join(LINES[:at]) + line + "".join(LINES[at:])


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "decimal commas, no header": FRAME.to_csv(index=False, sep=";", decimal=",", header=False),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "aligned with spaces": FRAME.to_csv(index=False, sep=" ").replace(" ", "   "),
    "numpy header": "# " + FRAME.to_csv(index=False, sep=" "),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark, no header": "\ufeff" + BODY,
    "windows": CLEAN.replace("\n", "\r\n").rstrip(),
    "old mac": CLEAN.replace("\n", "\r"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "space before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "no header": BODY,
    "numbered header": "0,1,2,3\n" + BODY,
    "blank lines": "\n\n" + with_line("\n") + "\n\n",
    "line of spaces": with_line("   \n"),
    "empty rows": ",,,\n" + with_line(",,,\n") + ",,,\n,,,\n",
    "index": FRAME.to_csv(),
    "shuffled index": FRAME.set_axis(np.arange(ROWS) * 7 % 41).to_csv(),
    "named index": FRAME.to_csv(index_label="CustomerID"),
    "index, no header": FRAME.to_csv(header=False),
    "row names of R": FRAME.set_axis(range(1, ROWS + 1)).to_csv(index_label=False),
    "title": "Harvest, by site\n\n" + CLEAN,
    "title, no header": "Harvest\n" + BODY,
    "padded title": "Harvest 2024,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-01-31,,\nRows,40,,\n" + CLEAN,
    "group names": "soil,soil,soil,crop\n" + CLEAN,
    "comments": "# field trial\n# units: SI\n" + with_line("# second day\n"),
    "declared separator": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "separator at line ends": CLEAN.replace("\n", ",\n"),
    "separator at row ends": HEADER + BODY.replace("\n", ",\n"),
    "separator at line ends, no header": BODY.replace("\n", ",\n"),
    "files joined": with_line(HEADER),
    "totals": CLEAN + "Total,,180.5,3.2\n",
    "letter case": CLEAN.replace("north", "North", 3),
    "full stops": CLEAN.replace("north", "north.", 3),
}


def assert_same_as_clean(source, **options):
    splits = fit_all(source, **options)
    numbers = FRAME[["mass", "depth", "yield"]].to_numpy()
    numbers = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    sites = pd.get_dummies(FRAME["site"]).to_numpy()
    expected = np.column_stack([numbers[:, 0], sites, numbers[:, 1]])
    np.testing.assert_allclose(splits.train.x, expected, atol=1e-13)
    np.testing.assert_allclose(splits.train.y, numbers[:, 2:], atol=1e-13)


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_clean_table(tmp_path, form):
    path = save(tmp_path, SAME_TABLE[form])
    assert_same_as_clean(path)
    np.testing.assert_array_equal(prepare(path).test.y, prepare(FRAME).test.y)


def test_other_containers(tmp_path):
    FRAME.set_axis(np.arange(ROWS) * 7 % 41).to_parquet(tmp_path / "a.PARQUET")
    FRAME.set_axis(pd.Index(np.arange(ROWS) * 7, name="id")).to_parquet(tmp_path / "b.parquet")
    assert_same_as_clean(tmp_path / "a.PARQUET")
    assert_same_as_clean(tmp_path / "b.parquet")
    assert_same_as_clean(save(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz"))
    assert_same_as_clean(FRAME.astype({"site": "category", "mass": object}))


def test_options_settle_the_layout(tmp_path):
    path = save(tmp_path, "1:2:3:4\n5:6:7:8\n" + BODY.replace(",", ":"))
    assert_same_as_clean(path, separator=":", skip_rows=2, header=False)


def test_headers_of_figures(tmp_path):
    pair = FRAME[["mass", "yield"]].set_axis([0, 1], axis=1)
    spectra = pd.DataFrame(np.sin(np.arange(8 * ROWS)).reshape(ROWS, 8), columns=np.arange(8) / 2)
    assert len(fit_all(save(tmp_path, pair.to_csv())).train) == ROWS
    assert len(fit_all(save(tmp_path, spectra.to_csv(index=False))).train) == ROWS
    with pytest.raises(UsageError, match=r"`header="):
        prepare(save(tmp_path, pair.to_csv(index=False)))


def test_a_header_of_years_is_a_header(tmp_path):
    path = save(tmp_path, "2020,site,2021,2022\n" + BODY)
    assert fit_all(path, header=True).codec.target_names == ["2022"]
    assert fit_all(save(tmp_path, "2020,site,2021,y\n" + BODY)).codec.target_names == ["y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,,\n", "is empty"),
        (HEADER, "no rows of data"),
        (HEADER + LINES[0], "nothing to learn"),
        (HEADER + "".join(LINES[:4]), "4 rows with a target"),
        (with_line("1.5,north,2.5\n"), "line 12 has 3 fields"),
        (with_line("1,500.5,north,2.5,1\n"), "line 12 has 5 fields"),
        (with_line('1.5,"north,2.5,1\n'), "line 12"),
        (with_line('1.5,north,2.5,"1\n'), "line 12: a quotation mark"),
        (with_line('1,"north,2,1\n2,"south,3,4\n'), "line 12: a quotation mark"),
        (with_line("1.5,north,2..5,1\n"), "line 12, column 'depth': '2..5' is not a number"),
        (with_line("1.5,north,2,1O\n"), "line 12, column 'yield': '1O' is not a number"),
        (with_line("inf,north,2,1\n"), "line 12, column 'mass': 'inf' is not a finite"),
        (with_line("#DIV/0!,north,2,1\n"), "'#DIV/0!' is not a number"),
        ("Title\n\n" + with_line('\n1,"a\nb",2,3\nx,north,2,1\n'), "line 17, column 'mass': 'x'"),
        ("1.5x,north,2,1\n" + BODY, "`header="),
        (HEADER + FRAME.to_csv(index=False, header=False).replace(".", ","), "has 4 fields"),
        ("y\n" + "".join(f"{n}.5\n" for n in range(20)), "no column to learn from"),
        (",".join(["1"] * 10_001) + "\n", "limit is 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_gets_its_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        prepare(save(tmp_path, content))


def test_a_wrong_path_gets_its_cause(tmp_path):
    save(tmp_path, CLEAN, "harvest.csv")
    for path, message in [
        (tmp_path / "harvst.csv", "Did you mean 'harvest.csv'"),
        (tmp_path, "is a folder"),
        (save(tmp_path, "PK", "book.zip"), "as CSV, Parquet or xlsx"),
        (save(tmp_path, CLEAN, "text.parquet"), "cannot be read"),
        (save(tmp_path, CLEAN, "text.csv.gz"), "cannot be read"),
        (np.zeros((9, 2)), "pandas.DataFrame"),
    ]:
        with pytest.raises(UsageError, match=message):
            prepare(path)


@pytest.mark.parametrize(
    "option",
    [{"separator": "::"}, {"decimal": ";"}, {"encoding": "hex"}, {"skip_rows": -1}, {"task": "x"}],
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(UsageError, match=f"`{next(iter(option))}` is"):
        TableOptions(**option)
