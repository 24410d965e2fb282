"""A table's raw cells, and parsing its columns as numbers or dates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from qtorch.messages import counted
from qtorch.training.errors import UsageError

from .cells import as_numeric_text, is_numeric, matches, missing_codes, sample, with_float32
from .dates import parse_dates
from .names import as_list, quote
from .numbers import as_number, decimal_mark, parse_numbers, stray_marks, without_unit
from .options import TableOptions


@dataclass
class Table:
    """Columns of numbers or text, held by Arrow, so that no cell is a Python object.

    Attributes:
        source: What to call the table in a message.
        names: The columns' names; `column 0` and so on if `named` is false.
        columns: The cells. A column that the file declares categorical is dictionary-encoded.
        locate: Turns a row number into the user's terms, such as `line 12`.
        separator: A text file's separator.
        notes: Grows by a remark for each choice that is made for the user.
        usual_decimal: The decimal mark to assume when no cell tells.
        codes: The numbers that mean a missing value in each column, once it has been read.
    """

    source: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    locate: Callable[[int], str]
    options: TableOptions
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    named: bool = True
    usual_decimal: str | None = None
    codes: dict[str, list[float]] = field(default_factory=dict)

    @cached_property
    def marks(self) -> list[str]:
        """The user's markers of a missing value in any column, like pandas' `na_values`."""
        return as_list(self.options.missing)

    def __len__(self) -> int:
        return len(self.columns[0])

    def filled_width(self) -> int:
        """The width without the empty, unnamed columns that separators at line ends add."""
        width = len(self.names)
        while width > 1 and (not self.named or self.names[width - 1].startswith("Unnamed: ")):
            cells = self.columns[width - 1]
            if any(as_numeric_text(part).null_count < len(part) for part in (cells[:10], cells)):
                break
            width -= 1
        return width

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that the options give, or that the first rows agree on."""
        if self.options.decimal:
            return self.options.decimal
        # Numbers from a text file are stored as such only when written with decimal points.
        heads = [c[:100] for c in self.columns if self.separator or not is_numeric(c)]
        chunks = [chunk for head in heads for chunk in head.cast("large_string").chunks]
        return decimal_mark(as_numeric_text(pa.chunked_array(chunks, "large_string")), agreed=True)

    def cell_error(self, position: int, bad: np.ndarray, problem: str, advice: str) -> UsageError:
        """The error for the first of a column's `bad` cells, with its place and value."""
        row, count = int(bad.argmax()), int(bad.sum())
        value = str(self.columns[position][row]).strip()
        others = f" The column has {counted(count - 1, 'more such cell')}." if count > 1 else ""
        return UsageError(
            f"{self.source}, {self.locate(row)}, column {quote(self.names[position])}: "
            f"{quote(value)} {problem}.{others} {advice}"
        )

    def numbers(self, position: int, unit: str = "", advice: str = "") -> np.ndarray:
        """A column as float64, with NaN for missing values. Any other cell is an error."""
        cells = self.columns[position]
        if is_numeric(cells):
            values = cells.to_numpy().astype(np.float64, copy=False)
        else:
            text = without_unit(as_numeric_text(cells, self.marks), unit)
            mark = self._mark(position, text)
            values, bad = parse_numbers(text, mark)
            if bad.any():
                if bad[0] and self.named and self.separator:
                    advice = f"`unit_rows` skips rows of units below the header. {advice}"
                if matches(text.filter(bad)[:1], r"^[-+]?\d*[.,]\d+$")[0]:
                    advice = f"The decimal mark is read as {mark!r} (`decimal`). {advice}"
                advice = f"Correct it, or name it in `missing` if it marks a gap. {advice}".strip()
                raise self.cell_error(position, bad, "is not a number", advice)
            if not self.options.decimal and (stray := stray_marks(text, mark)).any():
                raise self._ambiguous_number(position, stray)
        name, given = self.names[position], [n for n in map(as_number, self.marks) if n is not None]
        if name not in self.codes:
            is_settled = given or self.options.missing in ([], "")
            self.codes[name] = [] if is_settled else missing_codes(values)
        if codes := given + self.codes[name]:
            values = np.where(np.isin(values, with_float32(codes)), np.nan, values)
        if np.count_nonzero(infinite := np.isinf(values)):
            advice = "Correct it or leave it empty."
            raise self.cell_error(position, infinite, "is not a finite number", advice)
        return values

    def _mark(self, position: int, text: pa.ChunkedArray) -> str:
        mark = (
            self.options.decimal
            or decimal_mark(sample(text), least=3)
            or self.decimal
            or decimal_mark(text)
            or self.usual_decimal
        )
        if mark:
            return mark
        # Files with semicolons come from countries where 1.234 may well be a thousand.
        ambiguous = matches(text, r"\d[.,]\d{3}\b" if self.separator == ";" else r"\d,\d{3}\b")
        if ambiguous.any():
            raise self._ambiguous_number(position, ambiguous)
        return "."

    def _ambiguous_number(self, position: int, cells: np.ndarray) -> UsageError:
        return self.cell_error(
            position,
            cells,
            "is ambiguous, as its mark may set off decimals or thousands",
            "Name the decimal mark with `decimal=point` or `decimal=comma`.",
        )

    def dates(
        self, position: int, usual_dayfirst: bool | None = None, advice: str = ""
    ) -> tuple[np.ndarray, bool | None]:
        """A column as days since 1970, and whether its days come first (None if immaterial)."""
        text = as_numeric_text(self.columns[position], self.marks)
        days = parse_dates(text)
        bad = {order: np.isnan(days[order]) & np.asarray(text.is_valid()) for order in days}
        differ = ~np.isclose(days[True], days[False], rtol=0, atol=0, equal_nan=True)
        dayfirst = self.options.dayfirst
        if dayfirst is None and differ.any():
            surplus = int(bad[False].sum() - bad[True].sum())
            dayfirst = surplus > 0 if surplus else usual_dayfirst
            if dayfirst is None:
                raise self.cell_error(
                    position,
                    differ,
                    "is ambiguous, as the day or the month may come first",
                    "Pass `dayfirst=true` or `dayfirst=false`.",
                )
        if bad[bool(dayfirst)].any():
            problem = "is not a date"
            if differ.any():
                problem += f" with the {'day' if dayfirst else 'month'} first (`dayfirst`)"
            advice = f"Write it like 2024-01-31 or 13:45, or name it in `missing`. {advice}"
            raise self.cell_error(position, bad[bool(dayfirst)], problem, advice.strip())
        return days[bool(dayfirst)], dayfirst
