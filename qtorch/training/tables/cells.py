"""Cells as text: what counts as missing, and when two spellings are one category."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# "None", "-" and "Na" are missing numbers but are real categories.
MISSING_TEXT = ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "\\N"]
MISSING_TEXT += ["NULL", "null"]
MISSING_NUMERIC_TEXT = [*(text.lower() for text in MISSING_TEXT), "none", "missing", "n.a"]
# Among numbers or dates, any run of these is missing too: ***, .., : or a dash.
FILLERS = " \t*.:-–—…"
# What loggers and surveys write for a missing number: 99, -999, 999.9 and so on, and fill values.
_NINES = [float("9" * n + "." + "9" * places) for n in range(2, 8) for places in range(8 - n)]
_CODES = [*_NINES, *(-code for code in _NINES), -9.99, -9.999, -999.25, -6999, -7777, -7999, -8888]
_CODES += [-9900, -32767, -32768, 1e20, 1e30, -1e30, 9.96921e36, -3.4028235e38]
TEXT_TYPES = (pa.large_string(), pa.string())
_SAMPLE_SIZE = 1000


def is_numeric(cells: pa.ChunkedArray) -> bool:
    """Whether the cells are stored as numbers, rather than as text."""
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def as_numeric_text(cells: pa.ChunkedArray, marks: Sequence[str] = ()) -> pa.ChunkedArray:
    """Trimmed text of numbers or dates, with nulls for missing values and `marks` (na_values)."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    missing = pc.is_in(pc.utf8_trim(pc.ascii_lower(text), FILLERS), pa.array(MISSING_NUMERIC_TEXT))
    if marks:
        missing = pc.or_(missing, pc.is_in(text, pa.array(marks)))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def with_float32(codes: list[float]) -> list[float]:
    """The codes, and what they become when they are stored as float32."""
    return sorted({*codes, *(float(np.float32(code)) for code in codes if abs(code) < 3.41e38)})


_ANY_CODE = set(with_float32(_CODES))


def missing_codes(values: np.ndarray) -> list[float]:
    """The usual codes for a missing number that lie far beyond all of a column's other values."""
    if _ANY_CODE.isdisjoint((np.fmin.reduce(values), np.fmax.reduce(values))):
        return []
    coded = np.isin(values, list(_ANY_CODE))
    others = np.unique(values[~coded & ~np.isnan(values)])
    # Among prices such as 19.99 and 249, a value such as 999 is a price, not a missing-value code.
    prices = sum(f"{value:g}".endswith("9") for value in others[:20]) > len(others[:20]) / 2

    def is_far(code: float) -> bool:
        count = np.isin(values[coded], with_float32([code])).sum()
        farthest_other = (others * np.sign(code)).max()
        return (
            count > 0
            and abs(code) > (2.5 if count > 1 or abs(code) > 999 else 10) * farthest_other
            and (code < 0 or not prices)
        )

    return [float(code) for code in _CODES if len(others) > 1 and is_far(code)]


def sample(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells spread evenly over the column, enough to tell what it holds."""
    return cells.take(np.arange(0, len(cells), max(1, len(cells) // _SAMPLE_SIZE)))


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells hold the regular expression. Missing ones do not."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def distinct(text: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's index among the distinct values (-1 if missing), and those values."""
    values = pc.unique(text).drop_null()
    return np.asarray(pc.index_in(text, values).fill_null(-1)), values


def spellings(cells: pa.ChunkedArray, marks: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each cell's index (or -1) in a list of trimmed spellings, where a missing one is empty."""
    text = cells if cells.type in TEXT_TYPES else cells.cast(pa.large_string())
    # For a few cells, deduplicating costs more than it saves.
    codes, values = distinct(text) if len(text) > 50 else (np.arange(len(text)), text)
    labels = ((label or "").strip() for label in values.to_pylist())
    return codes, ["" if label in MISSING_TEXT or label in marks else label for label in labels]


def category_key(label: str) -> str:
    """The label without differences of spacing, case, Unicode form or a closing full stop.

    Labels of one or two letters keep their case: `a` and `A`, or `Aa` and `AA`, tend to differ.
    """
    key = " ".join(unicodedata.normalize("NFKC", label).split())
    key = key.removesuffix(".") if key[-2:-1].isalpha() else key
    return key.lower() if len(key) > 2 else key


@dataclass(frozen=True)
class Categories:
    """A column of text: `codes` index `labels`, which are sorted; -1 is missing."""

    codes: np.ndarray
    labels: pa.Array

    @classmethod
    def of(cls, cells: pa.ChunkedArray, marks: Sequence[str] = ()) -> "Categories":
        """Gather the cells into categories, each labelled with its commonest spelling."""
        codes, labels = spellings(cells, marks)
        keys = pa.array([*map(category_key, labels), ""], pa.large_string())
        # The empty key of missing values ranks first.
        merged = np.asarray(pc.rank(keys, tiebreaker="dense")).astype(np.int32) - 2
        trimmed, text = distinct(pa.array([*labels, ""], pa.large_string()))
        counts = np.bincount(trimmed[codes], minlength=len(text))[trimmed]
        order = np.lexsort((-counts, merged))
        commonest = order[np.unique(merged[order], return_index=True)[1][1:]]
        return cls(merged[codes], text.take(trimmed[commonest]))

    def counts(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How many of these rows each category has."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.labels) + 1)[1:]
