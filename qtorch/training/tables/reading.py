"""One way in for text files, workbooks, ARFF and Parquet files, and data frames."""

import io
import lzma
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from python_calamine import CalamineError

from qtorch.training.errors import UsageError

from . import files
from .cells import TEXT_TYPES, is_numeric
from .delimited import read_delimited
from .header_footer import ExpectedHeader
from .names import near_names, quote, unique_names
from .options import TableOptions
from .table import Table

TableLike = str | os.PathLike[str] | pd.DataFrame
_DAMAGED = (OSError, EOFError, BadZipFile, lzma.LZMAError, CalamineError, pa.ArrowException)


def read_table(source: TableLike, options: TableOptions, expected: ExpectedHeader) -> Table:
    """Read a file or a data frame that has at least one row."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, "The data frame", options)
    elif isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), options, expected)
    else:
        raise UsageError(
            f"A table is a path or a pandas.DataFrame, but this is a {type(source).__name__}. "
            "Wrap it in pandas.DataFrame()."
        )
    if not table.columns or not len(table):
        raise UsageError(f"{table.source} has no rows of data.")
    if all(name == str(position) for position, name in enumerate(table.names)):
        table.names, table.named = [f"column {name}" for name in table.names], False
    return table


def _from_file(path: Path, options: TableOptions, expected: ExpectedHeader) -> Table:
    suffix, formats = files.format_of(path), "CSV, Parquet or xlsx"
    try:
        if not path.exists():
            beside = [file.name for file in path.parent.glob("*") if file.is_file()]
            hint = near_names(path.name, beside) or f"The current folder is {Path.cwd()}."
            raise UsageError(f"There is no file {path}. {hint}")
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise UsageError(f"{path} is {kind}. Give the path of a {formats} file.")
        if suffix in files.UNSUPPORTED_FORMATS:
            raise UsageError(f"{path} is a {suffix} file. Save the table as {formats}.")
        if suffix in files.PARQUET:
            return _from_parquet(path, options)
        if suffix == ".arff":
            return _from_arff(path, options)
        load = files.read_text
        if suffix in files.WORKBOOKS:
            load, options = files.read_sheet, replace(options, separator=",")
        return read_delimited(partial(load, path, options), str(path), options, expected)
    except UnicodeError:
        raise UsageError(
            f"{path} is not {options.encoding or 'UTF-8, UTF-16 or Windows-1252'} text. Save it as "
            "UTF-8 CSV, or name its encoding, such as `encoding=cp1250` or `encoding=utf-16-le`."
        ) from None
    except _DAMAGED as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _from_arff(path: Path, options: TableOptions) -> Table:
    from scipy.io import arff

    text = files.read_text(path, options, []).decode()
    try:
        frame = pd.DataFrame(arff.loadarff(io.StringIO(text))[0])
    except Exception as error:  # SciPy raises almost anything on a file that it cannot parse.
        raise UsageError(
            f"{path} cannot be read as ARFF ({error!r}). It may hold numbers, dates and categories "
            "in ASCII, but no strings or sparse rows; save any other table as CSV."
        ) from None
    table = _from_frame(frame, str(path), options)
    for position in (p for p, dtype in enumerate(frame.dtypes) if dtype.kind in "OS"):
        table.columns[position] = table.columns[position].dictionary_encode()
    return table


def _from_parquet(path: Path, options: TableOptions) -> Table:
    meta = pyarrow.parquet.read_metadata(path)
    files.check_width(meta.num_columns, str(path))
    size = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
    files.check_size(size := max(size, 8 * meta.num_rows * meta.num_columns), path)
    # A dictionary-encoded string may fill every row, so check the decoded size before decoding.
    stored = pyarrow.parquet.ParquetFile(path, read_dictionary=meta.schema.names).read()
    for chunk in (c for column in stored for c in column.chunks if pa.types.is_dictionary(c.type)):
        size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py()
    files.check_size(size, path)
    # pandas stores an index after the columns, where it would be taken for the target.
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    names = sorted(stored.column_names, key=lambda name: name not in index)
    names = [name for name in names if not name.startswith("__index_level_")]
    columns = [_as_in_a_file(stored[name]) for name in names]
    return Table(str(path), unique_names(names), columns, lambda row: f"row {row + 1}", options)


def _from_frame(frame: pd.DataFrame, source: str, options: TableOptions) -> Table:
    index = frame.index
    files.check_width(frame.shape[1], source)
    if named_levels := [name for name in index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named_levels)
    # For a single row, one `iloc[0]` is much faster than converting each column.
    row = map(_one_cell, frame.iloc[0].tolist()) if len(frame) == 1 else [None] * frame.shape[1]
    columns = [cell or _in_arrow(frame.iloc[:, position]) for position, cell in enumerate(row)]
    names = unique_names([str(name) for name in frame.columns.tolist()])
    return Table(source, names, columns, lambda row: f"index {quote(index[row])}", options)


def _one_cell(cell: Any) -> pa.ChunkedArray | None:
    """A column of one cell, if that is plain text, a plain number, or missing."""
    if isinstance(cell, str):
        return pa.chunked_array([[cell]], pa.string())
    if isinstance(cell, float) or (type(cell) in (int, np.int64) and abs(cell) < 1e10):
        return pa.chunked_array([[float(cell)]], pa.float64())
    return pa.chunked_array([[None]], pa.float64()) if cell is None or cell is pd.NA else None


def _in_arrow(series: pd.Series) -> pa.ChunkedArray:
    is_plain = series.dtype.kind in "biufmM" and not isinstance(series.dtype, pd.SparseDtype)
    is_plain |= isinstance(series.dtype, pd.StringDtype)
    # In pandas 2, "str" would turn a missing cell into the text "None".
    cells = pa.array(series if is_plain else series.astype("string"), from_pandas=True)
    return _as_in_a_file(cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells]))


def _as_in_a_file(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers stay numbers and all else becomes text, so that one set of rules reads both."""
    if cells.type in TEXT_TYPES or is_numeric(cells):
        return cells
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pa.types.is_duration(cells.type):
        return pa.chunked_array([pa.array(cells.to_pandas().dt.total_seconds())])
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("us"), safe=False)
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowException:
        # Lists, structs and bytes cannot be cast; as their repr they are reported and left out.
        return pa.chunked_array([pa.array(cells.to_pandas().map(repr), pa.large_string())])
