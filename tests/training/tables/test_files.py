"""Files as they are downloaded: their formats, the text around their rows, and their codes."""

import bz2
import gzip
import lzma
import re
import zipfile
from dataclasses import replace
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch.training.errors import UsageError
from qtorch.training.tables import TableCodec, TableOptions, atomic_path, files, write_predictions
from tests.training.tables.samples import ROWS, fit_all, in_user_units, read_column, save
from tests.training.tables.test_layouts import (
    BODY,
    CLEAN,
    FRAME,
    HEADER,
    assert_same_as_clean,
    with_line,
)

SPACED = FRAME.to_csv(index=False, sep=" ")
NAMES = list(FRAME)
PROSE = "Readings of the trial, taken in 2024 by hand\nand checked twice by two of us\n"
SURROUNDED = {
    "units": with_line("kg,,m,t/ha\n", at=0),
    "units of one column": with_line(",,m,\n", at=0),
    "logger": "LOGGER,7,v1\n" + with_line("kg,text,m,t\nAvg,,Avg,Tot\n", at=0),
    "logger files joined": with_line("kg,,m,t\n", at=0).replace(
        "\n" + BODY.splitlines()[9], f"\n{HEADER}kg,,m,t\n{BODY.splitlines()[9]}"
    ),
    "site details": "Maker,Site,Height,Zone\nACME,17,high,UTC\n" + CLEAN,
    "long preamble": PROSE * 30 + CLEAN,
    "notes": CLEAN + "\nmass: in kg, dry\nMade in 2024\n",
    "padded notes": CLEAN + "Source: the trial,,,\n,,,\nLast updated in May,,,\n",
    "summary": CLEAN + "\nmean,,4.1,0.2\nsd,,1.1,1.3\n",
    "totals and notes": CLEAN + "Total,,180.5,3.2\n* provisional\n",
    "names in a comment": '# free to reuse\n# "these are provisional\n' * 200 + "# " + SPACED,
    "comments above names": "# free to reuse\n# ask us before quoting\n" + SPACED,
    "names and units in comments": "#" + SPACED.replace("\n", "\n#kg - m m\n", 1),
    "ruled": "Trial\n=====\n"
    + SPACED.replace("\n", "\n---- ---- ---- ----\n", 1)
    + "\nEnd of file",
}


@pytest.mark.parametrize("form", SURROUNDED)
def test_the_text_around_a_table_is_skipped_with_a_note(tmp_path, form):
    path = save(tmp_path, SURROUNDED[form])
    assert_same_as_clean(path)
    splits = fit_all(path)
    assert [name.strip("#") for name in splits.codec.columns] == NAMES
    assert "skipped" in " ".join(splits.notes)


@settings(max_examples=40)
@given(
    above=st.lists(st.sampled_from(["", "# a b c", "Trial of 2024", "Rows: 40", "-----"])),
    below=st.lists(st.sampled_from(["", "# a b c", "Source: the trial", "a: b; c | d"])),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    word=st.text("äéñß€°µ–“Å", min_size=1, max_size=3),
)
def test_no_row_or_letter_is_lost(
    tmp_path_factory, above, below, separator, line_end, encoding, word
):
    frame = FRAME.replace("south", f"sü{word}d")
    lines = [*above, *frame.to_csv(index=False, sep=separator).splitlines(), *below]
    path = save(tmp_path_factory.mktemp("text"), line_end.join(lines).encode(encoding))
    found, expected = fit_all(path).codec, fit_all(frame).codec
    assert (found.encoders, found.targets) == (expected.encoders, expected.targets)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (with_line("5s,15s,20d,14n\n", at=0), "`unit_rows`", {"unit_rows": 1}),
        (CLEAN + "1,2\n3,4\n", "line 42 has 2 fields.*`skip_footer`", {"skip_footer": 2}),
        (CLEAN + "1O,north,2O,3O\n", "line 42.*not a number", {"skip_footer": 1}),
        (CLEAN.encode("utf-16-le"), "`encoding=utf-16-le`", {"encoding": "utf-16-le"}),
        (CLEAN.replace("south", "sť").encode("cp1250"), "`encoding=", {"encoding": "cp1250"}),
    ],
    ids=["units", "second table", "typos", "utf-16-le", "cp1250"],
)
def test_what_is_in_doubt_is_refused_and_an_option_settles_it(tmp_path, content, message, option):
    path = save(tmp_path, content)
    with pytest.raises(UsageError, match=message):
        fit_all(path)
    assert_same_as_clean(path, **option)


