"""Sniffing a text file's dialect: its separator, its width, and which rows look like data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from qtorch.training.errors import UsageError

from .cells import FILLERS, MISSING_NUMERIC_TEXT
from .files import check_width
from .names import as_list, name_key
from .options import TableOptions

# Commas come last: if another separator also gives rows of equal width, they are decimal marks.
_SEPARATORS = "\t;|,"
ONE_COLUMN = "\x1f"
_SAMPLE_ROWS = 300
_NUMBER_OR_DATE = re.compile(r"[-+−($€£¥₹]*[.,]?\d[-+\d\s.,:/'’eETZ%)$€£¥₹*#]*")
# A spreadsheet's errors, such as #DIV/0!, are no comments.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?])|%( |$)|```|\x1a|---|===")


class Record(NamedTuple):
    """A row of the file, with its first and last line counted from 1."""

    line: int
    last_line: int
    cells: list[str]


def records(text: bytes, separator: str, skipped: int = 0) -> Iterator[Record]:
    """The rows after the first `skipped` lines, without blank lines."""
    lines: Iterable[str] = map(bytes.decode, islice(io.BytesIO(text), skipped, None))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
        lines = (line.replace('"', "") if line[:2] == "# " else line for line in lines)
    csv.field_size_limit(2**31 - 1)  # The csv module has no limit but this shared one.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    previous = skipped
    for cells in reader:
        line, previous = previous + 1, skipped + reader.line_num
        # A single column writes a missing value as "", which is not a blank line.
        if len(cells) > 1 or (cells and (cells[0].strip() or separator == ONE_COLUMN)):
            yield Record(line, previous, cells)


def filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def looks_numeric(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    return not looks_numeric(cell) and cell.lower().strip(FILLERS) not in MISSING_NUMERIC_TEXT


@dataclass(frozen=True)
class CellGrid:
    """The shape of the rows of data: some typical ones, and the columns of numbers or dates."""

    separator: str
    width: int
    typical: list[list[str]]
    numeric: list[int]
    marks: list[str]

    @property
    def has_fractions(self) -> bool:
        """Whether every row begins with something other than whole numbers."""
        return all(any(not cell.strip().isdigit() for cell in row[:2]) for row in self.typical)

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not filled(cells[self.width :])

    def at_numeric(self, cells: list[str]) -> list[str]:
        return [cells[p] for p in self.numeric if p < len(cells)]

    def words(self, cells: list[str]) -> int:
        """How many of the row's cells in numeric columns are words."""
        return sum(
            is_word(cell) and cell.strip() not in self.marks for cell in self.at_numeric(cells)
        )

    def is_text(self, cells: list[str]) -> bool:
        """Whether the row has more words than numbers in the numeric columns."""
        return self.words(cells) > sum(map(looks_numeric, self.at_numeric(cells)))

    def is_comment(self, cells: list[str]) -> bool:
        """Whether a row is a comment or a ruled line. Data too may begin with #, as in `#12`."""
        if not _COMMENT.match(cells[0]):
            return False
        alone = cells[0][:2].strip() == "#" and (self.separator == " " or len(filled(cells)) == 1)
        ruled = self.separator == " " and not re.search(r"\w", "".join(cells))
        return alone or ruled or len(cells) != self.width or self.is_text(cells)


def sample_rows(
    head: bytes, source: str, options: TableOptions, names: Sequence[str]
) -> tuple[CellGrid, list[Record]]:
    """The first rows of a file and their shape. `names` are those expected in its header."""
    skipped, separator = options.skip_rows or 0, options.separator
    if declared := re.match(rb'"?sep=([\t -~])"?\n', head):
        skipped, separator = max(skipped, 1), separator or declared[1].decode()
    tried = [separator] if separator else [s for s in (*_SEPARATORS, " ") if s.encode() in head]
    most = _SAMPLE_ROWS + head.count(b"\n#")
    rows_by_separator = {
        s: list(islice(records(head, s, skipped), most)) for s in (*tried, ONE_COLUMN)
    }
    separator = separator or _choose_separator(rows_by_separator, head, names)
    rows, width = rows_by_separator[separator], _usual_width(rows_by_separator[separator])[0]
    if not any(filled(row.cells) for row in rows):
        raise UsageError(f"{source} is empty{f' after `skip_rows={skipped}`' if skipped else ''}.")
    check_width(width, source)
    if width == 1:
        separator, rows = ONE_COLUMN, rows_by_separator[ONE_COLUMN]
    even = [row.cells for row in rows if len(row.cells) == width and filled(row.cells)]
    even = [cells for cells in even if not _COMMENT.match(cells[0])] or even
    typical, marks = even[len(even) // 2 :][:20], as_list(options.missing)
    columns = enumerate(
        [c for c in cells if c not in marks] for cells in zip(*typical, strict=True)
    )
    numeric = [
        p for p, cells in columns if sum(map(looks_numeric, cells)) > sum(map(is_word, cells))
    ]
    return CellGrid(separator, width, typical, numeric, marks), rows


def _usual_width(rows: list[Record]) -> tuple[int, float]:
    """The commonest number of cells, and its share. Rows with numbers count for more than prose."""
    votes: Counter[int] = Counter()
    for row in reversed([row for row in rows if not _COMMENT.match(row.cells[0])] or rows):
        votes[len(row.cells)] += 1
        if len(row.cells) > 1:
            votes[len(row.cells)] += sum(map(looks_numeric, row.cells[-3:]))
    width, count = votes.most_common(1)[0] if votes else (1, 0)
    share = count / max(1, votes.total()) if width > 1 else 0.0
    return width, share


def _choose_separator(
    rows_by_separator: dict[str, list[Record]], head: bytes, names: Sequence[str]
) -> str:
    """The separator that gives the most even widths, unless line 1 is the only expected name."""
    first, *rest = [name_key(row.cells[0]) for row in rows_by_separator[ONE_COLUMN][:4]] or [""]
    if [first] == list(map(name_key, names)) and not any(first in line for line in rest):
        return ONE_COLUMN
    shares = {s: _usual_width(rows_by_separator.get(s, []))[1] for s in (*_SEPARATORS, " ")}
    best = max(_SEPARATORS, key=shares.__getitem__)
    padded = shares[" "] > shares[best] or re.search(rb"\d  +[-\d]", head[-200:])
    if (best == "\t" and shares[" "] > 0.95 and padded) or (not shares[best] and shares[" "] > 0.5):
        return " "
    return best if shares[best] else ONE_COLUMN
