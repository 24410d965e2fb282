"""From a file's bytes to text: compression, encodings, workbooks, and the limits on size."""

import codecs
import lzma
import math
import re
import zipfile
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa

from qtorch.training.errors import UsageError

from .names import listing, match_names, quote
from .options import TableOptions

MAX_BYTES = 2**31
MAX_COLUMNS = 10_000
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
# Refused by extension, since any extension that is not recognised is taken for delimited text.
UNSUPPORTED_FORMATS = {".numbers", ".zip", ".7z", ".tar", ".json", ".jsonl", ".xml", ".pdf"}
UNSUPPORTED_FORMATS |= {".feather", ".npy", ".npz", ".pkl", ".pt", ".ckpt", ".h5", ".mat"}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
# In order of preference: some UTF-8 text is also valid Windows-1252.
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]


def check_size(size: int, path: Path) -> None:
    """Refuse a file that would take too many bytes once unpacked."""
    if size > MAX_BYTES:
        raise UsageError(
            f"{path} unpacks to more than the limit of {MAX_BYTES / 2**30:g} GiB. Keep fewer rows "
            "or columns, and in a workbook delete stray cells. A data frame has no such limit."
        )


def check_width(width: int, source: str) -> None:
    """Refuse a table that is too wide, before its rows are read."""
    if width > MAX_COLUMNS:
        raise UsageError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Keep the columns "
            "that matter, or transpose the table if each of its columns is one example."
        )


def format_of(path: Path) -> str:
    """The extension that says what the file holds: `.csv` of `a.csv.gz`."""
    return Path(path.stem if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def open_stream(path: Path, mode: str, suffix: str) -> lzma.LZMAFile | pa.NativeFile:
    """Open a file for bytes, in mode `r` or `w`, with the compression that `suffix` names."""
    compression = _COMPRESSIONS.get(suffix.lower())
    if compression == "xz":
        return lzma.open(path, mode)
    return (pa.input_stream if mode == "r" else pa.output_stream)(path, compression)


def read_text(path: Path, options: TableOptions, notes: list[str]) -> bytes:
    """A file's text as UTF-8, with plain line ends. The unpacked size is checked first."""
    size = path.stat().st_size
    if path.suffix.lower() in _COMPRESSIONS:
        with open_stream(path, "r", path.suffix) as stream:
            size = sum(islice(iter(lambda: len(stream.read(2**20)), 0), MAX_BYTES // 2**20 + 1))
    check_size(size, path)
    with open_stream(path, "r", path.suffix) as stream:
        text: bytes = stream.read(size).removeprefix(codecs.BOM_UTF8)
    encoding = options.encoding or ("utf-8" if text.isascii() else None)
    if encoding is None:
        # By default, the detector rejects a decoding that looks too unlike prose, as a table of
        # numbers and symbols may. An infinite threshold keeps every encoding that can decode it.
        found = charset_normalizer.from_bytes(text, threshold=math.inf, cp_isolation=_ENCODINGS)
        possible = [name for match in found for name in match.could_be_from_charset]
        encoding = next((name for name in _ENCODINGS if name in possible), "utf-8")
        if encoding == "cp1252":
            notes.append(f"{path} is read as Windows-1252 text. If that is wrong, set `encoding`.")
    if codecs.lookup(encoding).name != "utf-8":
        text = text.decode(encoding).removeprefix("\ufeff").encode()
    if text.count(b"\0", 0, 1000) > len(text[:1000]) / 10:
        # So many NUL bytes mean a binary file, or UTF-16 read with the wrong encoding. reading.py
        # turns this error, like any failure to decode, into advice on encodings.
        raise UnicodeError
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def read_sheet(path: Path, options: TableOptions, notes: list[str]) -> bytes:
    """A workbook's sheet as CSV with a line for each row, so that one set of rules reads both."""
    check_size(path.stat().st_size, path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), path)
            # Calamine, the workbook reader that pandas uses below, allocates 32 bytes for every
            # cell in a sheet's bounding box, so one stray cell far away can exhaust the memory.
            for start in (archive.open(part).read(4096) for part in archive.infolist()):
                if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', start):
                    width = sum(26**k * (c - 64) for k, c in enumerate(corner[1][::-1]))
                    check_size(32 * width * int(corner[2]), path)
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    # Rank the sheets by their non-text cells, since a sheet of notes has almost none.
    cells = [sheet.to_numpy().ravel() for sheet in sheets.values()]
    # The 1 ranks a sheet of text above an empty one.
    sizes = [1 + sum(not isinstance(c, str) for c in own) if len(own) else 0 for own in cells]
    names = [name for name, size in zip(sheets, sizes, strict=True) if size >= max(sizes) / 10]
    if options.sheet is not None:
        names = [list(sheets)[p] for p in match_names([options.sheet], list(sheets)).values()]
    if len(names) != 1:
        raise UsageError(f"{path}: give one of its sheets as `sheet`: {listing(sheets, 20)}.")
    if len(sizes) - sizes.count(0) > 1 and options.sheet is None:
        notes.append(f"{path}: read the sheet {quote(names[0])}. To read another, set `sheet`.")
    sheet = sheets[names[0]].map(lambda cell: " ".join(str(cell).splitlines()))
    used = sheet.loc[:, (sheet != "").any()]
    return used.to_csv(header=False, index=False, lineterminator="\n").encode()