def test_rows_that_only_look_like_remarks_are_kept(tmp_path):
    rows = "".join(f"#{n % 3}a,{n}.5,{n * n}.5\n" for n in range(9))
    text = f"tag,x,y\n#0a,ND,ND\n{rows}#1a,ND,ND\nlast,,\n"
    codec = fit_all(save(tmp_path, text), missing="ND").codec
    assert len(codec.encode(save(tmp_path, text))) == 12


def test_a_late_byte_decides_the_encoding_and_a_named_one_is_kept(tmp_path):
    path = save(tmp_path, (HEADER + BODY * 1500).encode() + b"1.5,s\xfcd,2.5,3.5\n")
    assert "site=süd" in [feature.name for feature in fit_all(path).codec.features]
    with pytest.raises(UsageError, match="is not utf-8 text"):
        fit_all(path, encoding="utf-8")


@pytest.mark.parametrize("size", [200_000, 5_000_000])
def test_a_long_cell(tmp_path, size):
    frame = FRAME.assign(
        notes=["x" * size if row == 5 else f"it rained {row} days" for row in range(ROWS)]
    )
    assert_same_as_clean(save(tmp_path, frame.to_csv(index=False)), target="yield")


@pytest.mark.parametrize(
    "years", ["2019,2020,2021", "1990,2000,2005", "2022,2021,2020", "1/22/20,1/23/20,1/24/20"]
)
@pytest.mark.parametrize("above", ["", '"Source","Indicators",\n\n"Revised","2020-01-01",\n'])
def test_a_header_of_years_or_dates(tmp_path, years, above):
    rows = FRAME[["site", "mass", "depth", "yield"]].to_csv(index=False, header=False)
    splits = fit_all(save(tmp_path, f"{above}Region,{years}\n{rows}"))
    assert (splits.codec.columns, len(splits.train)) == (["Region", *years.split(",")], ROWS)


def test_stored_row_numbers_never_point_at_other_rows(tmp_path):
    from qtorch.training.options import DataOptions
    from qtorch.training.provenance import Provenance

    options = DataOptions(path=str(save(tmp_path, CLEAN)))
    source, codec, parts, _ = Provenance.read(options, 0, "float32")
    released = replace(source, hashes={})
    again = released.reread(["test"], codec, "float32")
    np.testing.assert_array_equal(again["test"].x, parts["test"].x)
    shifted = replace(released, split={part: rows + 1 for part, rows in source.split.items()})
    with pytest.raises(UsageError, match="now gives other rows"):
        shifted.reread(["test"], codec, "float32")


def test_ranges_far_down_a_file_are_no_header(tmp_path):
    rows = [f"{n},{'<1' if n < 30 else '1-2'},{n % 3}-9,a\n" for n in range(80)]
    assert len(fit_all(save(tmp_path, "".join(rows)), 0, header=False).train) == 80
    with pytest.raises(UsageError, match=r"line 1.*`header="):
        fit_all(save(tmp_path, "".join(rows)), 0)


def test_years_in_every_row_are_data_and_a_single_one_is_in_doubt(tmp_path):
    rows = "".join(f"{'ab'[n % 2]},{1990 + n},{2000 + n % 7}\n" for n in range(20))
    assert len(fit_all(save(tmp_path, rows)).train) == 20
    path = save(tmp_path, "Region,2022\n" + FRAME[["site", "yield"]].to_csv(index=False)[11:])
    with pytest.raises(UsageError, match="`header="):
        fit_all(path)
    assert len(fit_all(path, header=True).train) == ROWS


def test_a_model_that_took_the_years_for_a_row_still_counts_it(tmp_path):
    rows = FRAME[["site", "mass", "yield"]].to_csv(index=False, header=False)
    path = save(tmp_path, "Region,2020,2021\n" + rows)
    splits = fit_all(path, header=False)
    np.testing.assert_array_equal(splits.codec.encode(path, dtype="float64").x, splits.train.x)


