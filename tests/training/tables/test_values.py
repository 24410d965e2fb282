"""Cells are read as the numbers and dates that they spell, or refused."""

import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch.training.errors import UsageError
from qtorch.training.tables import prepare
from tests.training.tables.samples import clean_frame, fit_all, in_user_units, read_column, save

VALUES = [1234.5, -0.25, 12, 1234567, -3000, 0.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234.5", "-.25", "+12", "1,234,567", "-3,000", "0.5"],
        ["1.234,5", "-0,25", "12", "1.234.567", "-3.000", "0,5"],
        ["1\u00a0234,5", "−0,25", "12", "1 234 567", "-3\u202f000", ",5"],
        ["1'234.5", "0.25-", "１２", "12,34,567", "-3'000", "50%"],
        ["$1,234.50", "($0.25)", "$12", "$1,234,567", "-$3,000", "$0.50"],
        ["1234,5 €", "-0,25 €", "12 €", "1234567 €", "-3000 €", "0,5 €"],
        ["1234.5 kg", "-0.25 kg", "12kg", "1234567 kg", "-3000 kg", "0.5 kg"],
        ["1.2345E+03", "-2.5e-1", "12.", "1.234567e6", "-3e3", "5E-1"],
    ],
)
def test_spellings_of_numbers(tmp_path, cells):
    np.testing.assert_allclose(read_column(tmp_path, cells), VALUES, atol=1e-8)


@pytest.mark.parametrize(("separator", "mark"), [(",", ","), (";", ","), (";", "."), ("\t", ",")])
def test_a_mark_that_may_be_decimal_or_thousands_is_not_guessed(tmp_path, separator, mark):
    cells = [f"{n}{mark}250" for n in range(1, 7)]
    with pytest.raises(UsageError, match=r"line 2.*ambiguous.*`decimal="):
        read_column(tmp_path, cells, separator)
    for decimal in ".,":
        values = (np.arange(1, 7) + 0.25) * (1 if decimal == mark else 1000)
        np.testing.assert_allclose(read_column(tmp_path, cells, separator, decimal=decimal), values)


def test_a_file_with_both_decimal_marks_settles_nothing(tmp_path):
    rows = "".join(f"{n},5;{n}.25;{n}.125;{n}.250\n" for n in range(1, 9))
    with pytest.raises(UsageError, match="ambiguous"):
        prepare(save(tmp_path, "a;b;c;y\n" + rows))


def test_one_leading_zero_does_not_make_a_code(tmp_path):
    np.testing.assert_allclose(read_column(tmp_path, [*range(100, 130, 3), "012"])[-1], 12)


@pytest.mark.parametrize("slip", ["3,456", "3,4", "3.4.5", "3 4", "10²", "about 3", "0x1F"])
def test_a_slip_among_decimals_is_an_error(tmp_path, slip):
    with pytest.raises(UsageError, match=f"line 14, column 'a': '{slip}'"):
        read_column(tmp_path, [f"{n}.125" for n in range(12)] + [slip])


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "?", "-", "None", "#N/A", " null "])
def test_a_missing_number_becomes_the_median(tmp_path, gap):
    np.testing.assert_allclose(read_column(tmp_path, [1.5, 2, gap, 3, 4, 90])[2], 3)


@given(st.lists(st.floats(-1e150, 1e150), min_size=6, max_size=20, unique=True))
def test_floats_survive_a_file_exactly(tmp_path_factory, values):
    frame = pd.DataFrame({"x": values, "y": np.arange(len(values)) + 0.5})
    folder = tmp_path_factory.mktemp("floats")
    expected = fit_all(frame)
    for style in ({}, {"sep": ";", "decimal": ",", "float_format": "%.17e"}):
        splits = fit_all(save(folder, frame.to_csv(index=False, **style)))
        np.testing.assert_array_equal(splits.train.x, expected.train.x)
    restored = in_user_units(expected.codec, expected.train.x)[:, 0]
    np.testing.assert_allclose(restored, values, atol=1e-15 * np.abs(values).max(), rtol=0)


MOMENTS = [
    datetime.datetime(2023, 1, 5, 9, 30) + n * datetime.timedelta(37, 4500) for n in range(8)
]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y"),
        *("%d-%b-%y", "%A, %d %B %Y", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m"),
        *("%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M+02:00", "%H:%M", "%b %Y"),
    ],
)
def test_spellings_of_dates(tmp_path, spelling):
    cells = [moment.strftime(spelling) for moment in MOMENTS]
    epoch = datetime.datetime(1900 if spelling == "%H:%M" else 1970, 1, 1)
    days = [
        (datetime.datetime.strptime(c, spelling) - epoch).total_seconds() / 86400 for c in cells
    ]
    expected = np.array(days) - (2 / 24 if "+02" in spelling else 0)
    np.testing.assert_allclose(read_column(tmp_path, cells), expected, rtol=0, atol=1e-9)


def test_the_order_of_day_and_month_is_not_guessed(tmp_path):
    cells = [f"0{n}/01/1970" for n in range(1, 7)]
    with pytest.raises(UsageError, match=r"line 3.*'02/01/1970'.*`dayfirst="):
        read_column(tmp_path, cells)
    np.testing.assert_allclose(read_column(tmp_path, cells, dayfirst=True), range(6), atol=1e-9)
    months = read_column(tmp_path, cells, dayfirst=False)
    np.testing.assert_allclose(months, [0, 31, 59, 90, 120, 151], atol=1e-9)


def test_an_impossible_date_is_an_error(tmp_path):
    with pytest.raises(UsageError, match=r"line 7.*'2023-02-30' is not a date"):
        read_column(tmp_path, [f"2023-02-{n}" for n in range(25, 29)] + ["", "2023-02-30"])


def test_dates_bring_the_cycles_that_they_span():
    hours = np.arange(0, 24 * 30, 5)
    frame = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h")})
    splits = fit_all(frame.assign(y=np.sqrt(hours)))
    names = [feature.name for feature in splits.codec.features]
    assert len(names) == 5
    sine = splits.train.x[:, names.index("at (sine of day)")]
    np.testing.assert_allclose(sine, np.sin(2 * np.pi * hours / 24), atol=1e-9)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, data):
    frame = clean_frame()[:9].assign(day="2024-01-15")
    text = frame.to_csv(index=False, sep=data.draw(st.sampled_from(",;\t ")))
    for _ in range(data.draw(st.integers(1, 4))):
        start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 400))
        patch = data.draw(st.text('\n\r",;\t .#-%e1é\0', max_size=4))
        text = text[:start] + patch + text[start + (length if length % 5 == 0 else length % 3) :]
    path = save(tmp_path_factory.mktemp("damaged"), text)
    codec = fit_all(frame, "yield").codec
    for attempt in (lambda: prepare(path, "yield").train, lambda: codec.encode(path)):
        with contextlib.suppress(UsageError):
            assert np.isfinite(attempt().x).all()
