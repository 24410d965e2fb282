"""Writing predictions: atomically, never over an input, and safe from CSV injection."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from qtorch.training.errors import UsageError

from .files import PARQUET, UNSUPPORTED_FORMATS, WORKBOOKS, format_of, open_stream
from .numbers import as_number

PathLike = str | os.PathLike[str]
# A spreadsheet set to another separator starts a new cell after a semicolon, tab or line end.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@＝＋－＠])")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends without error.

    An `OSError` is reported with `path` and the cause.
    """
    final = Path(path).resolve()
    temporary = final.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(final)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UsageError(f"{path} cannot be written: {cause}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a path that cannot take predictions. Call it before work that takes time or money."""
    path = Path(path).expanduser()
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise UsageError(f"`output={path}` is {kind}. Give a name such as predictions.csv.")
        for other in (Path(other).expanduser() for other in inputs if other is not None):
            if path.exists() and other.exists() and path.samefile(other):
                raise UsageError(f"`output={path}` would overwrite an input. Give another name.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
    except OSError as error:
        raise UsageError(f"`output={path}` cannot be written: {error.strerror}.") from None
    packed_parquet = format_of(path) in PARQUET - {path.suffix.lower()}
    if packed_parquet or format_of(path) in {*UNSUPPORTED_FORMATS, *WORKBOOKS, ".arff"}:
        raise UsageError(f"`output={path}` cannot be written. Use .csv, .tsv or .parquet.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"`output={path}` cannot be written: {folder} is not a writable folder.")


def write_predictions(
    frame: pd.DataFrame, path: PathLike, inputs: Iterable[PathLike | None] = ()
) -> None:
    """Write CSV, unless the name says Parquet or tabs, and compress it as the name says.

    In text files, an apostrophe goes before any label or name that a spreadsheet would run.
    """
    check_output(path, inputs)
    path = Path(path).expanduser()
    with atomic_path(path) as temporary, open_stream(temporary, "w", path.suffix) as stream:
        if format_of(path) in PARQUET:
            stream.write(frame.to_parquet(index=False))
        else:
            separator = "\t" if format_of(path) == ".tsv" else ","
            stream.write(_without_formulas(frame).to_csv(index=False, sep=separator).encode())


def _as_plain_text(value: object) -> object:
    if not isinstance(value, str) or as_number(value) is not None:
        return value
    return _FORMULA_START.sub(r"\1'", value)


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map({v: _as_plain_text(v) for v in frame[name].unique()})
    return frame.set_axis([_as_plain_text(name) for name in frame.columns], axis=1)