@pytest.mark.parametrize("gap", ["***", "..", ":", "---", -999, "-999.0", -99.99, 9999, -7999])
def test_a_mark_of_a_missing_number_becomes_the_median(tmp_path, gap):
    np.testing.assert_allclose(read_column(tmp_path, [1.5, 2, gap, 3, 4, 90])[2], 3)


@pytest.mark.parametrize(
    "cells",
    [
        [12, 55, 99, 99, 71, 40],
        [3, 99, 21, 14, 2, 8],
        [-999, -999, -640, 30, 1200, 7],
        [9.99, 19.99, 29.99, 99.99, 99.99, 9.99],
        [0, 41310, 99999, 99999, 5178, 0],
    ],
)
def test_nines_among_their_like_are_real(tmp_path, cells):
    np.testing.assert_allclose(read_column(tmp_path, cells), cells, atol=1e-9)


def test_the_user_names_the_marks(tmp_path):
    cells = [1, 2, -999, "-200,0", 4, "M", 5]
    read = read_column(tmp_path, cells, missing=[-200, "M"])
    np.testing.assert_allclose(read, [1, 2, -999, 2, 4, 2, 5])
    read = read_column(tmp_path, cells, missing="M")
    np.testing.assert_allclose(read, [1, 2, -999, -200, 4, 1, 5])
    cells = [1, 2, -999, 4, 5]
    np.testing.assert_allclose(read_column(tmp_path, cells, missing=[]), cells)
    np.testing.assert_allclose(read_column(tmp_path, cells, missing="M"), [1, 2, 2, 4, 5])


def test_marks_and_codes_are_stored_and_an_older_codec_has_none():
    frame = FRAME.copy()
    frame.loc[:3, ["depth", "site"]] = -99.99, "unknown"
    frame.loc[38:, "yield"] = -999
    splits = fit_all(frame, missing="unknown")
    assert len(splits.train) == 38
    assert "Read -99.99, -999 as missing in 'yield', 'depth'" in " ".join(splits.notes)
    stored = splits.codec.to_dict()
    new = pd.DataFrame({"mass": [-999], "site": "unknown", "depth": np.float32(-99.99)})
    gaps = new.assign(site=None, depth=np.nan)
    codec = TableCodec.from_dict(stored)
    np.testing.assert_array_equal(codec.encode(new).x, codec.encode(gaps).x)
    assert in_user_units(codec, codec.encode(new).x)[0, 0] == pytest.approx(-999)
    older = TableCodec.from_dict({k: v for k, v in stored.items() if k not in ("marks", "codes")})
    x = in_user_units(older, older.encode(frame, dtype="float64").x)
    assert x[0, [feature.name for feature in older.features].index("depth")] == pytest.approx(
        -99.99
    )


@pytest.mark.parametrize("kind", ["string", "category", object])
def test_one_row_is_encoded_as_it_is_among_many(kind):
    frame = FRAME.assign(
        flag=[True, False] * 20,
        store_id=np.arange(ROWS) % 3 * 10**11,
        day=pd.date_range("2024-01-01", periods=ROWS),
    )
    frame.loc[::7, ["site", "depth", "day"]] = None
    splits = fit_all(pd.concat([frame] * 2), "yield")
    frame = frame.astype({"site": kind} if kind is not object else object)
    for row in range(8):
        x = splits.codec.encode(frame.iloc[[row]], dtype="float64").x
        np.testing.assert_array_equal(x[0], splits.train.x[row])


def workbook(folder, sheets, corner="A1"):
    """The least that makes an .xlsx file, from each sheet's rows."""

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{place}"><v>{value}</v></c>'

    listed = links = ""
    with zipfile.ZipFile(folder / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        for n, (name, rows) in enumerate(sheets.items()):
            listed += f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}"/>'
            links += (
                f'<Relationship Id="r{n}" Type="{OFFICE}/worksheet" Target="worksheets/{n}.xml"/>'
            )
            cells = "".join(
                f"<row>{''.join(cell(f'{chr(66 + c)}{r + 1}', v) for c, v in enumerate(row))}</row>"
                for r, row in enumerate(rows)
            )
            sheet = f'<dimension ref="A1:{corner}"/><sheetData>{cells}</sheetData>'
            book.writestr(f"xl/worksheets/{n}.xml", f"<worksheet>{sheet}</worksheet>")
        root = f'<Relationship Id="r" Type="{OFFICE}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        sheets = f'<workbook xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>'
        book.writestr("xl/workbook.xml", sheets)
    return folder / "book.xlsx"


OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
CELLS = [NAMES, *FRAME.to_numpy().tolist()]


def test_a_workbook_is_read_by_the_rules_of_text(tmp_path):
    rows = [["Trial\n2024"], [], NAMES, ["kg", None, "m", "t"], *CELLS[1:], [], ["Source: us"]]
    assert_same_as_clean(workbook(tmp_path, {"Read me": [["By hand"]], "Data": rows, "Spare": []}))
    rows[10] = ["heavy", "north", 1, 2]
    with pytest.raises(UsageError, match="line 11, column 'mass': 'heavy'"):
        fit_all(workbook(tmp_path, {"Data": rows}))


def test_one_of_several_tables_has_to_be_named(tmp_path):
    path = workbook(tmp_path, {"2023": CELLS[:20], "This year": CELLS})
    for sheet in (None, "2025"):
        with pytest.raises(UsageError, match="`sheet`: '2023', 'This year'"):
            fit_all(path, sheet=sheet)
    assert_same_as_clean(path, sheet="this year")


ARFF = "% A trial\n@relation r\n@attribute mass real\n@attribute site {north,south,'far east'}\n"
ARFF += "@attribute depth real\n@attribute yield real\n@data\n"


def test_arff(tmp_path):
    text = ARFF.replace("'far east'", "far_east") + BODY.replace("far east", "far_east")
    assert_same_as_clean(save(tmp_path, gzip.compress(text.encode()), "a.arff.gz"))
    rows = "".join(f"{'?' if n == 2 else n * n},{(3, 8, 20)[n % 3]}\n" for n in range(9))
    text = "@relation r\n@attribute x real\n@attribute y {3,8,20}\n@data\n" + rows
    assert fit_all(save(tmp_path, text, "a.arff")).codec.classes == ["20", "3", "8"]
    with pytest.raises(UsageError, match=r"cannot be read as ARFF.*no strings"):
        fit_all(save(tmp_path, text.replace("real", "string"), "a.arff"))


def test_the_limit_counts_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 50_000)
    text = (HEADER + BODY * 100).encode()
    pd.concat([FRAME] * 100).to_parquet(tmp_path / "rows.parquet", index=False)
    FRAME.assign(site="x" * 5000).to_parquet(tmp_path / "text.parquet")
    for path in [
        save(tmp_path, text),
        save(tmp_path, gzip.compress(text), "a.csv.gz"),
        save(tmp_path, lzma.compress(text), "a.arff.xz"),
        tmp_path / "rows.parquet",
        tmp_path / "text.parquet",
        workbook(tmp_path, {"Data": CELLS * 20}),
    ]:
        with pytest.raises(UsageError, match="more than the limit"):
            fit_all(path)
    with pytest.raises(UsageError, match="stray cells"):
        fit_all(workbook(tmp_path, {"Data": CELLS}, corner="AZ5000"))
    assert_same_as_clean(workbook(tmp_path, {"Data": CELLS}))


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.csv.xz", "a.csv.zst", "a.arff"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(UsageError, match=re.escape(f"{name} cannot be read")):
        fit_all(save(tmp_path, CLEAN, name))


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        (".gz", gzip.decompress),
        (".BZ2", bz2.decompress),
        (".xz", lzma.decompress),
        (".zst", lambda data: pa.decompress(data, len(CLEAN), "zstd", asbytes=True)),
    ],
)
def test_the_name_of_an_output_decides_its_compression(tmp_path, suffix, unpack):
    path = tmp_path / f"out.tsv{suffix}"
    write_predictions(FRAME, path)
    assert unpack(path.read_bytes()).decode() == CLEAN.replace(",", "\t")
    assert_same_as_clean(path)


def test_a_failed_write_names_its_file_and_cause(tmp_path):
    def draw():
        with atomic_path(tmp_path / "plot.png") as temporary:
            temporary.write_text("half")
            raise OSError(27, "in the words of some library")

    with pytest.raises(UsageError, match=r"plot\.png cannot be written: File too large"):
        draw()
    assert not list(tmp_path.iterdir())


def test_a_negative_count_of_lines_is_refused():
    with pytest.raises(UsageError, match="`skip_footer` is -1"):
        TableOptions(skip_footer=-1)
