"""What each column holds: numbers, categories, dates, or nothing that a model should use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtorch.training.errors import UsageError

from .cells import Categories, as_numeric_text, is_numeric, matches, sample
from .dates import look_like_dates
from .names import listing, quote, select, words
from .numbers import readings, shared_unit, without_unit
from .table import Table

IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|rownames?|level 0|nr|serial"
    r"|(sample|record|row|case|serial|patient|customer|order|account|ticket|phone|subject)"
    r"( code)? (number|num|no|nr)"
)
_QUANTITIES = {"x", "t", "n", "time", "step", "epoch", "day", "week", "month", "year", "hour"}
_QUANTITIES |= {"age", "size", "count", "depth", "distance", "dose", "rank", "period"}
_REMARKS = {"comment", "comments", "note", "notes", "remark", "remarks", "description"}
MAX_CATEGORIES = 64
_FEW = 20
_LAST_YEAR = 2200
ROW_NUMBER = "a row number"


@dataclass(frozen=True)
class Column:
    """A column that has been read: float64 `values` of numbers or days, or categories."""

    name: str
    kind: str
    values: np.ndarray | Categories
    unit: str = ""
    dayfirst: bool | None = None


def read_features(table: Table, targets: list[int]) -> tuple[list[Column], dict[str, str]]:
    """The usable columns, and for each of the others the reason why it is left out."""
    forced: dict[int, str] = {}
    for option in ("categorical", "numeric", "ignore"):
        for position in select(getattr(table.options, option), table.names, option):
            other = "target" if position in targets else forced.get(position)
            if other:
                raise UsageError(
                    f"{quote(table.names[position])} is in both `{other}` and "
                    f"`{option}`. Keep one; `task` says how to read a target."
                )
            forced[position] = option
    read = {
        position: _read_feature(table, position, forced.get(position))
        for position in range(len(table.names))
        if position not in targets
    }
    if not any(isinstance(column, Column) for column in read.values()):
        # With nothing else to learn from, 0, 1, 2... is the x of a curve.
        for position in [p for p, reason in read.items() if reason == ROW_NUMBER][-1:]:
            read[position] = Column(table.names[position], "number", table.numbers(position))
    if coded := [name for name, codes in table.codes.items() if codes]:
        codes = ", ".join(sorted({f"{code:.10g}" for n in coded for code in table.codes[n]}))
        table.notes.append(f"Read {codes} as missing in {listing(coded)} (`missing=[]` keeps all).")
    columns = [column for column in read.values() if isinstance(column, Column)]
    return columns, {table.names[p]: why for p, why in read.items() if isinstance(why, str)}


def _read_feature(table: Table, position: int, forced: str | None) -> Column | str:
    name, cells = table.names[position], table.columns[position]
    if forced == "ignore":
        return "`ignore`"
    if forced == "categorical":
        return Column(name, "category", Categories.of(cells, table.marks))
    kind, unit = kind_of(cells, table.marks)
    if forced == "numeric":
        return Column(name, "number", table.numbers(position, unit), unit)
    is_identifier = IDENTIFIER.fullmatch(" ".join(words(name))) is not None
    advice = "If the column holds codes, name it in `categorical` or `ignore`."
    if kind == "date":
        days, dayfirst = table.dates(position, advice=advice)
        return Column(name, "date", days, dayfirst=dayfirst)
    if kind == "number":
        try:
            values = table.numbers(position, unit, advice)
        except UsageError:
            if not is_identifier:
                raise
        else:
            if (np.floor(values) < values).any():
                return Column(name, "number", values, unit)
            if _is_row_index(name, values[~np.isnan(values)], position):
                return ROW_NUMBER
            if not is_identifier:
                return Column(name, "number", values, unit)
    categories = Categories.of(cells, table.marks)
    if reason := _why_not_categories(name, categories, is_identifier):
        return reason
    if kind == "mixed":
        labels = listing(categories.labels[:_FEW].to_pylist())
        table.notes.append(
            f"{quote(name)} mixes numbers and words, and is read as categories: {labels}."
        )
    return Column(name, "category", categories)


def kind_of(cells: pa.ChunkedArray, marks: Sequence[str] = ()) -> tuple[str, str]:
    """`number`, `date`, `text` or `mixed`, and the unit that follows the numbers, if any.

    A column that is mostly numbers counts as numbers, so that its other cells are reported as
    typos. It is `mixed` only where those are too regular or too many to be typos.
    """
    if is_numeric(cells):
        return "number", ""
    text = sample(as_numeric_text(cells, marks).drop_null())
    if not len(text) or pa.types.is_dictionary(cells.type) or _are_codes(text):
        return "text", ""
    unit = shared_unit(text)
    is_number = np.logical_or(*readings(without_unit(text, unit)))
    # Numbers in mixed units count as numbers, so that they raise an error and are not dropped.
    if (
        matches(text, r"^[-+]?\d+[.,]\d+ ?[\pL°/]{1,5}$").mean() > 0.3
        and len(pc.unique(text)) > _FEW
    ):
        return "number", unit
    if is_number.mean() < 0.5:
        return ("date" if look_like_dates(text) else "mixed" if is_number.any() else "text"), ""
    others = np.asarray(pc.value_counts(text.filter(~is_number)).field("counts"))
    levels = pc.count_distinct(text).as_py()
    # Such as 2, 3, 4 and "5 or more".
    regular = len(others) and levels <= 12 and others.min() >= max(5, 0.05 * len(text))
    # Such as ticket numbers, a fair share of which have letters.
    lettered = matches(text.filter(~is_number), r"^\pL").sum()
    many = len(others) >= _FEW and lettered >= 0.15 * len(text)
    return ("mixed", "") if regular or many else ("number", unit)


def _are_codes(text: pa.ChunkedArray) -> bool:
    """Whether digits are padded with zeros, as in 007, too regularly for that to be a typo."""
    padded = matches(text, r"^0\d\d+$")
    if not padded.any() or not matches(text, r"^\d+$").all():
        return False
    same_width = len(pc.unique(pc.utf8_length(text))) == 1
    return bool(padded.mean() >= 0.2 or (same_width and padded.sum() >= 3))


def _is_row_index(name: str, values: np.ndarray, position: int) -> bool:
    """Whether whole numbers are an index: unnamed and all different, or counting the rows."""
    if len(values) < 2:
        return False
    if name.startswith("Unnamed: ") and (position == 0 or name == "Unnamed: 0"):
        return len(np.unique(values)) > min(_FEW, len(values) - 1)
    starts = values[0] in (0, 1) or (len(values) > _FEW and values[0] > _LAST_YEAR)
    counts = starts and bool((np.diff(values) == 1).all())
    return counts and not _QUANTITIES.intersection(words(name))


def _why_not_categories(name: str, categories: Categories, is_identifier: bool) -> str | None:
    counts = categories.counts()
    levels, filled = len(counts), int(counts.sum())
    if not levels:
        return "empty"
    spaces = np.asarray(pc.count_substring(categories.labels, " "))
    is_prose = np.average(spaces, weights=counts) >= 3 and levels > max(1, 0.15 * filled)
    if is_prose or (_REMARKS.intersection(words(name)) and levels > 0.05 * filled):
        return "free text"
    rows_each = filled / levels
    if levels == filled or (levels > _FEW and rows_each < (10 if is_identifier else 2.5)):
        return "an identifier"
    if np.sort(counts)[-MAX_CATEGORIES:].sum() < 0.1 * filled:
        return "too many categories"
    return None
