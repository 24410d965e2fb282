"""Reading text files. Arrow reads regular ones; Python's csv module first normalises others."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qtorch.messages import counted
from qtorch.training.errors import UsageError

from .cells import is_numeric
from .header_footer import ExpectedHeader, count_unit_rows, find_end, find_start, fit_header
from .names import listing, quote, unique_names
from .numbers import decimal_mark
from .options import TableOptions
from .sniffing import ONE_COLUMN, CellGrid, Record, filled, records, sample_rows
from .table import Table

_BLOCK = 1 << 21
_PLAIN_NUMBER = re.compile(r"( *-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)? *)?", re.ASCII)


def read_delimited(
    load: Callable[[list[str]], bytes], source: str, options: TableOptions, expected: ExpectedHeader
) -> Table:
    """Read separated values from the UTF-8 text that `load` gives, along with its notes."""
    notes: list[str] = []
    text = load(notes)
    line_end = text.find(b"\n", _BLOCK // 2)
    head = text if line_end < 0 else text[: line_end + 1]
    grid, rows = sample_rows(head, source, options, expected.names)
    first, named = find_start(rows, grid, source, options, expected)
    if any(filled(row.cells) for row in rows[:first]):
        notes.append(f"{source}: skipped the text above line {rows[first].line}.")
    if not named:
        heading_rows = 0
    elif options.unit_rows is None:
        heading_rows = 1 + count_unit_rows(rows[first + 1 :], grid)
    else:
        heading_rows = 1 + options.unit_rows
    heading, rows = rows[first : first + heading_rows], rows[first + heading_rows :]
    names = fit_header(heading[0], rows, grid.width, source) if named else range(grid.width)
    if named and first and grid.is_comment(heading[0].cells):
        notes.append(f"{source}: the names come from line {heading[0].line}: {listing(names, 4)}.")
    if unit_cells := filled([cell for row in heading[1:] for cell in row.cells]):
        notes.append(f"{source}: skipped {listing(unit_cells)} below the header (`unit_rows`).")
    skipped = heading[-1].last_line if named else rows[0].line - 1
    start = sum(map(len, islice(io.BytesIO(text), skipped)))
    if options.skip_footer is None:
        end = find_end(text, start, grid)
    else:
        end = max(start, len(text.removesuffix(b"\n").rsplit(b"\n", options.skip_footer)[0]))
    if footer := text[end:].decode().strip():
        lines = counted(footer.count("\n") + 1, "line")
        notes.append(f"{source}: skipped {lines} at the end (`skip_footer`): {quote(footer)}.")

    def body(text: bytes, notes: list[str]) -> Iterator[Record]:
        found = records(text[:end], grid.separator, skipped)
        return _data_rows(found, grid, heading, source, notes)

    numeric, columns = _plain_columns(rows, grid, options), None
    # Arrow knows nothing of comments, repeated headers, or spaces before a quotation mark.
    irregular_markers = [head.split(b"\n")[row.line - 1] for row in heading]
    irregular_markers += [b"\n" + mark for mark in (b"#", b"%", b"=") if mark in text]
    irregular = grid.separator in (" ", ONE_COLUMN) or f'{grid.separator} "'.encode() in head
    if not irregular and all(text.find(marker, start, end) < 0 for marker in irregular_markers):
        with suppress(pa.ArrowInvalid):
            columns = _parse(pa.py_buffer(text)[start:end], grid, numeric, _BLOCK)
    if columns is None:
        normalised = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
        writer = csv.writer(normalised, delimiter=grid.separator)
        writer.writerows(row.cells[: grid.width] for row in body(text, notes))
        columns = _parse(pa.py_buffer(normalised.detach().getbuffer()), grid, numeric, 2**30)

    def locate(row: int) -> str:
        # Reread the file for the line number, since only error messages need one.
        return f"line {next(islice(body(load([]), []), row, None)).line}"

    for column in columns:
        if (swallowing := _swallows_rows(column, grid)).any():
            place = locate(int(swallowing.argmax()))
            raise UsageError(f"{source}, {place}: a quotation mark is not closed.")
    names = unique_names(list(map(str, names)))
    return Table(source, names, columns, locate, options, grid.separator, notes)


def _data_rows(
    rows: Iterator[Record], grid: CellGrid, heading: list[Record], source: str, notes: list[str]
) -> Iterator[Record]:
    """The rows without comments and repeats of the heading.

    Rows of bare separators stay, so that predictions line up with the spreadsheet.
    """
    repeats, skipped = [row.cells for row in heading], []
    for row in rows:
        if grid.is_comment(row.cells) or [row.cells[0].lstrip("\ufeff"), *row.cells[1:]] in repeats:
            skipped.append(row.line)
        elif grid.fits(row.cells):
            yield row
        elif filled(row.cells):
            raise UsageError(
                f"{source}, line {row.line} has {counted(len(row.cells), 'field')} where the table "
                f"has {grid.width}: {listing(row.cells)}. Look for a lost or extra "
                f"{grid.separator!r} or quotation mark, or pass `separator`. `skip_rows`, "
                "`unit_rows` and `skip_footer` skip lines that are not data."
            )
    if skipped:
        lines = f"{counted(len(skipped), 'line')} of comments or headers"
        notes.append(f"{source}: skipped {lines} among the rows, first line {skipped[0]}.")


def _swallows_rows(cells: pa.ChunkedArray, grid: CellGrid) -> np.ndarray:
    """Which cells hold whole rows, as they do after a stray quotation mark."""
    if is_numeric(cells) or not pc.any(pc.match_substring(cells, "\n")).as_py():
        return np.zeros(len(cells), dtype=bool)
    lines = np.asarray(pc.count_substring_regex(cells, r"\n[^\n]"))
    # Prose has a space after its commas.
    fields = np.asarray(pc.count_substring_regex(cells, rf"\Q{grid.separator}\E\S"))
    return (lines > 0) & (fields >= lines * (grid.width - 1)) & (grid.separator != " ")


def _plain_columns(sample: list[Record], grid: CellGrid, options: TableOptions) -> list[int]:
    """The columns that begin with plain numbers, if the decimal mark is surely a point."""
    rows = [row.cells for row in sample[:100] if len(row.cells) == grid.width]
    cells = pa.chunked_array([[cell.strip() for row in rows for cell in row]], pa.string())
    mark = options.decimal or decimal_mark(cells, agreed=True)
    if mark == "," or (mark is None and grid.separator == ";"):
        return []
    columns = enumerate(zip(*rows, strict=True))
    return [p for p, cells in columns if any(cells) and all(map(_PLAIN_NUMBER.fullmatch, cells))]


def _parse(
    text: pa.Buffer, grid: CellGrid, numeric: list[int], block: int
) -> list[pa.ChunkedArray]:
    """Parse with the `numeric` columns as float64, to save memory, or failing that as text."""
    types = {str(p): pa.string() for p in range(grid.width)} | {str(p): "float64" for p in numeric}
    try:
        return pyarrow.csv.read_csv(
            text or pa.py_buffer(b"\n"),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=block),
            pyarrow.csv.ParseOptions(delimiter=grid.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        ).columns
    except pa.ArrowInvalid:
        if not numeric:
            raise
    return _parse(text, grid, [], block)
